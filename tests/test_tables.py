import csv
import io
import json
import random

import openpyxl
import pytest

from bert_flax.corpus.formats import tabular
from bert_flax.errors import UserError
from bert_flax.files import Path
from tasks.data.fields import Columns
from tasks.data.read import read_examples
from tasks.data.task import Task, TaskConfig
from tasks.data.unlabelled import read_items
from tasks.kinds import KINDS
from tasks.kinds.example import Example

ROWS = [('"Bai" esan du, eta joan; kito', "a"), ("Iruñea\u2028ez\u0085da", "b b"), ("NA", "a")]
TEXTS = [Example((text,), (label,)) for text, label in ROWS]
WORDS = [Example(("Ane", ",", '"'), ("B-PER", "O", "O")), Example(("#", "Bilbon"), ("O", "B-LOC"))]


def saved(rows, delimiter=",", **options):
    csv.writer(file := io.StringIO(), delimiter=delimiter, **options).writerows(rows)
    return file.getvalue()


NUMBERED = saved((number, *row) for number, row in enumerate(ROWS))


def read(folder, name, content, kind="classification", names=(), **columns):
    (folder / name).write_bytes(content.encode())
    return read_examples(Path(folder / name), KINDS[kind], Columns(**columns), names)


@pytest.mark.parametrize(
    ("name", "content", "columns"),
    [
        ("a.csv", saved([("text", "label"), *ROWS]), {}),
        ("a.csv", "\ufeffsep=;\n" + saved([(" Text", "LABEL "), (), *ROWS, ("", "")], ";"), {}),
        ("a.CSV", "Gaiak, 2026\n\n" + saved([("text", "label"), *ROWS], quoting=csv.QUOTE_ALL), {}),
        ("a.tsv", "".join(f"{a}\t{b}\r" for a, b in [("text", "label"), *ROWS]), {}),
        ("a.txt", saved([("text", "label"), *ROWS], "\t"), {}),
        ("a.tsv", saved([("text", "label"), *ROWS], "\t", quoting=csv.QUOTE_ALL), {}),
        (
            "a.csv",
            saved([("", "gaia", "x", "testua"), *((0, b, 1, a) for a, b in ROWS)]),
            {"text": "testua", "label": "Gaia"},
        ),
        ("a.csv", saved(row[::-1] for row in ROWS), {"text": 2, "label": 1}),
        ("a.csv", saved([("text", "label"), *ROWS], ";"), {"text": 1, "label": 2}),
        (
            "a.jsonl",
            "\n".join(json.dumps({"t": a, "g": b}) for a, b in ROWS),
            {"text": "t", "label": "g"},
        ),
        ("a.csv", "".join("\ufeff" + saved([("text", "label"), row]) for row in ROWS), {}),
        ("a.csv", saved([("Of id", " text", " label"), ("id", "text", "label")]) + NUMBERED, {}),
        ("a.csv", saved([("", 0, 1)]) + NUMBERED, {"text": 2, "label": 3}),
        ("a.csv", saved([("text", "label"), *((a, f"{b}\u00a0") for a, b in ROWS)]), {}),
    ],
    ids=range(14),
)
def test_tables_of_texts_as_they_are_saved(tmp_path, name, content, columns):
    assert read(tmp_path, name, content, **columns) == TEXTS


