"""A predictor's records: where their entities lie, how they are batched, and how written."""

import csv
import dataclasses
import io
import json
import random
import shutil
import unicodedata
import zlib

import numpy as np
import pytest
from toy import ROOT, command, refusal

from bert_flax.corpus.sentences import SentenceConfig
from bert_flax.files import Path
from bert_flax.language import Language
from tasks.inference.calibration import Calibration, Curve
from tasks.inference.decoding import Decoder
from tasks.inference.predictor import Predictor, Unit
from tasks.inference.segment.multiword import Token
from tasks.inference.segment.segmenter import Cutter, Segmenter
from tasks.inference.writers import writer
from tasks.kinds import KINDS

TAGS = ["B-X", "I-X", "O"]
PROBLEMS = {"multilabel": "multi_label_classification", "regression": "regression"}
WORDS = [
    *("Iruñean", "Goñi", "Việt", "한국어", "İzmir", "Straße", "ﬁn", "da", "Ane.", "3,5", "e-mail"),
    *("שָׁלוֹם", "القاهرة", "他在北京。", "𠮷野家", "ไปกรุงเทพ", "👩‍👩‍👧", "𝐀𝐁", '"', ",", "!"),
]
GAPS = [" ", " ", " ", "  ", "\xa0", "\u3000", " \u200b", "\u200f ", " \ufeff", "\u2028"]
BREAKS = ["\r\n", "\n", "\r", "\t", ". "]


@dataclasses.dataclass
class Arbitrary:
    """Its answer depends on each word or text alone."""

    kind: object
    labels: list
    batches: list = dataclasses.field(default_factory=list)

    def decode(self, inputs):
        self.batches.append(inputs)
        places = inputs if self.kind.labels_words else [["".join(one)] for one in inputs]
        width = len(self.labels) or 1
        logits = [[list(zlib.crc32(w.encode()).to_bytes(4))[:width] for w in one] for one in places]
        decoder = Decoder(self.labels, PROBLEMS.get(self.kind.name))
        return decoder([np.array(one) / 64 - 2 for one in logits])


def predictor(name="entities", labels=TAGS, tokens=(), takes_pairs=False):
    segmenter = Segmenter.learn("es", [("Ana", "vive", ".")], tokens)
    cutter = Cutter(segmenter, Language.of("es").stops, SentenceConfig())
    kind, calibration = KINDS[name], Calibration(Curve(1, 1, 0), Curve(1, 1, 0))
    model = Arbitrary(kind, labels)
    return Predictor(model, kind, labels, "es", takes_pairs, calibration, lambda: cutter)


def texts(seed, gaps, count=40):
    choose = random.Random(seed).choice
    for _ in range(count):
        words = (unicodedata.normalize(choose(["NFC", "NFD"]), choose(WORDS)) for _ in range(12))
        yield "".join(choose(gaps) + word for word in words).replace("\ufeff", "\ufeff ") + " x y"


def visible(text):
    kept = (c for c in unicodedata.normalize("NFC", text) if not c.isspace())
    return "".join(c for c in kept if unicodedata.category(c) != "Cf")


def check_offsets(given, records):
    """An entity's characters are its words, and those before it are the words before it."""
    before, count = [""] * len(given), 0
    for record in records:
        text, tokens = given[record["index"]], record["tokens"]
        for entity in record["entities"]:
            written = text[entity["char_start"] : entity["char_end"]]
            earlier = before[record["index"]] + "".join(tokens[: entity["start"]])
            assert visible(written) == visible("".join(tokens[entity["start"] : entity["end"]]))
            assert visible(text[: entity["char_start"]]) == visible(earlier)
            assert written == written.strip()
            assert entity["text"] == " ".join(unicodedata.normalize("NFC", written).split())
            count += 1
        before[record["index"]] += "".join(tokens)
    assert list(map(visible, before)) == list(map(visible, given)) and count > len(given)


@pytest.mark.parametrize("seed", range(3))
def test_offsets_are_in_the_text_as_it_was_given(seed):
    given = list(texts(seed, GAPS + BREAKS, 100))
    records = predictor()(given)
    check_offsets(given, records)
    assert len(records) > len(given)


def table(given, **options):
    file = io.StringIO()
    csv.writer(file, **options).writerows([("id", "text"), *enumerate(given)])
    return file.getvalue()


@pytest.mark.parametrize(
    ("name", "gaps", "write"),
    [
        ("a.txt", GAPS, lambda given: "\ufeff" + "\r\n\r\n".join(given)),
        ("a.jsonl", GAPS + BREAKS, lambda given: "\n".join(json.dumps({"text": t}) for t in given)),
        ("a.json", GAPS + BREAKS, lambda given: json.dumps(given, ensure_ascii=False)),
        ("a.csv", GAPS, table),
        ("a.csv", GAPS + BREAKS, table),
        ("a.csv", GAPS + BREAKS, lambda given: table(given, delimiter=";", quoting=csv.QUOTE_ALL)),
        ("a.tsv", GAPS, lambda given: table(given, delimiter="\t")),
        ("a.tsv", GAPS + BREAKS, lambda given: table(given, delimiter="\t")),
    ],
    ids=range(8),
)
def test_offsets_are_in_the_line_the_field_or_the_cell(tmp_path, name, gaps, write):
    given, label = list(texts(0, gaps)), predictor()
    (tmp_path / name).write_bytes(write(given).encode())
    check_offsets(given, label(label.items_in(tmp_path / name)))


