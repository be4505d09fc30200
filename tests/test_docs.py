import json
import re
import shlex
import shutil
import subprocess
import sys

import jsonschema
import pytest
from ruamel.yaml import YAML
from toy import CONFIG, ROOT, SAMPLE, command

from bert_flax.files import Path
from tasks import cli
from tasks.pipeline.loading import load_study

DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]
SCHEMA = jsonschema.Draft202012Validator(json.loads((DOCS / "config.schema.json").read_text()))
# `test_weekly_loop.py` runs the loop.
# The rest needs the hub, a TPU or its compiler, other hosts or absent data, or never ends.
NOT_OFFLINE = re.compile(
    r"--against|--tpu|hosts\.|cluster\.|configs/|euwiki|^bert-flax serve|team\.yaml|newsroom"
)
PHASE = {"length": 16, "steps": 6}
SMALL = {
    "extends": "written.yaml",
    "vocab": {"size": 700},
    "bert": YAML(typ="safe").load(CONFIG)["bert"] | {"recipe": "paper", "phases": [PHASE]},
    "fasttext": {"dim": 8, "epochs": 1, "buckets": 100},
    "systems": {"bert": {"epochs": 1, "steps": None, "length": 32}},
    "seeds": 1,
}


def blocks(language, *pages):
    texts = (page.read_text() for page in pages or PAGES)
    return [own for text in texts for own in re.findall(rf"```{language}\n(.*?)```", text, re.S)]


def commands(*pages):
    lines = "".join(blocks("sh", *pages)).replace("\\\n", " ").splitlines()
    return [line for line in lines if line.startswith("bert-flax ")]


def words(line):
    return shlex.split(line.partition(" > ")[0], comments=True)[1:]


@pytest.mark.parametrize(
    ("script", "file"),
    [("config_reference.py", "config-keys.md"), ("config_schema.py", "config.schema.json")],
)
def test_what_is_generated_is_current(script, file):
    generated = subprocess.check_output([sys.executable, ROOT / "scripts" / script])
    assert generated == (DOCS / file).read_bytes(), "run `make reference`"


def test_the_schema_takes_every_config_and_example_and_finds_mistakes():
    SCHEMA.check_schema(SCHEMA.schema)
    shipped = [*ROOT.glob("configs/**/*.yaml"), *SAMPLE.glob("*.yaml")]
    for text in [*(path.read_text() for path in shipped), *blocks("yaml")]:
        SCHEMA.validate(YAML(typ="safe").load(text))
    for wrong in ("bert: {layers: 2}", "seeds: 0", "systems: {a: {type: svm, epochs: 3}}"):
        assert not SCHEMA.is_valid(YAML(typ="safe").load(wrong)), wrong


def test_every_example_config_loads(tmp_path):
    base = CONFIG.replace(", positions: 64", "").replace("seeds: 1", "fasttext: {}\nflair: {}")
    (tmp_path / "base.yaml").write_text(base)
    for text in blocks("yaml"):
        (tmp_path / "a.yaml").write_text("extends: base.yaml\n" * ("extends" not in text) + text)
        assert load_study(Path(tmp_path / "a.yaml"), reads_run=False).language == "eu"


def test_every_command_parses():
    assert len(commands()) > 20
    for line in commands():
        assert cli.parse(words(line)).func


@pytest.mark.usefixtures("offline_laptop")
def test_the_guide_runs_and_then_every_other_offline_example(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name, copy in (("corpus", "my-text"), ("ner", "ner"), ("topic", "topic")):
        shutil.copytree(SAMPLE / name, copy)
    (tmp_path / "headlines.txt").write_text("Taldeak irabazi du\n")
    guide = DOCS / "your-language.md"
    init, *rest = commands(guide)
    (tmp_path / "written.yaml").write_text(command(*words(init)).out)
    (tmp_path / "mine.yaml").write_text(json.dumps(SMALL))

    for line in dict.fromkeys([*rest, *commands()]):
        if not NOT_OFFLINE.search(line):
            outcome = command(*words(line))
            assert outcome.status == 0, (line, outcome.err)
            assert outcome.out or line.endswith(" export"), line
    for example in blocks("python"):
        exec(example, {})
    assert "token_str" in capsys.readouterr().out
    assert "| bert | ner | F1 |" in (tmp_path / "runs/eu/export/README.md").read_text()
    assert "mlm-loss.svg" in (tmp_path / "runs/eu/report.md").read_text()


def test_the_manual_can_be_read_in_an_hour():
    pages = [page for page in PAGES if page.name != "config-keys.md"]
    assert len(pages) <= 1 + 14
    assert sum(len(page.read_text().split()) for page in pages) <= 20_000


def test_links_lead_somewhere():
    for page in PAGES:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            text = (page.parent / file if file else page).read_text(errors="replace")
            headings = re.findall(r"^#+ (.*)", text.lower(), re.M)
            anchors = [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]
            assert not anchor or anchor in anchors, (page, file, anchor)


def test_every_source_path_that_the_manual_names_exists():
    folders = "bert_flax|classic_embeddings|tasks|tests|benchmarks|scripts|configs/[a-z]+"
    text = "".join(page.read_text() for page in PAGES)
    named = set(re.findall(rf"`((?:{folders})/[a-z_/0-9-]+(?:/|\.py|\.sh|\.yaml))`", text))
    assert len(named) > 20 and not [path for path in named if not (ROOT / path).exists()]
