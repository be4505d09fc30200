import hashlib
import json

import pytest
from toy import SAMPLE, SHARED

from bert_flax.errors import UserError
from bert_flax.files import Path
from tasks.data.read import read_examples
from tasks.data.task import Task, TaskConfig
from tasks.kinds import KINDS
from tasks.kinds.spans import chunks

COLUMNS = "#Korrika\tB-MISC\n#\tO\n_\tO\n\nAne\tB-PER\nLasa\tI-PER\nJon\tB-PER\n"
EXPECTED = [
    (("#Korrika", "#", "_"), ("B-MISC", "O", "O")),
    (("Ane", "Lasa", "Jon"), ("B-PER", "I-PER", "B-PER")),
]


def read(folder, content, kind="entities", name="file.tsv"):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read_examples(Path(folder / name), KINDS[kind])


def conllu(*rows):
    return "".join("\t".join([i, form, "_", tag, *"______"]) + "\n" for i, form, tag in rows)


@pytest.mark.parametrize(
    "content",
    [
        COLUMNS,
        COLUMNS.rstrip("\n"),
        "\ufeff" + COLUMNS.replace("\n", "\r\n"),
        COLUMNS.replace("\t", "  "),
        COLUMNS.replace("\t", " NOUN x "),
        COLUMNS.replace("\n", "\t \n"),
        "\n\n" + COLUMNS.replace("\n\n", "\n\n\t\n\n"),
        "-DOCSTART- -X- O\n\n" + COLUMNS,
        "# sent_id = 1\n" + COLUMNS,
        "# sent_id = 1\n" + COLUMNS.replace("\t", " "),
        "Word\tTag\n" + COLUMNS,
        COLUMNS.replace("B-MISC", "I-MISC").replace("Ane\tB", "Ane\tI"),
        COLUMNS.replace("B-MISC", "S-MISC").replace("I-PER", "E-PER").replace("Jon\tB", "Jon\tS"),
        COLUMNS.replace("\tB-", "\tb-").replace("\tO", "\to"),
    ],
    ids=range(14),
)
def test_columns_as_people_save_them(tmp_path, content):
    assert read(tmp_path, content) == EXPECTED


@pytest.mark.parametrize(
    "word", ["10 000", "\u00a0", "\u200b", "\ufeff", "\u2028", "\x85", '"', "# a"]
)
def test_odd_words_are_kept(tmp_path, word):
    (sentence,) = read(tmp_path, f"Ane\tB-PER\n{word}\tO\nBilbon\tB-LOC")
    assert sentence == (("Ane", word, "Bilbon"), ("B-PER", "O", "B-LOC"))


@pytest.mark.parametrize("name", ["file.conllu", "file.txt"])
def test_conllu_gives_syntactic_words(tmp_path, name):
    rows = [("1-2", "del", "_"), ("1", "de", "ADP"), ("2", "10 000", "NUM"), ("2.1", "x", "X")]
    content = (
        "# text = a\tb\n" + conllu(*rows, ("3", "#", "SYM")) + "\n\n" + conllu(("1", "_", "X"))
    )
    assert read(tmp_path, content, "tagging", name) == [
        (("de", "10 000", "#"), ("ADP", "NUM", "SYM")),
        (("_",), ("X",)),
    ]


def test_json_lines(tmp_path):
    records = [
        {"Tokens": words, "Tags": tags} for words, tags in [EXPECTED[0], ([], []), EXPECTED[1]]
    ]
    assert read(tmp_path, "\n\n".join(map(json.dumps, records)), name="a.jsonl") == EXPECTED
    lines = (
        '{"text": "a\u2028b", "label": 1}\n'
        '{"text": "\\ud83d", "label": 1.0}\n'
        '{"text": "", "label": " x y "}'
    )
    found = read(tmp_path, lines, "classification", "a.jsonl")
    assert found == [(("a\u2028b",), ("1",)), (("\ufffd",), ("1",)), (("",), ("x y",))]