def test_words_lie_in_the_text_that_single_spaces_make_of_them():
    given = [text.split() for text in texts(0, [" "])]
    check_offsets(list(map(" ".join, given)), predictor()(given))


def test_each_word_of_a_multiword_token_has_the_whole_token():
    tokens = [[Token("del", ("de", "el")), Token("río", ("río",))]] * 3
    (record,) = predictor(labels=["B-X"], tokens=tokens)(" DEL  ri\u0301o")
    assert record["tokens"] == ["DE", "EL", "río"]
    assert [(e["char_start"], e["char_end"]) for e in record["entities"]] == [
        (1, 4),
        (1, 4),
        (6, 10),
    ]


def test_a_saved_predictor_gives_the_same_records(tmp_path):
    given, label = list(texts(0, GAPS + BREAKS)), predictor()
    label.save(Path(tmp_path))
    assert Predictor.load(Path(tmp_path), label.model)(given) == label(given)


@pytest.mark.parametrize("text", ["a", "word " * 2000, "字" * 10_000])
def test_an_endless_stream_starts_small_and_its_batches_stay_bounded(text):
    label = predictor("classification")
    batches = map(label.records, label.unit_batches(iter(lambda: text, None)))
    sizes = [len(next(batches)) for _ in range(5)]
    assert sizes[0] < sizes[3] == sizes[4] <= min(10_000, 300_000 / len(text))


RISKY = ["=1+1", "-2+3", "@SUM(A1)", "+x", "'=x", " =x", "-", "-5", 'a,"b"', "#", "# a", "word"]


@pytest.mark.parametrize(
    ("name", "labels", "form"),
    [
        *(("entities", TAGS, form) for form in ("jsonl", "conll", "csv")),
        *(("tagging", ["-LRB-", "=", "N"], form) for form in ("conll", "csv")),
        ("classification", ["+1", "-1", "=no"], "csv"),
        ("multilabel", ["-a", "b, c", "d;e"], "csv"),
        ("regression", [], "csv"),
    ],
)
def test_what_is_written_runs_no_formula_and_scores_as_the_records_do(tmp_path, name, labels, form):
    label = predictor(name, labels, takes_pairs=name == "regression")
    items = [(a, b) for a in RISKY for b in RISKY[:3]]
    if name in ("classification", "multilabel"):
        items = [*RISKY, *texts(0, GAPS + BREAKS, 5)]
    records, gold, path = label(items), tmp_path / "gold.jsonl", tmp_path / f"labelled.{form}"
    gold.write_text("\n".join(map(json.dumps, records)))
    pairs = [(Unit(record["index"], ()), record) for record in records]
    path.write_bytes("".join(writer(form, label)([pairs[:5], pairs[5:]])).encode())
    outcome = command("score", gold, path, "--kind", name, "--json")
    assert outcome.status == 0, outcome.err
    assert json.loads(outcome.out)[label.kind.headlines[0]] == pytest.approx(100)
    if form == "csv":
        with path.open(newline="") as file:
            rows = list(csv.DictReader(file))
        for cell in (cell for row in rows for cell in row.values()):
            assert not cell.lstrip().startswith(tuple("=+-@")) or np.isfinite(float(cell))
        assert {float(row["score"]) for row in rows} == {record["score"] for record in records}


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    folder = tmp_path_factory.mktemp("records") / "stored"
    return shutil.copytree(ROOT / "tests/stored/1", folder) / "finished.yaml"


def test_the_command_counts_every_character_of_an_argument(config):
    given = ["\ufeff Ane  Gon\u0303i\r\nBilbon bizi da. Jon Bilbon dago.\n"]
    out = command("predict", config, "perceptron", "ner", *given).out
    check_offsets(given, records := list(map(json.loads, out.splitlines())))
    out = command("predict", config, "perceptron", "ner", "--to", "CSV", *given).out
    starts = [
        int(row["char_start"]) for row in csv.DictReader(io.StringIO(out)) if row["char_start"]
    ]
    assert starts == [entity["char_start"] for one in records for entity in one["entities"]]


def test_the_command_names_what_is_wrong(config):
    for arguments, message in [
        ((config,), "needs a system and a task"),
        ((config, "tfidf"), "needs a system and a task"),
        ((config, "tfidf", "topic", "Gola", "--to", "conll"), "labels whole texts"),
        ((config.parent, "Gola", "--seed", 1), "go with a config"),
    ]:
        assert message in refusal(command("predict", *arguments))


@pytest.mark.parametrize(
    ("gap", "count"), [("\n\n", 2), ("\r\n \r\n", 2), ("\r\n", 1), (" \n ", 1)]
)
def test_a_blank_line_ends_a_sentence(gap, count):
    assert len(predictor()(f"Izenburua{gap}Miren etorri da")) == count
