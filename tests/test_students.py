import collections
import itertools
import json
import random
import shutil

import numpy as np
import pytest
import scipy.special
import torch
import transformers
from toy import SAMPLE

import tasks
from bert_flax.corpus.stored import Corpus
from bert_flax.files import Path
from bert_flax.interop.weights import load_pretrained
from bert_flax.model.bert import Bert
from bert_flax.model.blocks import Compute
from bert_flax.vocab.inherit import commonest
from tasks.config import Study
from tasks.data.task import Task
from tasks.inference.model import Prediction
from tasks.kinds import KINDS
from tasks.kinds.example import Example
from tasks.layout import Labelling
from tasks.pipeline import labelling
from tasks.systems.distillation import cut_student, read_shards, write_shard
from tasks.systems.heads import Crf, TextSoftmax
from tasks.systems.perceptron import FittedPerceptron
from tasks.systems.student import size, student_shape, transfer_set
from tasks.systems.system import Workspace

TAUGHT = [
    "systems.bert={teacher: perceptron, teacher_words: 900, crf: false, learning_rate: 1e-2}",
    "systems.perceptron={type: perceptron}",
]
SOFT_LABELS = "soft-labels/perceptron/ner/900"


def test_the_crfs_soft_loss_is_the_expected_loss():
    draw, head = np.random.default_rng(0), Crf(("a", "b", "c"))
    params, logits = {"crf": draw.normal(size=(4, 4))}, draw.normal(size=(3, 3, 3))
    taught, lengths = draw.dirichlet(np.ones(3), (3, 3)), (3, 2, 0)
    scored = np.arange(3) < np.array(lengths)[:, None]
    expected = 0
    for row, length in enumerate(lengths):
        paths = list(itertools.product(range(3), repeat=length))
        scores = [
            logits[row, range(length), path].sum() + params["crf"][(3, *path), (*path, 3)].sum()
            for path in paths
        ]
        shares = [taught[row, range(length), path].prod() for path in paths]
        expected -= np.dot(shares, scipy.special.log_softmax(scores))
    found = head.soft_loss(params, logits, scored, taught * scored[..., None])
    assert found == pytest.approx(expected, rel=1e-5)


def test_the_softmaxs_soft_loss_is_pytorchs():
    draw = np.random.default_rng(0)
    logits, taught = draw.normal(size=(4, 1, 3)), draw.dirichlet(np.ones(3), (4, 1))
    head = TextSoftmax(("a", "b", "c"))
    found = head.soft_loss({}, logits, np.arange(4)[:, None] < 3, taught)
    pair = torch.tensor(logits[:3, 0]), torch.tensor(taught[:3, 0])
    assert found == pytest.approx(torch.nn.functional.cross_entropy(*pair, reduction="sum"))


# The training set has the first two words, and only the teacher has seen the others.
WORDS = ("Artista", "da", "Donostian", "eta")
ANSWERS = {
    "classification": ([("a",), ("b",), ("a",), ("b",)], [[1, 0], [0, 1], [0.7, 0.3], [0.1, 0.9]]),
    "multilabel": ([("a",), ("b",), ("a", "b"), ()], [[1, 0], [0, 1], [0.9, 0.7], [0.2, 0]]),
    "tagging": ([("a",), ("b",), ("a",), ("b",)], [[1, 0], [0, 1], [0.7, 0.3], [0.1, 0.9]]),
    "regression": ([("-20.0",), ("40.0",), ("20.0",), ("0.0",)], [[]] * 4),
}