@pytest.mark.parametrize(
    ("name", "content", "kind", "message"),
    [
        ("a.tsv", "", "entities", "no examples"),
        ("a.tsv", "Ane\tB-PER\nda\n", "entities", "a.tsv:2: expected a word and its label"),
        ("a.csv", "Ane;B-PER\n", "entities", "a.csv: no header"),
        ("a.tsv", "Ane\tPROPN\tB-PER\nda\tO\n", "entities", "a.tsv:2: 2 columns, but line 1 has 3"),
        ("a.tsv", "Ane\tO\n\nda\tO\nAne\tPER\n", "entities", "a.tsv:3: word 2 .*`PER`"),
        ("a.tsv", "da\tAUX\n\n" * 30, "tagging", "every sentence is one word"),
        ("a.tsv", "4\tda\tAUX\n5\tbai\tX\n\n" * 2, "tagging", "a.tsv:1: .*numbers"),
        ("a.tsv", "s1\tda\tO\n" * 4 + "\n" + "s2\tez\tO\n" * 4, "entities", "a.tsv:1: .*ids"),
        ("a.tsv", "\tda\tO\n" * 4, "entities", "a.tsv:1: .*nothing"),
        ("a.tsv", "da\tO\n" * 2000, "entities", "one long sentence"),
        ("a.tsv", "Iruñea\tB-LOC".encode("latin-1"), "entities", "a.tsv:1: .*UTF-8"),
        ("a.conllu", "1\tda\tAUX\n", "tagging", "a.conllu:1: .*ten columns"),
        ("a.conllu", conllu(("1", "da", "_")), "tagging", "no UPOS"),
        ("a.conllu", conllu(("1", "da", "X")) * 2, "tagging", "a.conllu:2: word 1 where word 2"),
        (
            "a.jsonl",
            '{"tokens": ["a"], "tags": [1, 2]}',
            "tagging",
            "a.jsonl:1: 1 tokens but 2 tags",
        ),
        ("a.jsonl", '{"tokens": "a", "tags": "b"}', "tagging", "must be a list"),
        ("a.jsonl", '{"text": "a", "label": null}', "classification", "a.jsonl:1: .*no label"),
        ("a.jsonl", '{"text": "a", "label": {"x": 1}}', "classification", "a label must"),
        ("a.tsv", "a\tb", "classification", "no header"),
        ("a.csv", "text,tags\nAne da,PROPN AUX\n", "tagging", "its rows are sentences"),
    ],
    ids=range(20),
)
def test_bad_files_are_named(tmp_path, name, content, kind, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, content, kind, name)


def test_without_dev_one_stored_split_serves(tmp_path):
    config = TaskConfig(
        kind="entities", train=SAMPLE / "ner/train.tsv", test=SAMPLE / "ner/test.tsv"
    )
    task = Task.read("ner", config)
    assert (len(task.train), len(task.dev)) == (117, 13)
    assert sorted(task.train + task.dev) == sorted(read_examples(config.train, KINDS["entities"]))
    task.save(Path(tmp_path / "ner"))
    assert Task.open(Path(tmp_path / "ner")) == task == Task.read("ner", config)


@pytest.mark.skipif(not SHARED.exists(), reason="the public benchmarks are not beside the checkout")
def test_the_real_benchmarks_have_their_published_sizes():
    def test_set(name, kind):
        return read_examples(Path(SHARED / "benchmarks" / name), KINDS[kind])

    eiec = test_set("eiec/eu-test.tsv", "entities")
    assert (
        sum(len(e.inputs) for e in eiec) == 15_351
        and sum(len(chunks(e.labels)) for e in eiec) == 931
    )
    assert (
        sum(len(e.inputs) for e in test_set("ud-basque-1.2/eu-ud-test.conllu", "tagging")) == 24_374
    )
    assert len(test_set("basqueglue/bhtc/test.jsonl", "classification")) == 1854


@pytest.mark.skipif(not SHARED.exists(), reason="the public benchmarks are not beside the checkout")
@pytest.mark.parametrize(
    ("name", "kind", "digest"),
    [
        ("igbo/ner/train.txt", "entities", "eddcb081f671"),
        ("igbo/pos/train.txt", "tagging", "5b25e4e053a7"),
        ("igbo/topic/train.tsv", "classification", "5ac53d80f615"),
        ("benchmarks/eiec/eu-train.tsv", "entities", "a4cf3f5d7a1c"),
        (
            "benchmarks/basqueglue/bec/val.jsonl",
            "classification",
            "3e9c0635e8c9",
        ),  # without its U+200B
        ("benchmarks/basqueglue/nerc_id/val.jsonl", "entities", "8d3f8c6b29f9"),
    ],
)
def test_real_files_keep_giving_the_same_examples(name, kind, digest):
    examples = read_examples(Path(SHARED / name), KINDS[kind])
    assert hashlib.sha256(json.dumps(examples).encode()).hexdigest().startswith(digest)
