import os
import shutil
import signal

import numpy as np
import pytest
import safetensors.numpy
import torch
import transformers
from test_fit_checkpoints import TASK, saved
from test_onnx import CONFIGS, bundled, random_model, sentences

from bert_flax.errors import Interrupted, UserError
from bert_flax.files import Path
from tasks.data.task import Task
from tasks.kinds.example import Example, from_brackets
from tasks.kinds.trees import Annotation, packed
from tasks.systems import frozen
from tasks.systems.encoder import BertSystem
from tasks.systems.system import Workspace
from tasks.systems.training import Trained, Trial


@pytest.fixture(scope="module")
def source(tokenizer, tmp_path_factory):
    """A BERT of three layers, from transformers."""
    folder = tmp_path_factory.mktemp("three-layers")
    shape = {"hidden_size": 8, "num_attention_heads": 2, "intermediate_size": 8}
    transformers.set_seed(0)
    config = transformers.BertConfig(tokenizer.size, num_hidden_layers=3, **shape)
    transformers.BertForPreTraining(config).save_pretrained(folder)
    tokenizer.save(Path(folder))
    return folder


def weights(folder):
    return safetensors.numpy.load_file(folder / "model.safetensors")


def test_frozen_weights_stay_the_export_is_whole_and_a_stopped_fit_ends_the_same(
    source, tmp_path, monkeypatch
):
    settings = {"epochs": 2, "best_epoch": True, "layer_decay": 0.5, "learning_rate": 1e-2}
    system = BertSystem(type="bert", model=str(source), freeze_layers=2, length=48, **settings)
    workspace, checkpoint, update = Workspace(Path(tmp_path)), Path(tmp_path / "fit"), Trial.update

    def stopping(self, batch, done):
        if done == 3:
            os.kill(os.getpid(), signal.SIGTERM)
        return update(self, batch, done)

    expected = saved(system.fit(TASK, 0, workspace), tmp_path / "whole")
    monkeypatch.setattr(Trial, "update", stopping)
    with pytest.raises(Interrupted):
        system.fit(TASK, 0, workspace, checkpoint)
    with np.load(checkpoint) as stored:
        assert any("layer_2" in name for name in stored)
        assert not any("layer_1" in name or "embeddings" in name for name in stored)
    resumed = system.fit(TASK, 0, workspace, checkpoint)
    assert saved(resumed, tmp_path / "resumed") == expected

    before, after = weights(source), weights(tmp_path / "whole")
    for name in (name for name in after if name.startswith("bert.") and "key.bias" not in name):
        assert np.array_equal(before[name], after[name]) == ("layer.2" not in name), name
    auto = transformers.AutoModelForTokenClassification
    _, report = auto.from_pretrained(tmp_path / "whole", output_loading_info=True)
    assert not report["missing_keys"] and not report["unexpected_keys"]


def test_freezing_every_layer_or_random_ones_is_refused(source):
    with pytest.raises(UserError, match=r"leaves no layer of .* to train\. Give at most 2"):
        BertSystem(type="bert", model=str(source), freeze_layers=3).check()
    with pytest.raises(ValueError, match="would stay random"):
        BertSystem(type="bert", pretrained=False, freeze_layers=0)
    with pytest.raises(ValueError, match="keep at least the 2"):
        BertSystem(type="bert", freeze_layers=2, keep_layers=1)
    with pytest.raises(UserError, match="has only 3"):
        BertSystem(type="bert", model=str(source), keep_layers=4).check()


def test_a_workspace_gives_each_system_the_layers_that_it_keeps(source, tmp_path):
    workspace = Workspace(Path(tmp_path))
    for layers in (1, 2):
        system = BertSystem(type="bert", model=str(source), keep_layers=layers)
        assert system.training(TASK, workspace).objective.network.config.layers == layers