@pytest.mark.parametrize("name", ANSWERS)
def test_a_student_learns_what_only_its_teacher_knows(trained, tmp_path, name):
    labels, shares = ANSWERS[name]
    gold = [Example((word,), answer) for word, answer in zip(WORDS[:2], labels, strict=False)]
    task = Task("t", KINDS[name], gold * 8, gold, [])
    found = [Prediction(*pair) for pair in zip(labels, np.array(shares)[:, None], strict=True)]
    write_shard(
        Path(tmp_path) / Labelling("other", "t", None).stage,
        0,
        task,
        [(word,) for word in WORDS[2:]] * 8,
        found[2:] * 8,
    )
    settings = {"pretrained": False, "learning_rate": 5e-3, "epochs": 150, "dropout": 0}
    settings |= {"best_epoch": False}
    student = {"type": "bert", "teacher": "other", "batch_size": 32, "crf": True, **settings}
    config = Study(
        language="eu",
        output=tmp_path,
        corpus={"sources": [{"name": "news", "path": SAMPLE / "corpus/news.jsonl"}]},
        tasks={"t": {"kind": name, "train": "train.jsonl", "test": "test.jsonl"}},
        systems={
            "student": student | {"model": trained.output / "export"},
            "other": {"type": "majority"},
        },
    )
    system = config.systems["student"]
    learnt = system.fit(task, 0, Workspace(Path(tmp_path))).decode([(w,) for w in WORDS])
    if name == "regression":
        assert [float(one.labels[0]) for one in learnt] == pytest.approx([-20, 40, 20, 0], abs=1)
    else:
        assert [one.labels for one in learnt] == labels
        np.testing.assert_allclose([one.probabilities[0] for one in learnt], shares, atol=0.08)


@pytest.mark.parametrize("texts", [1, 2])
def test_the_transfer_set_is_like_the_task_and_lacks_its_held_out_sentences(prepared, texts):
    corpus = Corpus.open(prepared.output / "corpus")
    sentences = [sentence for document in corpus.documents("train") for sentence in document]
    held_out = [min(sentences, key=len), *random.Random(0).sample(sentences, 30)]
    train = [Example(("x" * 300,) * texts, ("a",))]
    task = Task("t", KINDS["classification"], train, [], [])
    items = list(transfer_set(corpus, task, 10**6, [text.upper() for text in held_out], None))
    assert {len(item) for item in items} == {texts}
    assert 200 < np.mean([len(text) for item in items for text in item]) < 350
    whole = " ".join(text for item in items for text in item)
    absent = {sentence for sentence in sentences if sentence not in whole}
    assert absent >= set(held_out) and len(absent) < len(held_out) + 8
    few = list(transfer_set(corpus, task, 500, [], None))
    assert sum(map(size, few[:-1])) < 500 <= sum(map(size, few))


def test_the_sentences_most_like_the_training_set_come_first(prepared):
    corpus = Corpus.open(prepared.output / "corpus")
    wanted = list(corpus.documents("train"))[3]
    task = Task("t", KINDS["tagging"], [Example(tuple(s.split()), ()) for s in wanted], [], [])
    items = transfer_set(corpus, task, 10**6, [], lambda text: tuple(text.split()))
    assert " ".join(next(items)) in wanted


def test_a_student_is_its_teachers_lowest_layers_on_fewer_pieces(tokenizer, trained, tmp_path):
    torch.manual_seed(0)
    shape = {"hidden_size": 64, "num_attention_heads": 2, "intermediate_size": 32}
    theirs = transformers.BertModel(transformers.BertConfig(400, num_hidden_layers=2, **shape))
    theirs.eval().save_pretrained(tmp_path)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(trained.output / "export" / name, tmp_path)
    teacher, text = load_pretrained(str(tmp_path)), "Artista Donostian jaio da eta"
    fewer = commonest(tokenizer, [text, text, "Bilboko museoaren erakusketa berria"], "abc", 150)
    assert fewer.size <= 150
    assert fewer.pieces(*fewer.encode([text])) == tokenizer.pieces(*tokenizer.encode([text]))

    shape = student_shape(teacher.config, 1, None)
    student = cut_student(teacher, shape, fewer, has_new_layers=False)
    ids = np.array(fewer.encode([text]))
    encoder = Bert(student.config, Compute(), fewer.size)
    ours = encoder.apply({"params": student.params["encoder"]}, ids, 0 * ids, ids >= 0)
    states = theirs(torch.tensor(tokenizer.encode([text])), output_hidden_states=True).hidden_states
    np.testing.assert_allclose(ours, states[1].detach(), atol=1e-4)

    narrow = cut_student(teacher, student_shape(teacher.config, 3, 32), fewer, has_new_layers=True)
    assert narrow.params["encoder"]["embeddings"]["pieces"].shape == (fewer.size, 32)


