"""Reading and scoring treebanks, against UD's own scorer; trees and edit scripts."""

import itertools
import json
import random

import numpy as np
import pytest
from toy import SHARED
from toy_treebank import conllu
from udtools import udeval

from bert_flax.errors import UserError
from bert_flax.files import Path
from tasks.data.read import read_examples
from tasks.kinds import KINDS
from tasks.kinds.trees import (
    MOST_WORDS,
    Annotation,
    ScriptIndex,
    best_tree,
    lemma_script,
    packed,
    tree_fault,
    unpacked,
)

TREEBANK = KINDS["treebank"]
OFFICIAL = {"upos": "UPOS", "feats": "UFeats", "lemmas": "Lemmas", "uas": "UAS", "las": "LAS"}


def read(path, content=None):
    if content is not None:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_examples(Path(path), TREEBANK)


def with_heads(*heads):
    return "".join(f"{n}\tw\tw\tX\t_\t_\t{head}\tdep\t_\t_\n" for n, head in enumerate(heads, 1))


def spoilt(content, seed):
    """With wrong tags and lemmas, and now and then another tree."""
    draw, sentences = random.Random(seed), []
    for sentence in content.strip().split("\n\n"):
        rows = [line.split("\t") for line in sentence.split("\n")]
        words = [row for row in rows if row[0].isdecimal()]
        if draw.random() < 0.5:
            order = draw.sample(words, len(words))
            for place, row in enumerate(order):
                row[6] = draw.choice(order[:place])[0] if place else "0"
        for row in words:
            if draw.random() < 0.3:
                column, other = draw.choice((2, 3, 5, 7)), draw.choice(words)
                row[column] = other[column]
            if draw.random() < 0.2:  # the scorer ignores both of these
                row[5], row[7] = f"Own=Yes|{row[5]}".removesuffix("|_"), f"{row[7]}:own"
        sentences.append("\n".join(map("\t".join, rows)))
    return "\n\n".join(sentences) + "\n\n"


def assert_scores_as_ud(folder, content):
    gold, theirs = folder / "gold.conllu", folder / "theirs.conllu"
    sides = read(gold, content), read(theirs, spoilt(content, 1))
    ours = TREEBANK.evaluate(*([example.labels for example in side] for side in sides))
    official = udeval.evaluate(*(udeval.load_conllu_file(str(path)) for path in (gold, theirs)))
    for metric, name in OFFICIAL.items():
        assert 10 < ours[metric] < 100
        assert ours[metric] == pytest.approx(100 * official[name].f1, abs=1e-9)


def test_scores_are_the_official_scorers(tmp_path):
    assert_scores_as_ud(tmp_path, conllu(60).replace("\tAna\tPROPN", "\t_\tPROPN"))


@pytest.mark.skipif(not SHARED.exists(), reason="the public Basque data is absent")
def test_scores_are_the_official_scorers_on_a_real_treebank(tmp_path):
    content = (SHARED / "benchmarks/ud-basque-1.2/eu-ud-dev.conllu").read_text()
    assert_scores_as_ud(tmp_path, "\n\n".join(content.split("\n\n")[:400]) + "\n\n")


def test_ranges_and_empty_nodes_are_no_words(tmp_path):
    content = conllu(20)
    assert "\n5-6\tdel" in content and "\n2.1\tbien" in content
    words = [word for example in read(tmp_path / "a.conllu", content) for word in example.inputs]
    assert "de" in words and not {"del", "bien"} & set(words)
    assert len(words) == sum(line.split("\t")[0].isdecimal() for line in content.split("\n"))


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("a.conllu", lambda text: text.replace("\n", "\r\n").encode("utf-8-sig")),
        ("a.conllu", lambda text: "\n\n" + text.replace("\n\n", "\n \n\n").rstrip()),
        ("a.conllu", lambda text: text.replace("\n\n", "\n" + "\t" * 9 + "\n")),
        ("a.conllu", lambda text: text.replace("ó", "o\u0301")),
        ("A.CONLLU", lambda text: "# A treebank\n\n" + text),
        ("a.txt", str),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, name, change):
    clean = read(tmp_path / "clean.conllu", conllu(9))
    assert read(tmp_path / name, change(conllu(9))) == clean


def test_its_own_records_are_read_back(tmp_path):
    examples = read(tmp_path / "a.conllu", conllu(9))
    lines = "\n".join(json.dumps(TREEBANK.encode(example)) for example in examples)
    assert read(tmp_path / "a.jsonl", lines) == examples


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (with_heads(0, 3, 2), r":5: the heads form a cycle through words 2 and 3"),
        (with_heads(2, 1), r":4: the heads form a cycle"),
        (with_heads(0, "_"), r":5: word 2 has no head"),
        (with_heads(0, 7), r":5: word 2 has the head 7, in a sentence of 2"),
        (with_heads(0, 2), r":5: word 2 is its own head"),
        (with_heads(0, 0), r":5: words 1 and 2 both have the head 0"),
        (with_heads(0, "-1"), r":5: word 2 has the head `-1`"),
        (with_heads(0, 1) + with_heads(0), r":6: word 1 where word 3 was due"),
        (with_heads(0, 1).replace("\t_\n", "\n"), r":4: CoNLL-U has ten columns"),
        ("1-3" + "\tw" * 9 + "\n" + with_heads(0, 1), r":4: the range 1-3"),
        (with_heads(*range(MOST_WORDS + 1)), r":4: this sentence has 2,001 words"),
    ],
    ids=lambda value: value[:30],
)
def test_a_malformed_tree_is_refused_with_its_line(tmp_path, content, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path / "a.conllu", f"{with_heads(0, 1)}\n{content}")


@pytest.mark.parametrize("words", range(1, 6))
def test_the_best_tree_is_the_best_of_all_trees(words):
    every = itertools.product(range(words + 1), repeat=words)
    trees = np.array([heads for heads in every if not tree_fault(heads)])
    assert len(trees) == words ** (words - 1)  # Cayley's count of rooted trees
    draw, places = np.random.default_rng(words), np.arange(words)
    for _ in range(60):
        scores = draw.normal(size=(words, words + 1)).round(draw.integers(3))
        scores[:, 0] += draw.integers(3)  # several words would like to be the root
        heads = best_tree(scores)
        assert not tree_fault(heads)
        assert scores[places, heads].sum() == pytest.approx(scores[places, trees].sum(1).max())


@pytest.mark.parametrize("score", [np.nan, np.inf, -np.inf, 0])
def test_any_scores_give_a_tree(score):
    assert not tree_fault(best_tree(np.full((40, 41), score)))


def test_a_vote_is_a_tree_where_the_commonest_heads_are_not():
    parses = [(2, 3, 0), (2, 0, 1), (0, 3, 1)]
    assert tree_fault((2, 3, 1))
    answers = [packed(Annotation("X", "_", "w", head, "dep") for head in one) for one in parses]
    assert tuple(word.head for word in unpacked(TREEBANK.vote(answers))) == parses[0]


def test_a_script_gives_its_lemma_and_serves_other_words():
    draw = random.Random(0)
    for _ in range(2000):
        word, lemma = ("".join(draw.choices("abABßİ'ж", k=draw.randint(1, 5))) for _ in "12")
        assert ScriptIndex([lemma_script(word, lemma)]).lemmas(word) == {0: lemma}
    scripts = ScriptIndex([lemma_script("Cities", "city"), lemma_script("gemacht", "machen")])
    assert [scripts.lemmas(word) for word in ("PARTIES", "gesagt", "dog")] == [
        *({0: "party"}, {1: "sagen"}, {})
    ]