def test_states_are_computed_once_and_the_disk_changes_no_result(source, tmp_path, monkeypatch):
    computed, states = [], frozen._states
    monkeypatch.setattr(frozen, "_states", lambda *given: computed.append(1) or states(*given))
    settings = {"epochs": 2, "best_epoch": True, "learning_rate": 1e-2, "length": 48}
    system = BertSystem(type="bert", model=str(source), freeze_layers=1, keep_layers=2, **settings)

    def fit(task=TASK, seed=0):
        computed.clear()
        return system.fit(task, seed, Workspace(Path(tmp_path))).params["classifier"]["kernel"]

    first = fit()
    assert computed and np.array_equal(fit(), first) and not computed
    fit(TASK.variant("toy@10", 10, None), seed=1)
    assert not computed

    one, other, *_ = sorted(tmp_path.glob("frozen/*/*"))
    one.write_bytes(one.read_bytes()[:-8])
    other.write_bytes(bytes(other.stat().st_size))
    np.testing.assert_allclose(fit(), first, atol=1e-3)
    assert computed

    shutil.rmtree(tmp_path / "frozen")
    monkeypatch.setattr(frozen, "MOST_FROZEN_BYTES", 0)
    np.testing.assert_allclose(fit(), first, atol=1e-3)
    assert not list(tmp_path.glob("frozen/*/*"))


def test_a_new_fit_answers_dev_from_the_stored_states(source, tmp_path, monkeypatch):
    settings = {"epochs": 1, "best_epoch": True, "length": 48}
    system = BertSystem(type="bert", model=str(source), freeze_layers=2, **settings)
    fitted = system.fit(TASK, 0, Workspace(Path(tmp_path)))
    fitted.save(Path(tmp_path / "fit"))
    dev = [example.inputs for example in TASK.dev]
    whole = system.load(Path(tmp_path / "fit"), None).logits(dev)
    monkeypatch.setattr(type(fitted), "_run", None)
    np.testing.assert_allclose(np.concatenate(fitted.logits(dev)), np.concatenate(whole), atol=1e-2)


def test_open_seeds_hold_their_frozen_layers_once(source, tmp_path):
    system = BertSystem(type="bert", model=str(source), freeze_layers=2, epochs=1, length=48)
    encoders = []
    for seed in range(2):
        folder = Path(tmp_path / str(seed))
        system.fit(TASK, seed, Workspace(Path(tmp_path))).save(folder)
        encoders.append(system.load(folder, None).params["encoder"])
    for layer in ("layer_1", "layer_2"):
        first, second = (encoder[layer]["expand"]["kernel"] for encoder in encoders)
        assert np.shares_memory(first, second) == (layer == "layer_1")


@pytest.mark.parametrize("family", ["bert", "electra", "modernbert"])
def test_training_on_stored_states_sees_what_transformers_sees_in_the_shorter_model(
    family, tmp_path, monkeypatch
):
    monkeypatch.setattr(frozen, "_DTYPE", np.float32)  # so that rounding can hide no fault
    random_model(type(CONFIGS[family])(**CONFIGS[family].to_diff_dict() | DEEPER), tmp_path)
    inputs = sentences(20, 12)
    examples = [Example(words, tuple("xyz"[len(w) % 3] for w in words)) for words in inputs]
    system = BertSystem(type="bert", model=str(tmp_path), freeze_layers=2, keep_layers=3, length=32)
    fit = system.training(Task("toy", "tagging", examples, [], []), Workspace(Path(tmp_path)))
    params = fit.initial(0)
    params["classifier"]["kernel"] *= 30
    ours = np.concatenate(fit.objective.logits(params, fit.items))

    fitted = fit.finish(Trained(params, epoch=0, learning_rate=0, seed=0))
    fitted.save(Path(tmp_path / "fit"))
    theirs = transformers.AutoModelForTokenClassification.from_pretrained(tmp_path / "fit")
    assert theirs.config.num_hidden_layers == 3
    rows = [
        theirs(torch.tensor([window.ids])).logits.detach().numpy()[0, window.places]
        for window in fitted.reading.windows(inputs)
    ]
    assert np.concatenate(rows).std(axis=0).min() > 0.02
    np.testing.assert_allclose(ours, np.concatenate(rows), atol=1e-4)


def tree(words):
    return packed(Annotation(w, "_", w, n, "dep" if n else "root") for n, w in enumerate(words))


