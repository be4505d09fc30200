"""Folders of mixed forms, and the remedies that `init` names."""

import json
import textwrap

import pytest
from test_corpus_tables import SPANISH, VERSES, joined, table
from test_formats import DUMP, TEXTS, extracted, html, page, parquet
from toy import command, refusal

from bert_flax.corpus.formats.read import records
from bert_flax.corpus.sources import Source
from bert_flax.files import Path
from tasks.pipeline.loading import load_study

pytestmark = pytest.mark.usefixtures("offline_laptop")


def lined(field):
    return "".join(json.dumps({"id": "a", field: text}) + "\n" for text in TEXTS)


MIXED = {
    "a.json": (lined("body"), "jsonl"),
    "b.txt": (lined("edukia"), "jsonl"),
    "c.xml": (extracted("doc"), "wikiextractor"),
    "wiki_00": (extracted("doc"), "wikiextractor"),
    "wiki_01": ('{"id": "1", "revid": "2", "url": "?curid=1", "text": "Bat."}', "wikiextractor"),
    "d": ('<?xml version="1.0"?>\n' + DUMP.format(page(TEXTS[0])), "mediawiki"),
    "e.php": (html(TEXTS[0]).decode(), "html"),
    "f.csv": (table(["id", "text"], TEXTS), "csv"),
    "g.txt": ("\n\n".join(TEXTS), "text"),
    "h.json": (json.dumps({"tags": ["a"], "text": TEXTS[0]}, indent=1), "json"),
    "i.json": (json.dumps({"tags": ["a"], "content": TEXTS[0]}), "json"),
}


def init(folder, *arguments, language="eu"):
    outcome = command("init", *arguments, "--language", language)
    assert outcome.status == 0, outcome.err
    (folder / "mine.yaml").write_text(outcome.out)
    return load_study(Path(folder / "mine.yaml")).corpus.sources


def test_each_file_of_a_folder_is_read_in_its_own_form(tmp_path):
    (folder := tmp_path / "all").mkdir()
    for name, (content, _) in MIXED.items():
        (folder / name).write_text(content)
    (folder / "j.bin").write_bytes(parquet("body"))
    (source,) = init(tmp_path, folder)
    assert (source.format, source.field, source.skip_malformed) == (None, "text", False)
    assert {name: source.format_of(Path(folder / name)) for name in MIXED} == {
        name: form for name, (_, form) in MIXED.items()
    }
    found = ["".join("".join(one.document()).split()) for one in records(source)]
    assert len(found) == 40 and set(found) == {"Bat.", *("".join(t.split()) for t in TEXTS)}
    assert command("run", tmp_path / "mine.yaml", "corpus").status == 0


def test_files_that_are_laid_out_differently_become_sources_of_their_own(tmp_path):
    (folder := tmp_path / "all").mkdir()
    (folder / "a.jsonl").write_text(lined("body"))
    (folder / "b.txt").write_text(joined("{}\t{}"))
    (folder / "c.txt").write_text("\n\n".join(textwrap.fill(text, 60) for text in TEXTS))
    found = [(s.name, s.field, s.documents, s.unwrap) for s in init(tmp_path, folder)]
    assert found == [
        ("a", "body", "blank-line", False),
        ("b", "text", "line", False),
        ("c", "text", "blank-line", True),
    ]


@pytest.mark.parametrize(
    ("name", "content", "flags"),
    [
        ("a.csv", table(["es", "eu"], row=lambda n, t: [SPANISH[n - 1], t]), ["--field", "eu"]),
        ("a.csv", table(None, row=lambda n, text: [SPANISH[n - 1], text]), ["--field", "2"]),
        ("a.jsonl", joined('{{"a": "{1}", "b": "{1}"}}'), ["--field", "b"]),
        ("a.xml", joined("{1}"), ["--format", "text"]),
        ("a.json", joined("{1}"), ["--format", "text"]),
        (
            "a.csv",
            table(None, [*VERSES[:4], "Iruñea da."]).encode("cp1252"),
            ["--encoding", "cp1252"],
        ),
    ],
    ids=range(6),
)
def test_init_names_a_remedy_that_it_takes(tmp_path, name, content, flags):
    (path := tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    message = refusal(command("init", path, "--language", "eu"))
    assert flags[0] in message and "on source" not in message
    (source,) = init(tmp_path, path, *flags)
    assert "\n".join(line for one in records(source) for line in one.document()).startswith(
        "\n".join(VERSES[:4])
    )


def test_init_refuses_a_format_that_there_is_not(tmp_path):
    (path := tmp_path / "a.txt").write_text(VERSES[0])
    message = refusal(command("init", path, "--language", "eu", "--format", "cvs"))
    assert "--format" in message and "csv" in message


def test_a_file_that_is_gone_goes_by_its_name(tmp_path):
    source = Source(name="a", path=tmp_path)
    assert [source.format_of(Path(tmp_path / n)) for n in ("a.txt", "a.xml")] == [
        "text",
        "mediawiki",
    ]