@pytest.fixture(scope="module")
def taught(trained, tmp_path_factory):
    """A run whose labelling was stopped after its first shard, and the teacher's calls."""
    project, calls = trained.copy(tmp_path_factory.mktemp("taught")), []
    decode = FittedPerceptron.decode

    def stopping(self, inputs, **options):
        if (project.output / "soft-labels").exists():
            calls.append(tuple(inputs))
        if len(calls) == 2:
            raise KeyboardInterrupt
        return decode(self, inputs, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(labelling, "SHARD_WORDS", 400)
        patch.setattr(FittedPerceptron, "decode", stopping)
        assert project.call("run", "evaluate", "--set", *TAUGHT).status == 130
        assert project.states("--set", *TAUGHT)[SOFT_LABELS] == "partial"
        project.succeed("run", "--set", *TAUGHT)
    return project, calls


def test_labelling_resumes_and_is_done_once(taught):
    project, calls = taught
    assert sorted(collections.Counter(calls).values()) == [1, 1, 2] and calls[1] == calls[2]
    task = Task.open(project.output / "tasks/ner")
    shards = list(read_shards(project.output / SOFT_LABELS, task))
    assert [tuple(example.inputs for example in items) for items, _ in shards] == [
        calls[0],
        *calls[2:],
    ]
    for _, rows in shards:
        np.testing.assert_allclose(rows.sum(axis=1), 1, atol=1e-3)
    before = project.snapshot()
    project.succeed("run", "--set", *TAUGHT)
    assert project.snapshot() == before


def test_a_damaged_shard_is_labelled_again_and_the_student_stays(taught, tmp_path, monkeypatch):
    project = taught[0].copy(tmp_path)
    monkeypatch.setattr(labelling, "SHARD_WORDS", 400)
    shard = project.output / SOFT_LABELS / "00001.safetensors"
    whole = shard.read_bytes()
    shard.write_bytes(whole[:100])
    assert "mended" in project.succeed("run", "--set", *TAUGHT).err
    assert shard.read_bytes() == whole
    assert set(project.states("--set", *TAUGHT).values()) == {"done"}
    states = project.states("--set", *TAUGHT, "systems.perceptron.epochs=2")
    assert states[SOFT_LABELS] == states["results/bert/ner/seed-0"] == "stale"


def test_a_student_cut_from_an_ensemble_predicts_without_its_teacher(trained, tmp_path):
    project = trained.copy(tmp_path)
    topic = {split: str(SAMPLE / "topic" / f"{split}.jsonl") for split in ("train", "test")}
    settings = [
        f"tasks.topic={json.dumps({'kind': 'classification', **topic})}",
        "systems.small={type: bert, teacher: vote, teacher_words: 500, layers: 1, epochs: 1}",
        "systems.small={vocab_size: 200, length: 32}",
        "systems.vote={type: ensemble, of: [tfidf, bert]}",
        "systems.tfidf={type: tfidf}",
        "systems.bert.tasks=[topic]",
    ]
    runs = tasks.run(project.config, "evaluate", settings=settings)
    assert [run["system"] for run in runs] == ["bert", "tfidf", "vote", "small"]
    for name in ("soft-labels", "results/bert", "results/vote"):
        shutil.rmtree(project.output / name)
    label = tasks.predictor(project.config, "small", "topic", settings=settings)
    assert len(label(["Kaixo", "Agur"])) == 2
    model = project.output / "results/small/topic/seed-0/model"
    assert transformers.AutoConfig.from_pretrained(model).vocab_size == 200


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["bert.teacher=bret"], "Did you mean `bert`"),
        (["bert.teacher=bert"], "`bert` needs `bert`"),
        (["bert={teacher: all, seeds: 2}", "all={type: ensemble, of: bert}"], "learn from itself"),
        (["bert.layers=2"], "needs `teacher`"),
        (["small={type: bert, teacher: bert, hidden: 64}"], "needs `layers`"),
        (["small={type: bert, teacher: bert, layers: 1, model: a/b}"], "not both"),
        (["bert={teacher: most, layers: 1}", "most={type: majority}"], "`most` has no layers"),
        (["bert={teacher: svm, tasks: [ner]}", "svm={type: svm}"], "does not do `ner`"),
        (["small={type: bert, teacher: bert, layers: 2}"], "the teacher has only 1"),
        (["small={type: bert, teacher: bert, layers: 1, hidden: 32}"], "only 16 wide"),
    ],
)
def test_a_student_that_cannot_learn_is_refused_before_any_work(project, settings, message):
    assert message in project.refuse("run", "--set", *(f"systems.{one}" for one in settings))
    assert not (project.output / "corpus").exists()