DEEPER = {"num_hidden_layers": 4, "layer_types": None}
EXAMPLES = {
    "entities": lambda w: Example(w, tuple("B-PER" if word == "ane" else "O" for word in w)),
    "classification": lambda w: Example((" ".join(w),), (str("ane" in w),)),
    "multilabel": lambda w: Example((" ".join(w),), tuple(sorted({"ane", "da"} & set(w)))),
    "regression": lambda w: Example((" ".join(w),), (repr(10.0 * ("ane" in w)),)),
    "span_pair": lambda w: Example(from_brackets((f"[{w[0]}] [da]",)), (str(w[0] < "d"),)),
    "treebank": lambda w: Example(w, tree(w)),
}


@pytest.mark.parametrize("kind", EXAMPLES)
def test_a_head_alone_learns_each_kind_and_is_stored_and_bundled(kind, tmp_path):
    random_model(CONFIGS["modernbert" if kind == "multilabel" else "bert"], tmp_path)
    examples = list(map(EXAMPLES[kind], sentences(120, 5)))
    task = Task("toy", kind, examples[:96], [], [])
    settings = {"freeze_layers": 2, "keep_layers": 2, "epochs": 20, "batch_size": 16, "crf": True}
    system = BertSystem(type="bert", model=str(tmp_path), length=32, **settings)
    fitted = system.fit(task, 0, Workspace(Path(tmp_path)))
    inputs, gold = zip(*examples[96:], strict=True)
    assert task.kind.headline(gold, fitted.predict(inputs)) > 80

    fitted.save(Path(tmp_path / "fit"))
    assert system.load(Path(tmp_path / "fit"), None).predict(inputs) == fitted.predict(inputs)
    ours = np.concatenate(fitted.logits(inputs))
    np.testing.assert_allclose(
        np.concatenate(bundled(fitted, tmp_path / "onnx")(inputs)), ours, atol=1e-3
    )


@pytest.mark.parametrize("kept", [2, 3])
def test_wide_frozen_layers_are_computed_in_int8_unless_a_precision_is_set(
    source, tmp_path, monkeypatch, kept
):
    def states(precision):
        settings = {"freeze_layers": 2, "keep_layers": kept, "length": 48, "precision": precision}
        system = BertSystem(type="bert", model=str(source), **settings)
        system.resolve(TASK.kind).training(TASK, Workspace(Path(tmp_path / precision)))
        paths = sorted((tmp_path / precision).glob("frozen/*/*"))
        rows = [np.frombuffer(path.read_bytes()[:-4], frozen._DTYPE) for path in paths]
        return np.concatenate(rows).astype(float)

    monkeypatch.setattr("tasks.systems.facts.NARROWEST", 8)
    exact = states("float32")
    rounded = states("auto")
    assert 0 < np.linalg.norm(rounded - exact) < 0.03 * np.linalg.norm(exact)
    for path in sorted(tmp_path.glob("auto/frozen/*/*"))[::3]:  # as a stopped run leaves them
        path.unlink()
    assert np.array_equal(states("auto"), rounded)


@pytest.mark.parametrize("dropped", [0, 1])
def test_only_a_middle_layer_starts_by_attending_to_all_of_a_text_alike(tmp_path, dropped):
    random_model(type(CONFIGS["bert"])(**CONFIGS["bert"].to_diff_dict() | DEEPER), tmp_path)
    examples = list(map(EXAMPLES["classification"], sentences(20, 5)))
    layers = {"freeze_layers": 1, "keep_layers": 4 - dropped}
    system = BertSystem(type="bert", model=str(tmp_path), length=32, **layers)
    task = Task("toy", "classification", examples, [], [])
    fit = system.training(task, Workspace(Path(tmp_path)))
    fitted = fit.finish(Trained(fit.initial(0), epoch=0, learning_rate=0, seed=0))
    fitted.save(Path(tmp_path / "fit"))
    auto = transformers.AutoModelForSequenceClassification
    theirs = auto.from_pretrained(tmp_path / "fit", attn_implementation="eager")
    ids = fitted.reading.windows([examples[0].inputs])[0].ids
    lower, *_, last = theirs(torch.tensor([ids]), output_attentions=True).attentions
    assert lower.std() > 0.01
    assert np.allclose(last.detach(), 1 / len(ids), atol=1e-6) == bool(dropped)