def save_workbook(path, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return Path(path)


def test_a_workbook_that_unpacks_to_too_much_is_refused(tmp_path, monkeypatch):
    path = save_workbook(tmp_path / "a.xlsx", a=[("text", "label"), *[("Bat " * 99, "a")] * 999])
    monkeypatch.setattr(tabular, "MAX_UNPACKED_BYTES", 2 * path.stat().length)
    with pytest.raises(UserError, match="unpacks to over"):
        read_examples(path, KINDS["classification"])


def test_what_a_workbook_has_outside_the_table_is_counted(tmp_path, caplog):
    sheets = {"a": [("Gaiak",), ("text", "label"), ("Bat", "a")], "more": [("Bi", "b")]}
    assert read_examples(save_workbook(tmp_path / "a.xlsx", **sheets), KINDS["classification"])
    assert "1 line(s) above the header" in caplog.text and "a.xlsx, `more`" in caplog.text


@pytest.mark.parametrize(
    ("content", "columns", "warning"),
    [
        ("Bat da\nBi dira\ntext\nHiru\n", {}, "2 line(s) above the header are skipped"),
        ("Ona, ederra\nBai, hala da\n", {"text": 1, "label": 2}, "2 row(s) have words beyond"),
        ("Ona, a b\nBai, a b\nEz, a b\n", {"text": 1, "label": 2}, ""),
        ("sep=;\ntext;id\nOna;1\n", {}, ""),
    ],
    ids=range(4),
)
def test_words_that_are_not_labelled_are_counted(tmp_path, caplog, content, columns, warning):
    (tmp_path / "a.csv").write_text(content)
    assert list(read_items(Path(tmp_path / "a.csv"), KINDS["stance"], Columns(**columns), ()))
    assert warning in caplog.text and bool(warning) == bool(caplog.text)


def test_any_text_survives_the_csv_module(tmp_path):
    rng = random.Random(0)
    for delimiter in ",;|" * 10:
        rows = [("a" + "".join(rng.choices('ab,;|"\n\t ', k=8)) + "b", "x") for _ in range(5)]
        found = read(tmp_path, "a.csv", saved([("text", "label"), *rows], delimiter))
        assert found == [Example((text,), (label,)) for text, label in rows]


@pytest.mark.parametrize("rule", ["|---|---|", "| :--- | ---: |", "|-|-|", "|:-:|:-:|"])
def test_the_rule_of_a_markdown_table_is_no_item(tmp_path, rule):
    found = read(tmp_path, "a.txt", f"| text | label |\n{rule}\n| Bat | a |\n| - | b |\n")
    assert found == [Example(("Bat",), ("a",)), Example(("-",), ("b",))]


def test_an_open_quote_joins_no_rows_of_a_tsv(tmp_path):
    found = read(tmp_path, "a.tsv", 'text\tlabel\n"Bat\ta\nBi\tb\nHiru"\ta\n"Lau"\tb')
    assert [example.inputs[0] for example in found] == ['"Bat', "Bi", 'Hiru"', '"Lau"']


def test_pairs_and_numbered_labels(tmp_path):
    content = saved([("q", "s", "label"), ("Nor?", "Ane.", "1.0"), ("Non?", "Han.", "0")])
    found = read(tmp_path, "a.csv", content, names=("ez", "bai"), text="q", text_pair="s")
    assert found == [Example(("Nor?", "Ane."), ("bai",)), Example(("Non?", "Han."), ("ez",))]
    lines = json.dumps({"tokens": ["Ane", "Goñi", "da"], "ner_tags": [1, 1, 0]})
    (found,) = read(tmp_path, "a.jsonl", lines, "entities", ("O", "I-PER"), label="ner_tags")
    assert found.labels == ("B-PER", "I-PER", "O")
    with pytest.raises(UserError, match=r"a.jsonl:1: the label `1` is not in the task's `labels`"):
        read(tmp_path, "a.jsonl", lines, "entities", ("O",), label="ner_tags")


def test_labels_that_are_listed_as_numbers_stay_themselves(tmp_path):
    content = "text,label\na,-1\nb,0\nc,1"
    found = read(tmp_path, "a.csv", content, names=("-1", "0", "1"))
    assert [example.labels[0] for example in found] == ["-1", "0", "1"]
    with pytest.raises(UserError, match=r"a.csv:3: the label `0` .* none is counted from 0"):
        read(tmp_path, "a.csv", content, names=("-1", "1"))


def test_the_second_text_is_found_in_any_letter_case(tmp_path):
    found = read(tmp_path, "a.jsonl", '{"Text": "Nor?", "Text_Pair": "Ane.", "Label": 1}')
    assert found == [(("Nor?", "Ane."), ("1",))]


def word_rows(row, gap=()):
    return [
        r
        for n, one in enumerate(WORDS)
        for r in (*(row(n, *p) for p in zip(*one, strict=True)), *gap)
    ]


@pytest.mark.parametrize(
    ("name", "content", "columns"),
    [
        ("a.csv", saved([("Word", "Tag"), *word_rows(lambda n, w, t: (w, t), [("", "")])]), {}),
        (
            "a.csv",
            saved(
                [("Sentence #", "Word", "POS", "Tag"), *word_rows(lambda n, w, t: (n, w, "X", t))],
                ";",
            ),
            {},
        ),
        (
            "a.txt",
            "\n".join(map(" ".join, word_rows(lambda n, w, t: ("1", w, t, "x"), [()]))),
            {"text": 2, "label": 3},
        ),
        (
            "a.txt",
            "\n".join(map(" ".join, word_rows(lambda n, w, t: (w, t, "x"), [()]))),
            {"text": 1, "label": 2},
        ),
        (
            "a.csv",
            saved([("Sentence ID", "word", "tag"), *word_rows(lambda n, w, t: (n, w, t))]),
            {},
        ),
        ("a.tsv", 'Ane\tB-PER\n","\tO\n""""\tO\n\n#\tO\nBilbon\tB-LOC\n', {}),  # from Excel
    ],
    ids=range(6),
)
def test_tables_of_words(tmp_path, name, content, columns):
    assert read(tmp_path, name, content, "entities", **columns) == WORDS


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.tsv", "Word\tPOS tag\tLemma\nAne\tN\tAne\nda\tV\tizan\n", "If this is a header"),
        ("a.csv", "sentence,word,tag\n1,Ane,N\n1,da,V\n\n1,Bai,X\n\n2,Ez,X\n", "a.csv:5: blank"),
        ("a.csv", "esaldia,word,tag\n" + "1,Bai,X\n1,.,P\n" * 3, "one long sentence"),
    ],
    ids=range(3),
)
def test_words_that_would_be_misread_are_refused(tmp_path, name, content, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, name, content, "tagging")


