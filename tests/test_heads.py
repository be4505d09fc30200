import json
import random

import jax
import numpy as np
import pytest
import torch
import transformers

from bert_flax.files import Path
from bert_flax.interop.weights import export_model, load_pretrained
from tasks.data.task import Task
from tasks.kinds import KINDS, Problem
from tasks.kinds.example import Example
from tasks.systems.encoder import BertSystem
from tasks.systems.fine_tuned import HEADS
from tasks.systems.objective import Group
from tasks.systems.system import Workspace

# Texts of one word, since the toy model has one small layer.
LABELS = {
    "multilabel": {"Artista": ("a", "b"), "Donostian": ("b",), "eta": ("c",), "da": ()},
    # Far from the scale at which a new layer starts.
    "regression": {"Artista": ("5300.0",), "Donostian": ("5000.0",), "da": ("4800.0",)},
}
SYSTEM = BertSystem(type="bert", pretrained=False, learning_rate=3e-3, epochs=60, dropout=0)


def examples(kind, count, seed):
    words = random.Random(seed).choices(list(LABELS[kind]), k=count)
    return [Example((word,), LABELS[kind][word]) for word in words]


@pytest.fixture(scope="module", params=list(LABELS))
def fitted(request, trained):
    kind = KINDS[request.param]
    task = Task("toy", kind, examples(kind.name, 160, 0), [], [])
    yield kind, SYSTEM.fit(task, 0, Workspace(trained.output))


def test_the_head_learns_the_tasks_own_labels(fitted):
    kind, model = fitted
    inputs, gold = zip(*examples(kind.name, 40, 1), strict=True)
    predicted = model.predict(inputs)
    if kind.name == "multilabel":
        assert predicted == list(gold) and () in gold
    else:
        np.testing.assert_allclose(np.array(predicted, float), np.array(gold, float), atol=25)


def test_an_export_has_the_same_logits_and_loss_in_transformers(fitted, tmp_path):
    kind, model = fitted
    model.save(Path(tmp_path))
    theirs, report = transformers.AutoModelForSequenceClassification.from_pretrained(
        tmp_path, output_loading_info=True
    )
    assert not report["missing_keys"] and not report["unexpected_keys"]
    inputs = [example.inputs for example in examples(kind.name, 8, 2)]
    # Of other texts, so that the loss is not near 0.
    targets = np.stack([model.head.targets(one.labels) for one in examples(kind.name, 8, 3)])
    encoded = transformers.AutoTokenizer.from_pretrained(tmp_path)(
        [text for (text,) in inputs], padding=True, return_tensors="pt"
    )
    with torch.no_grad():
        expected = theirs(**encoded, labels=torch.tensor(targets[:, 0]))

    batch = model.collator.batch(model.reading.windows(inputs), Group(np.arange(8), 8, 16))
    logits = jax.jit(model.network.apply)({"params": model.params}, *batch.inputs)
    np.testing.assert_allclose(logits[:, 0], expected.logits, rtol=1e-6, atol=1e-4)
    loss = model.head.loss(model.params, logits, batch.scored, targets) / len(inputs)
    assert loss == pytest.approx(expected.loss.item(), rel=1e-4)

    decoded = SYSTEM.load(Path(tmp_path), None).decode(inputs)
    assert [one.labels for one in decoded] == model.predict(inputs)
    if kind.name == "multilabel":
        assert theirs.config.problem_type == "multi_label_classification"
        found = np.concatenate([one.probabilities for one in decoded])
        np.testing.assert_allclose(found, expected.logits.sigmoid(), atol=1e-4)
    else:
        assert theirs.config.problem_type == "regression"


@pytest.mark.parametrize("kind", list(LABELS))
def test_a_run_fits_scores_and_predicts_the_kind(trained, tmp_path, kind):
    project = trained.copy(tmp_path)
    for split, seed in (("train", 0), ("test", 1)):
        records = map(KINDS[kind].encode, examples(kind, 40, seed))
        (tmp_path / f"{split}.jsonl").write_text("\n".join(map(json.dumps, records)))
    settings = ["--set", f"tasks.ner={{kind: {kind}, train: {tmp_path}/train.jsonl}}"]
    settings += [f"tasks.ner.test={tmp_path}/test.jsonl", "systems.bert.best_epoch=true"]
    settings += ["tasks.ner.keep_copies=true"]
    project.succeed("run", "evaluate", *settings)
    (run,) = json.loads((project.output / "results.json").read_text())["runs"]
    assert set(KINDS[kind].headlines) < set(run["test"])
    stored = (project.output / "results/bert/ner/seed-0/test.jsonl").read_text().splitlines()
    printed = project.succeed(
        "predict", "bert", "ner", "--file", tmp_path / "test.jsonl", *settings
    )
    for ours, line in zip(stored, printed.out.splitlines(), strict=True):
        assert json.loads(ours).items() <= json.loads(line).items()


def test_an_export_fails_on_a_weight_that_it_does_not_know(trained, tmp_path):
    source = load_pretrained(str(trained.output / "export"))
    params = source.params | {"adapter": {"kernel": np.ones((2, 2))}}
    with pytest.raises(ValueError, match="no place for adapter/kernel"):
        export_model(source.config, params, source.tokenizer, Path(tmp_path))
    assert not list(tmp_path.iterdir())


def test_an_encoder_has_a_head_for_whatever_a_kind_may_ask():
    assert set(HEADS) == set(Problem)
