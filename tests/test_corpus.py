import bz2
import gzip
import json
import lzma

import pytest
from toy import UNFILTERED

from bert_flax import text
from bert_flax.corpus.build import build_corpus
from bert_flax.corpus.config import CorpusConfig
from bert_flax.errors import UserError
from bert_flax.files import Path

DOCUMENTS = [[f"Hau da {n}garren albistea.", "Iruñean gertatu da.", "Kito"] for n in range(40)]
PLAIN = "\n".join(f"{a} {b}\n{c}\n" for a, b, c in DOCUMENTS)
JSONL = "".join(json.dumps({"text": f"{a} {b}\n{c}"}) + "\n" for a, b, c in DOCUMENTS)


def build(folder, name, content, **source):
    if content is not None:
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    sources = [{"name": "a", "path": folder / name, **source}]
    config = CorpusConfig(sources=sources, held_out=0.1, clean=UNFILTERED)
    return build_corpus(config, "eu", Path(folder / "corpus"))


def everything(corpus):
    return sorted([*corpus.documents("train"), *corpus.documents("valid")])


@pytest.mark.parametrize(
    ("name", "content", "settings"),
    [
        ("a.txt", PLAIN, {}),
        ("a.txt", PLAIN.rstrip("\n"), {}),
        ("a.txt", "\ufeff" + PLAIN.replace("\n", "\r\n"), {}),
        ("a.txt", PLAIN.replace("\n", "\r"), {}),
        ("a.txt", PLAIN.replace("\n\n", "\n \t\n\n\n"), {}),
        ("a.txt", PLAIN.encode("cp1252"), {"encoding": "cp1252"}),
        ("a.txt", PLAIN.encode("utf-16"), {"encoding": "UTF-16"}),
        ("a.txt.gz", gzip.compress(PLAIN.encode()), {}),
        ("álbiste [1].txt.bz2", bz2.compress(PLAIN.encode()), {}),
        ("a.jsonl", JSONL, {}),
        ("A.JSONL.XZ", lzma.compress(JSONL.encode()), {}),
        ("a.json", "\ufeff" + JSONL.replace("\n", "\r\n\r\n"), {"format": "jsonl"}),
        ("a.jsonl", JSONL.replace('"text"', '"Text"'), {}),
        ("a.jsonl", JSONL.replace('"text"', '"body"'), {"field": "body"}),
    ],
    ids=range(14),
)
def test_every_way_of_saving_gives_the_same_documents(tmp_path, name, content, settings):
    assert everything(build(tmp_path, name, content, **settings)) == sorted(DOCUMENTS)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", None, "finds no file"),
        ("*.txt", None, "finds no file"),
        ("a.txt", "\n \n", "`a` is empty"),
        ("a.txt", PLAIN.encode("cp1252"), r"a.txt:1: .* Set `encoding`"),
        ("a.txt", PLAIN.encode() + b"\xf1", "a.txt:120: this is not utf-8"),
        ("a.txt", "Kaixo\n".encode("utf-16-le"), "Set `encoding`"),
        ("a.txt.bz2", bz2.compress(PLAIN.encode())[:-9], "cut short"),
        ("a.txt.gz", b"", "cut short"),
        ("a.txt.xz", PLAIN, "cannot be read"),
        ("a.jsonl", JSONL + '{"text": "Kai', "a.jsonl:41: not valid JSON"),
        ("a.jsonl", "[" * 100_000, "a.jsonl:1: not valid JSON"),
        ("a.jsonl", '{"body": "Kaixo"}', "a.jsonl:1: no field `text`; the record has body"),
        ("a.jsonl", '{"text": null}', "a.jsonl:1: expected text"),
        ("a.csv", "id,text", "`a` is empty"),
        ("a.pdf", "%PDF", "plain text or JSON Lines"),
        ("a.txt", "Esaldi bat da hau.\n" * 200, "one document.*`documents: line`"),
    ],
    ids=range(16),
)
def test_bad_sources_are_named(tmp_path, name, content, message):
    with pytest.raises(UserError, match=message):
        build(tmp_path, name, content)


@pytest.mark.parametrize("content", ["a" * 2000, "Kaixo.\n" * 400])
def test_lines_and_documents_have_a_limit(tmp_path, monkeypatch, content):
    monkeypatch.setattr(text, "MAX_CHARACTERS", 1000)
    with pytest.raises(UserError, match="over 1,000 characters"):
        build(tmp_path, "a.txt", content)


@pytest.mark.parametrize("path", ["text", "text/**/*.txt"])
def test_a_files_end_ends_a_document(tmp_path, path):
    (tmp_path / "text" / "deeper").mkdir(parents=True)
    (tmp_path / "text" / ".DS_Store").write_bytes(b"\0")
    (tmp_path / "text" / "1.txt").write_text("Bat\nBi")
    (tmp_path / "text" / "deeper" / "2.txt").write_text("Hiru\nLau")
    assert everything(build(tmp_path, path, None)) == [["Bat", "Bi"], ["Hiru", "Lau"]]


def test_whole_documents_are_held_out_with_their_copies(tmp_path):
    corpus = build(tmp_path, "a.jsonl", JSONL * 2)
    train, valid = (list(corpus.documents(split)) for split in ("train", "valid"))
    assert (len(train), len(valid)) == (72, 8)
    assert all(document in DOCUMENTS and document not in train for document in valid)
    assert corpus.total("valid").words == sum(len(" ".join(d).split()) for d in valid)


def test_one_line_documents_stop_a_bert_run_and_can_be_mended_without_force(project):
    for number in range(10):
        lines = (f"Hau da {number}-{n}garren esaldia.\n\n" for n in range(20))
        (project.folder / f"{number}.txt").write_text("".join(lines))
    source = ["--set", "corpus.sources.0.path=" + str(project.folder / "*.txt")]
    assert "`documents: file`" in project.refuse("run", *source)
    project.succeed("run", "corpus", *source, "corpus.sources.0.documents=file")


def test_no_row_is_taken_for_a_header_and_no_ids_for_text(tmp_path):
    texts = [DOCUMENTS[0][0], DOCUMENTS[1][0], "Content", *(d[0] for d in DOCUMENTS[2:])]
    table = "".join(f"{number},{line}\n" for number, line in enumerate(texts, 1))
    assert everything(build(tmp_path, "a.csv", table)) == sorted([line] for line in texts)
    with pytest.raises(UserError, match="column 1 holds ids"):
        build(tmp_path, "a.csv", table, field=1)