@pytest.mark.parametrize(
    ("name", "one"),
    [("a.tsv", "Ane\tN\n\n"), ("a.txt", '{"tokens": ["Ane"], "tags": ["N"]}\n')],
)
def test_files_that_were_joined_keep_no_bom(tmp_path, name, one):
    assert read(tmp_path, name, f"\ufeff{one}" * 2, "tagging") == [(("Ane",), ("N",))] * 2


def test_a_header_matches_however_its_accents_are_encoded(tmp_path):
    found = read(tmp_path, "a.csv", "text,categori\u0301a\nBat,a\n", label="categor\u00eda")
    assert found == [(("Bat",), ("a",))]


def test_listed_labels_may_be_bare_numbers():
    assert TaskConfig(kind="tagging", train="a", test="b", labels=[1, 2]).labels == ("1", "2")


def test_another_column_of_conllu(tmp_path):
    content = "1\tAne\tAne\tPROPN\t_\tCase=Abs\t0\troot\t_\t_\n"
    assert read(tmp_path, "a.conllu", content, "tagging", label="feats")[0].labels == ("Case=Abs",)


@pytest.mark.parametrize(
    ("content", "columns", "message"),
    [
        ("Bat,a\nBi,b", {}, "no header with the columns `text` and `label`"),
        ("text,label\nBat, bi,a", {}, "a.csv:2: 3 columns, but line 1 has 2"),
        ('text,label\n"Bat,a\nBi,b', {}, "a.csv:2: a quote is not closed"),
        ("text,label\nBat,\n", {}, "a.csv:2: this row has no label"),
        ("text,label,label\nBat,a,b", {}, "two columns are called `label`"),
        (
            "testua,gaia\n" + "Bat,a\nBi,b\n" * 20,
            {"text": 1, "label": 2},
            "If this row is a header",
        ),
        ("a;Bat, bi\nb;Hiru, lau", {"text": 2, "label": 1}, "`,` and `;` both split all rows"),
        ("Bat,a", {"text": 1, "label": 3}, "no column 3"),
        ("", {"text": 1, "label": 2}, "no column 2"),
    ],
)
def test_bad_tables_are_named(tmp_path, content, columns, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, "a.csv", content, **columns)


@pytest.mark.parametrize(
    "content",
    [
        "Token\tPOS\tNER\n# text = Ane da\nAne\tPROPN\tB-PER\nda\tAUX\tO\n",
        "My words, 2026\n\ntag\tword\tcomment\nPROPN\tAne\tsure\nAUX\tda\t\n",
        '"Ane"\t"PROPN"\n"da"\t"AUX"\n',
        "word pos ner\nAne PROPN B-PER\nda AUX O\n",
        "word;pos\nAne;PROPN\nda;AUX\n",
        "sentence\tword\ttag\n1\tAne\tPROPN\n\t\t\n1\tda\tAUX\n",
    ],
)
def test_words_under_a_header_or_in_quotes(tmp_path, content):
    (tmp_path / "a.tsv").write_text(content)
    assert read_examples(Path(tmp_path / "a.tsv"), KINDS["tagging"]) == [
        (("Ane", "da"), ("PROPN", "AUX"))
    ]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("a,kirola\nb,Kirola\nc,kultura\n", "`Kirola` and `kirola` would be different labels"),
        ("a,kirola.\nb,kirola\nc,kultura\n", "`kirola` and `kirola.` would be different labels"),
        ("a,kirola\u200b\nb,kirola\nc,kultura\n", r"`kirola` and `kirola\\u200b` would be"),
        (",kirola\n,kirola\nc,kultura\n", "tasks.t.train: most texts are empty"),
    ],
)
def test_misspelt_labels_and_an_empty_column_are_named(tmp_path, rows, message):
    for name in ("train", "test"):
        (tmp_path / f"{name}.csv").write_text(f"text,label\n{rows}")
    files = {"train": tmp_path / "train.csv", "test": tmp_path / "test.csv"}
    with pytest.raises(UserError, match=message):
        Task.read("t", TaskConfig(kind="classification", **files))


