"""A text that is longer than a model's window is read to its end."""

import functools
import json
import shutil

import numpy as np
import pytest
import tokenizers
from toy import ROOT

import tasks
from bert_flax.interop.names import FAMILIES
from bert_flax.vocab.tokenizer import SPECIAL_PIECES, Tokenizer
from tasks.inference.windows import Encoder, Texts, text_windows
from tasks.systems.objective import Batching, keeping_texts_whole


@pytest.fixture(scope="module")
def numbers():
    """Each number is one piece, with that id."""
    pieces = [*SPECIAL_PIECES, *map(str, range(5, 500))]
    model = tokenizers.models.WordLevel({piece: n for n, piece in enumerate(pieces)}, "[UNK]")
    backend = tokenizers.Tokenizer(model)
    backend.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    return Tokenizer(backend.to_str()).with_bert_pairs()


class Summing(Encoder):
    """A window's logit is the sum of its ids."""

    reading = None

    def __init__(self, reading):
        self.reading = reading
        self.seen = []

    def run(self, windows):
        self.seen += windows
        return [np.array([[sum(window.ids)]], "f4") for window in windows]


@pytest.mark.parametrize("family", ["bert", "roberta"])
def test_full_windows_hold_every_piece_and_their_logits_are_averaged(numbers, family):
    random, family = np.random.default_rng(0), FAMILIES[family]
    for _ in range(200):
        length, sizes = int(random.integers(8, 40)), random.integers(0, 90, random.integers(1, 3))
        parts = [range(100 * n, 100 * n + size) for n, size in enumerate(sizes, 1)]
        inputs = [tuple(" ".join(map(str, part)) for part in parts)]
        encoder = Summing(Texts(numbers, length, family))
        (logits,) = encoder.logits(inputs)
        seen = encoder.seen
        assert logits.item() == pytest.approx(np.mean([sum(window.ids) for window in seen]))
        assert {n for window in seen for n in window.ids if n > 4} == set().union(*parts)
        whole = sizes.sum() + 2 + (len(sizes) - 1) * (1 + family.is_roberta)
        assert {len(window.ids) for window in seen} == {min(length, whole)}
        assert (
            len(seen) == 1
            if whole <= length
            else len(seen) <= 1 + sizes.max() / ((length - 4) // 2)
        )
        assert seen == text_windows(numbers, inputs, length, family)
        assert seen[:1] == text_windows(numbers, inputs, length, family, truncate=True)
        if not family.is_roberta and len(sizes) == 1:
            theirs = tokenizers.Tokenizer.from_str(numbers.definition)
            theirs.enable_truncation(length)
            assert seen[0].ids == theirs.encode(*inputs[0]).ids


@pytest.mark.parametrize("system", ["bert", "bpemb"])
def test_the_end_of_a_long_text_counts(tmp_path, system):
    folder = shutil.copytree(ROOT / "tests/stored/1", tmp_path / "stored")
    lines = (folder / "topic-train.jsonl").read_text().splitlines()
    first, second, *_ = (json.loads(line)["text"] for line in lines)
    start = f"{first} " * 150
    model = tasks.predictor(folder / "finished.yaml", system, "topic").model
    texts = [start + f"{first} " * 150, start + f"{second} " * 150, second]
    same, other, short = (one.probabilities for one in model.decode([(text,) for text in texts]))
    np.testing.assert_allclose(short, model.decode([(second,)])[0].probabilities, atol=1e-6)
    assert abs(same - other).max() > 1e-6


@pytest.mark.parametrize("fewest", [1, 2])
def test_an_epoch_has_every_window_once_in_batches_of_a_fixed_size(fewest):
    random = np.random.default_rng(0)
    counts = [*random.integers(fewest, 7, 200).tolist(), 1000]
    texts = np.arange(len(counts)).repeat(counts)
    short = functools.partial(Batching, size=16, limit=32, weights=1000)
    batching = keeping_texts_whole([32] * len(texts), counts, 16, short)
    assert len(batching) < 1.1 * len(texts) / 16
    epochs = [list(batching.shuffled(random)) for _ in range(2)]
    for groups in epochs:
        assert len(groups) == len(batching) and {group.rows for group in groups} == {16}
        assert sorted(item for group in groups for item in group.items) == list(range(len(texts)))
        for group in groups:
            rows = np.arange(16) if group.first_rows is None else group.first_rows
            for first in set(rows[: len(group.items)]):
                (text,) = set(texts[group.items[rows[: len(group.items)] == first]])
                assert text == 200 or np.count_nonzero(rows == first) == counts[text]
    first, second = ({frozenset(group.items) for group in groups} for groups in epochs)
    assert first != second


@pytest.mark.parametrize(
    "system",
    [
        {"type": "bert", "model": "finished/export", "length": 16, "best_epoch": True},
        {"type": "fasttext", "model": "finished/fasttext/vectors.vec", "length": 4},
    ],
    ids=lambda system: system["type"],
)
def test_training_and_the_choice_of_epoch_see_the_end_of_a_text(tmp_path, monkeypatch, system):
    """Only the last window of a text tells its label."""
    monkeypatch.chdir(tmp_path)
    for name in ("export", "fasttext"):
        shutil.copytree(ROOT / "tests/stored/2/finished" / name, f"finished/{name}")
    rows = (tmp_path / "finished/fasttext/vectors.vec").read_text().splitlines()[1:]
    words = [word for word in (row.split()[0] for row in rows) if word.isalpha()]
    for number, (split, size) in enumerate({"train": 24, "dev": 6, "test": 6}.items()):
        with open(f"{split}.jsonl", "w") as file:
            for item in range(size):
                is_rare = item % 3 == 0
                text = [words[0]] * 16 + [words[3 + number], words[6 + item]]
                text += [words[1 + is_rare]] * 3
                print(json.dumps({"text": " ".join(text), "label": "ab"[is_rare]}), file=file)
    task = {"kind": "classification"} | {s: f"{s}.jsonl" for s in ("train", "dev", "test")}
    system = system | {"epochs": 80, "batch_size": 16, "learning_rate": 0.01}
    if system["type"] == "fasttext":
        system |= {
            "epochs": 12,
            "hidden": 8,
            "optimizer": "adam",
            "standardise": True,
            "patience": 12,
        }
    config = {"language": "eu", "output": "run", "tasks": {"t": task}, "systems": {"s": system}}
    (tmp_path / "c.yaml").write_text(json.dumps(config | {"seeds": 1}))
    (row,) = tasks.run("c.yaml")
    assert row["dev"]["macro_f1"] == row["test"]["macro_f1"] == 100
