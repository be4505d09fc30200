"""What `predict` loses on raw text, against the same sentences given as words.

    python benchmarks/raw_text.py [SET ...] [--split dev|test]

Each sentence is written out as people write it, and a perceptron labels it. An entity or a tag is
right if its characters are the gold ones, so the three columns compare: the gold words, the cutting
that is learnt from the training set, and one fixed rule for every task.
"""

import argparse
import itertools
import tempfile

import basque
import regex

from bert_flax.corpus.sentences import SentenceConfig, SentenceSplitter
from bert_flax.files import Path
from classic_embeddings.words import words as fixed_rule
from tasks.data.task import Task, TaskConfig
from tasks.inference.segment.learning import learn_segmenter
from tasks.kinds.spans import chunks
from tasks.systems.perceptron import PerceptronSystem
from tasks.systems.system import Workspace

USUAL, GLUE = ("train", "dev", "test"), ("train", "val", "test")
SETS = {
    "igbo-ner": ("ig", "entities", "igbo/ner/{}.txt", USUAL),
    "igbo-pos": ("ig", "tagging", "igbo/pos/{}.txt", USUAL),
    "ud-basque": ("eu", "tagging", "benchmarks/ud-basque-1.2/eu-ud-{}.conllu", USUAL),
    "eiec": ("eu", "entities", "benchmarks/eiec/eu-{}.tsv", ("train", None, "test")),
    "nerc-id": ("eu", "entities", "benchmarks/basqueglue/nerc_id/{}.jsonl", GLUE),
    "slot": ("eu", "entities", "benchmarks/basqueglue/slot/{}.jsonl", GLUE),
}
CLOSING = regex.compile(r"[.,;:!?)\]»”]+")
OPENING = regex.compile(r"[(\[«“@#$]")


def write_out(words, language):
    """The raw text of a sentence, and each word's place in it."""
    # Igbo writes `na-eme` and `n'ala`. A Basque set keeps such words whole, and cuts off dashes.
    links = ("-", "/", "_") if language == "ig" else ("/",)
    in_numbers = (":", ".", ",") if language == "ig" else (":",)
    text, spans, is_open, is_quoting = "", [], True, False
    for before, word in itertools.pairwise(["", *words]):
        word = '"' if word == '""""' else word  # MasakhaNER's Igbo has its quotes escaped twice
        is_closing = CLOSING.fullmatch(word) or word in links or (word == '"' and is_quoting)
        is_number = before in in_numbers and text[-2:-1].isdigit() and word[0].isdigit()
        text += "" if is_open or is_closing or is_number else " "
        spans.append((len(text), len(text) + len(word)))
        text += word
        is_quoting ^= word == '"'
        is_open = OPENING.fullmatch(word) or word in links or (word == '"' and is_quoting)
        is_open = is_open or (language == "ig" and regex.fullmatch(r"\w+-|\w['’]", word))
    return text, spans


def by_fixed_rule(text, split):
    sentences, end = [], 0
    for sentence in split(text):
        sentences.append([])
        for word in fixed_rule(sentence):
            start = text.index(word, end)
            end = start + len(word)
            sentences[-1].append((word, start, end))
    return [sentence for sentence in sentences if sentence]


def labelled(kind, spans, labels):
    if kind.name == "tagging":
        return {(*span, label) for span, label in zip(spans, labels, strict=True)}
    return {(spans[start][0], spans[end - 1][1], name) for start, end, name in chunks(labels)}


def f1(pairs):
    right = sum(len(gold & found) for gold, found in pairs)
    return 200 * right / sum(len(gold) + len(found) for gold, found in pairs)


def scores(task, fitted, examples, written, cuttings):
    """F1 of the labels, and of the words themselves."""
    labels, words = [], []
    for example, (_, gold), sentences in zip(examples, written, cuttings, strict=True):
        spans = [[word[1:] for word in sentence] for sentence in sentences]
        answers = fitted.predict([tuple(word[0] for word in sentence) for sentence in sentences])
        found = (labelled(task.kind, *pair) for pair in zip(spans, answers, strict=True))
        labels.append((labelled(task.kind, gold, example.labels), set().union(*found)))
        words.append((set(gold), set().union(*spans)))
    return f1(labels), f1(words)


def measure(name, split):
    language, kind, pattern, parts = SETS[name]
    paths = {key: basque.DATA / pattern.format(p) for key, p in zip(USUAL, parts, strict=True) if p}
    config = TaskConfig(kind=kind, **paths)
    task = Task.read(name, config)
    with tempfile.TemporaryDirectory() as folder:
        fitted = PerceptronSystem(type="perceptron").fit(task, 0, Workspace(Path(folder)))
    segmenter = learn_segmenter(language, config, task)
    splitter, examples = SentenceSplitter(language, SentenceConfig()), getattr(task, split)
    written = [write_out(example.inputs, language) for example in examples]
    given = [
        [[(word, *span) for word, span in zip(example.inputs, spans, strict=True)]]
        for example, (_, spans) in zip(examples, written, strict=True)
    ]
    learnt = [segmenter.sentences(text, splitter) for text, _ in written]
    fixed = [by_fixed_rule(text, splitter) for text, _ in written]
    return [scores(task, fitted, examples, written, cutting) for cutting in (given, learnt, fixed)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("sets", nargs="*", metavar="SET", help=", ".join(SETS))
    parser.add_argument("--split", choices=("dev", "test"), default="test")
    arguments = parser.parse_args()
    print("F1 of the labels (and of the words' edges)")
    print(f"{'set':10} {'as words':>8} {'raw, learnt':>15} {'raw, fixed rule':>15}")
    for name in arguments.sets or SETS:
        (given, _), *raw = measure(name, arguments.split)
        cells = (f"{labels:7.2f} ({words:5.2f})" for labels, words in raw)
        print(f"{name:10} {given:8.2f}", *cells, flush=True)
