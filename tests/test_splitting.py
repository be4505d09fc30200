"""Dev sets, folds and subsets, on made-up tasks of every shape."""

import collections
import itertools
import json
import logging
import random

import pytest
from toy import SAMPLE

from bert_flax.errors import UserError
from bert_flax.files import Path
from tasks.data.splitting import contiguous_dev, folds_of, subset_order
from tasks.data.task import Task, TaskConfig
from tasks.kinds import KINDS
from tasks.kinds.example import Example

TEXTS, WORDS = KINDS["classification"], KINDS["entities"]


def texts(seed):
    """Classes of very different sizes. With an odd seed, they are sorted by label."""
    draw = random.Random(seed)
    labels = [f"c{n}" for n in range(draw.randint(2, 12)) for _ in range(draw.choice((1, 6, 90)))]
    if seed % 2 == 0:
        draw.shuffle(labels)
    return [Example((f"text {n}",), (label,)) for n, label in enumerate(["c0"] * 20 + labels)]


def sentences(count):
    return [Example((f"w{n}", "."), ("B-PER" if n % 3 else "O", "O")) for n in range(count)]


def documents(seed, count):
    draw = random.Random(seed)
    return [number for number in range(count) for _ in range(draw.randint(1, 40))]


def stretches(places):
    return sum(place - 1 not in places for place in places)


def read(folder, **keys):
    paths = {key: str(folder / value) for key, value in keys.items() if key in ("train", "test")}
    return Task.read("t", TaskConfig(**{"kind": "entities", **keys, **paths}))