def test_tags_before_their_words_are_noticed(tmp_path):
    for name in ("train", "test"):
        (tmp_path / name).write_text("NOUN\tetxea\nNOUN\tmendia\n\nNOUN\tibaia\n")
    with pytest.raises(UserError, match="columns swapped"):
        Task.read("t", TaskConfig(kind="tagging", train=tmp_path / "train", test=tmp_path / "test"))


@pytest.mark.parametrize("kind", ["tagging", "entities"])
def test_a_header_in_the_users_language_is_not_taken_for_a_word(tmp_path, kind):
    (path := Path(tmp_path / "a.tsv")).write_text("Hitza\tEtiketa\n" + "Ane\tB-PER\nda\tO\n\n" * 20)
    with pytest.raises(UserError, match="text: Hitza, label: Etiketa"):
        read_examples(path, KINDS[kind])
    assert len(read_examples(path, KINDS[kind], Columns(text="Hitza", label="Etiketa"))) == 20


@pytest.mark.parametrize("header", ["", "text\tlabel\n"])
def test_quotes_that_a_program_put_on_every_row_are_no_part_of_the_text(tmp_path, header):
    rows = [("Bat", "a"), ("Bi, hiru", "a"), ("Lau", "b")]
    content = header + saved(rows, "\t", quoting=csv.QUOTE_ALL)
    examples = read(tmp_path, "a.tsv", content, **({} if header else {"text": 1, "label": 2}))
    assert examples == [Example((text,), (label,)) for text, label in rows]


def test_a_quote_that_opens_in_a_title_does_not_hide_the_header(tmp_path):
    examples = read(tmp_path, "a.tsv", '"Gaiak\ntext\tlabel\nBat\ta\nBi"\tb\n')
    assert examples == [Example(("Bat",), ("a",)), Example(('Bi"',), ("b",))]


@pytest.mark.parametrize("columns", [{}, {"text": 1, "label": 2}])
def test_spans_in_a_cell_count_the_leading_spaces_of_the_text(tmp_path, columns):
    content = saved([("text", "label"), (" Ane dio", '[[1, 4, "PER"]]')])
    examples = read(tmp_path, "a.csv", content, "entities", **columns)
    assert examples == [(("Ane", "dio"), ("B-PER", "O"))]


def test_a_row_with_a_quoted_tab_is_no_comment(tmp_path):
    content = saved([("text", "note", "label"), ("# 1 da", "x\ty", "a")], "\t")
    assert read(tmp_path, "a.tsv", content) == [(("# 1 da",), ("a",))]


BY_NUMBER = {"text": 1, "label": 2}


def test_a_first_row_with_the_only_pos_is_no_header(tmp_path, caplog):
    rows = "Ona da,pos\nTxarra,neg\n"
    expected = [(("Ona da",), ("pos",)), (("Txarra",), ("neg",))]
    assert read(tmp_path, "a.csv", rows, **BY_NUMBER) == expected
    assert read(tmp_path, "a.csv", f"text,label\n{rows}", **BY_NUMBER) == expected
    assert not caplog.text
    assert read(tmp_path, "a.csv", f"Zer da?,entity\n{rows}", **BY_NUMBER) == expected
    assert "look like a header" in caplog.text and "a.csv:1" in caplog.text


@pytest.mark.parametrize(
    ("header", "rest", "columns"),
    [("text\tlabel\tnote\n", "\t", {}), ("", "", BY_NUMBER)],
)
def test_a_tab_in_a_quoted_cell_is_part_of_it(tmp_path, header, rest, columns):
    content = f'{header}"a\tb"\tx{rest}\n"c\td"\ty{rest}\n'
    assert read(tmp_path, "a.tsv", content, **columns) == [(("a\tb",), ("x",)), (("c\td",), ("y",))]


def test_quotes_in_two_cells_of_a_whole_row_stay_text(tmp_path):
    found = read(tmp_path, "a.tsv", 'text\ttext_pair\tlabel\n"Nor\tda"\tx\n')
    assert found == [(('"Nor', 'da"'), ("x",))]


@pytest.mark.parametrize("quoting", [csv.QUOTE_ALL, csv.QUOTE_MINIMAL])
@pytest.mark.parametrize("gap", [" \t", "\t ", "  \t "])
def test_spaces_around_quoted_cells_change_nothing(tmp_path, gap, quoting):
    def padded(rows):
        return saved(rows, "\t", quoting=quoting).replace("\t", gap)

    assert read(tmp_path, "a.tsv", padded([("text", "label"), *ROWS])) == TEXTS
    assert read(tmp_path, "a.tsv", padded(ROWS), **BY_NUMBER) == TEXTS
    words = word_rows(lambda n, word, tag: (word, tag), [()])
    assert read(tmp_path, "a.tsv", padded(words), "entities") == WORDS
    assert read(tmp_path, "a.tsv", padded([("word", "tag"), *words]), "entities") == WORDS
