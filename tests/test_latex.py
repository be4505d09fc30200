import re
import shutil
import subprocess

import pytest

from tasks.report.latex import latex, latex_paragraph
from tasks.report.parts import Table

TEXTS = [
    'Iruñean «etxea» "bat" ▁Gi puz koa ko · Ġet … 5 € ½ ²',
    "Ọ̀ bụ́ ṅụọ ị́ ẹ́ ɗan ƙasa ŋ ɛ̃ ðað ą tiếng Việt ı̇ ʻokina #\u0301 \u0301",
    "Привет, мир Ελληνικά سلام دنیا हिन्दी ሰላም ᏣᎳᎩ ⵜⴰⵎⴰⵣⵉⵖⵜ 👨‍👩‍👧 \u202e ❤️",
    "这是一个没有空格的很长的句子" * 10,
    "ភាសាខ្មែរ" * 8,
    "https://example.org/" + "W" * 200,
    r"\input{a} $x_1$ 100% [b] ~^ -- ,, !` <b>",
]
SCORES = ["93.21 ± 0.12"]
TABLES = {
    "small": Table(["System", "F1 ‡"], [["a †", *SCORES], ["b", "1"]], range(1, 2), quoted=1),
    "empty": Table(["Task", "Split"], []),
    "texts": Table(["Text", "Gold", "Система", "b"], [[text] * 4 for text in TEXTS]),
    "labels": Table(["Class", "n"], [[w[:9], "1"] for t in TEXTS for w in t.split()], range(1, 2)),
    "wide": Table(
        ["System", *(f"task-{n} micro F1" for n in range(23))],
        [["xlm-roberta-large-with-crf, published", *SCORES * 23]] * 5,
        range(1, 24),
    ),
    "long": Table(
        ["Class", "In test", "perceptron"],
        [[f"Case=Abs|Definite=Def|Number=Sing|Person[abs]={n}", "1", "0.0"] for n in range(571)],
        range(1, 3),
    ),
}


@pytest.mark.parametrize("table", TABLES.values(), ids=TABLES)
def test_a_table_has_only_what_pdflatex_can_print_on_a_page(table):
    source = latex(table)
    printed = re.sub(r"\\unicodetext\{[^{}]*\}", "", source)
    assert {character for character in printed if not character.isascii()} <= set("…€ı")
    for tabular in source.split(r"\begin{tabular}")[1:]:
        assert sum(map(float, re.findall(r"([\d.]+)\\linewidth", tabular))) <= 1
        assert len(tabular.splitlines()) < 55
    assert source.count(r"93.21 $\pm$ 0.12") == sum(row.count(*SCORES) for row in table.rows)


def test_other_scripts_are_kept_for_the_engines_that_have_them():
    source = latex(Table(["Text"], [["мир ọ́ ɗ"]]))
    assert r"\unicodetext{мир}{\textit{mir}} \d{\'{o}} \unicodetext{ɗ}{" in source


def test_a_paragraph_is_escaped_as_a_cell_is():
    source = latex_paragraph("Use my_bert for мир: 5% up.")
    assert source.endswith("\nUse my\\_bert for \\unicodetext{мир}{\\textit{mir}}: 5\\% up.\n")
    assert r"\providecommand{\unicodetext}" in source


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_every_table_compiles_and_fits(tmp_path):
    for name, table in TABLES.items():
        (tmp_path / f"{name}.tex").write_text(latex(table))
    (tmp_path / "prose.tex").write_text(latex_paragraph(" ".join(TEXTS)))
    body = "\n\n".join(rf"\noindent\input{{{name}}}" for name in TABLES)
    body += r"\par{\raggedright\input{prose}\par}"
    start = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (tmp_path / "paper.tex").write_text(rf"{start}{body}\end{{document}}")
    run = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper"]
    done = subprocess.run(run, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout[-2000:]
    log = (tmp_path / "paper.log").read_text(errors="replace")
    assert not re.findall("(?:Overfull|Missing character).*", log)