@pytest.mark.parametrize("count", [2, 3, 9, 25, 200, 2552])
def test_blocks_are_a_tenth_in_a_few_stretches_all_over_the_file(count):
    dev, cut = contiguous_dev(WORDS, sentences(count), [None] * count)
    assert cut == "blocks" and 0 < len(dev) < count
    assert abs(len(dev) - count / 10) <= max(1, count / 100)
    if count >= 200:
        assert 3 <= stretches(dev) <= 10
        assert {3 * place // count for place in dev} == {0, 1, 2}


@pytest.mark.parametrize("seed", range(20))
def test_dev_takes_whole_documents(seed):
    marks = documents(seed, 60)
    dev, cut = contiguous_dev(WORDS, sentences(len(marks)), marks)
    taken = {marks[place] for place in dev}
    assert cut == "documents" and dev == {n for n, mark in enumerate(marks) if mark in taken}
    assert 0.06 < len(dev) / len(marks) < 0.14 and min(taken) < 20 and max(taken) >= 40


def test_documents_that_are_too_large_give_way_to_blocks():
    dev, cut = contiguous_dev(WORDS, sentences(300), [0] * 150 + [1] * 150)
    assert (len(dev), cut) == (30, "blocks")


@pytest.mark.parametrize("seed", range(20))
def test_dev_loses_no_class_and_takes_none_from_train(seed):
    examples = texts(seed)
    dev, _ = contiguous_dev(TEXTS, examples, [None] * len(examples))
    every = collections.Counter(example.labels for example in examples)
    taken = collections.Counter(examples[place].labels for place in dev)
    for label, count in every.items():
        assert taken[label] < count and abs(taken[label] - count / 10) <= 2
        assert taken[label] or count < 5


def test_a_tag_that_one_block_has_stays_in_train():
    examples = sentences(200)
    usual, _ = contiguous_dev(WORDS, examples, [None] * 200)
    examples[min(usual)] = Example(("Bilbo",), ("B-LOC",))
    dev, _ = contiguous_dev(WORDS, examples, [None] * 200)
    assert min(usual) not in dev and len(dev) >= 19


@pytest.mark.parametrize("seed", range(20))
def test_folds_share_out_each_class_and_keep_duplicates_together(seed):
    examples, count = texts(seed), 2 + seed % 5
    folds = folds_of(TEXTS, examples, [None] * len(examples), count)
    found = collections.Counter(zip((one.labels for one in examples), folds, strict=True))
    for label in {example.labels for example in examples}:
        shares = [found[label, fold] for fold in range(1, count + 1)]
        assert max(shares) - min(shares) <= 1
    copied = random.Random(seed).sample(range(len(examples)), 10)
    examples += [Example((examples[n].inputs[0].upper() + " ",), ("c0",)) for n in copied]
    folds = folds_of(TEXTS, examples, [None] * len(examples), count)
    assert folds[-10:] == [folds[place] for place in copied]


def test_each_fold_of_a_sorted_regression_has_the_whole_range():
    examples = [Example((f"t{n}",), (repr(n / 20),)) for n in range(100)]
    folds = folds_of(KINDS["regression"], examples, [None] * 100, 4)
    assert len({(fold, place // 20) for place, fold in enumerate(folds)}) == 4 * 5


@pytest.mark.parametrize("seed", range(10))
def test_every_start_of_the_order_has_the_classes_in_their_shares(seed):
    examples = texts(seed)
    order, every = subset_order(TEXTS, examples), collections.Counter(e.labels for e in examples)
    assert sorted(order) == list(range(len(examples)))
    for size in (len(every), len(examples) // 2):
        found = collections.Counter(examples[place].labels for place in order[:size])
        for label, count in every.items():
            assert 1 <= found[label] <= 2 + count * size / len(examples)


def test_the_smallest_subset_has_two_labels_though_entities_are_rare():
    examples = [Example((f"w{n}",), ("B-PER" if n == 77 else "O",)) for n in range(100)]
    assert 77 in subset_order(WORDS, examples)[:2]


@pytest.mark.parametrize(
    ("name", "mark", "row"),
    [
        ("a.txt", "-DOCSTART- O\n\n", "{} {}\n"),
        ("a.tsv", "# newdoc id = x\n", "{}\t{}\n"),
        ("a.conllu", "# newdoc\n", "1\t{}\t_\t{}\t_\t_\t_\t_\t_\t_\n"),
    ],
)
def test_a_files_documents_straddle_no_fold_and_no_dev_set(tmp_path, name, mark, row):
    second = row.replace("1\t", "2\t")
    with (tmp_path / name).open("w") as file:
        for number, group in itertools.groupby(documents(0, 30)):
            file.write(mark)
            for place, _ in enumerate(group):  # every document starts with the same sentence
                word = f"d{number}" if place else "Berriak"
                file.write(row.format(word, "B-X") + second.format(f"s{place}", "O") + "\n")
    (folder := tmp_path / "t").mkdir()
    (task := read(tmp_path, train=name, folds=4)).save(Path(folder))
    assert Task.open(Path(folder)) == task
    tested = []
    for number in range(1, 5):
        fold = task.variant("v", None, number)
        train, dev, test = ({e.inputs[0] for e in s} for s in (fold.train, fold.dev, fold.test))
        assert not (train & dev or train & test or dev & test) and fold.dev_cut == "documents"
        tested += fold.test
    assert sorted(tested) == sorted(task.test)


def test_a_scattered_dev_set_is_that_of_earlier_releases():
    files = {"train": "train.tsv", "test": "test.tsv"}
    task = read(SAMPLE / "ner", **files, dev_cut="scattered")
    every = read(SAMPLE / "ner", train="train.tsv", folds=2).test
    assert [every.index(one) for one in task.dev] == [
        34,
        37,
        53,
        64,
        71,
        72,
        74,
        83,
        90,
        105,
        121,
        124,
        128,
    ]
    assert read(SAMPLE / "ner", **files) == read(SAMPLE / "ner", **files, dev_cut="blocks") != task


def test_only_the_first_training_file_is_cut(tmp_path, caplog):
    own = read(SAMPLE / "ner", train="train.tsv", test="test.tsv", dev_cut="blocks")
    others = [Example((f"w{n}",), ("B-DATE",)) for n in range(30)]
    lines = (json.dumps(WORDS.encode(one)) + "\n" for one in (*others, own.dev[0]))
    (tmp_path / "b.jsonl").write_text("".join(lines))
    train = [str(SAMPLE / "ner/train.tsv"), str(tmp_path / "b.jsonl")]
    task = Task.read("t", TaskConfig(kind="entities", train=train, test=SAMPLE / "ner/test.tsv"))
    assert (task.dev, task.train) == (own.dev, own.train + others)
    assert task.variant("v", 10, None).train == own.variant("v", 10, None).train + others
    folded = Task.read("t", TaskConfig(kind="entities", train=train, folds=3))
    assert not set(others) & set(folded.test)
    assert set(others) < set(folded.variant("v", 10, 2).train)
    with caplog.at_level(logging.WARNING):
        task.log_findings()
    assert "labels that the first lacks: B-DATE" in caplog.text


def test_subsets_nest_and_a_network_repeats_them():
    task = Task("t", WORDS, sentences(5000), sentences(9), [])
    small, large, whole = (task.variant("v", size, None) for size in (100, 2500, 5000))
    assert set(small.train) < set(large.train) and whole.train == task.train
    assert small.dev == task.dev and small.repeated().train == small.train * 20
    assert large.repeated() == large and task.repeated() is task
    with pytest.raises(UserError, match="5001 is more than the 5,000 training items"):
        task.variant("v", 5001, None)


def test_more_folds_than_items_are_refused(tmp_path):
    (tmp_path / "a.txt").write_text("a B-X\nb O\n\n" * 9 + "c B-X\nd O\n")
    with pytest.raises(UserError, match="too few items for 3 folds"):
        read(tmp_path, train="a.txt", folds=3)


def test_held_out_items_in_a_further_training_file_are_left_out(tmp_path):
    parts = {"own": (0, 1), "other": (2, 3, 4, 5), "dev": (2,), "test": (3,)}
    for name, numbers in parts.items():
        rows = "".join(f"text {number},{'ab'[number % 2]}\n" for number in numbers)
        (tmp_path / f"{name}.csv").write_text(f"text,label\n{rows}")
    own, other, dev, test = (tmp_path / f"{name}.csv" for name in parts)
    task = Task.read("t", TaskConfig(kind="classification", train=[own, other], dev=dev, test=test))
    assert [one.inputs[0][-1] for one in task.train] == list("0145") and task.borrowed == 2
    assert "2 item(s) of the other training files" in task.warnings[0]
