"""ModernBERT, packed rows, Muon and the plateau."""

import json

import jax
import numpy as np
import optax
import pytest
import torch
import transformers
from flax.traverse_util import flatten_dict

from bert_flax.data.batches import Examples, MaskingConfig
from bert_flax.data.samplers import PackedSampler
from bert_flax.data.store import TokenStore
from bert_flax.engine.step import cross_entropy
from bert_flax.errors import UserError
from bert_flax.files import Path
from bert_flax.interop import names
from bert_flax.interop.weights import export_model, load_pretrained
from bert_flax.model.blocks import Compute
from bert_flax.model.config import ModelConfig
from bert_flax.model.pretraining import PreTraining
from bert_flax.pretraining.config import BertConfig
from bert_flax.pretraining.objective import sampled_loss
from bert_flax.pretraining.optimizer import build_optimizer, learning_rate
from bert_flax.vocab.tokenizer import SpecialIds, Tokenizer

FAST = [
    "bert.model={type: modernbert, dropout: 0}",
    "bert.optimizer={type: muon, decay_steps: 5}",
    "bert.masking.rate=0.3",
    "bert.phases=[{length: 16, steps: 12}]",
]
POSITIONS = np.array([[1, 4, 9], [1, 2, 3]])


def random_model(pieces, **settings):
    config = ModelConfig(layers=3, hidden=16, heads=2, positions=64, **settings)
    model, rng = PreTraining(config, Compute(), pieces), np.random.default_rng(0)
    shapes = jax.eval_shape(model.fresh, jax.random.key(0))
    return model, jax.tree.map(lambda x: rng.normal(0, 0.5, x.shape).astype(np.float32), shapes)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {
            "local_attention": {"window": 4, "global_every": 3, "rotary_base": 50},
            "activation": "gelu",
        },
    ],
)
def test_logits_and_gradients_are_those_of_stock_modernbert(tmp_path, tokenizer, settings):
    model, params = random_model(tokenizer.size, type="modernbert", **settings)
    export_model(model.config, params, tokenizer, Path(tmp_path))
    stock, report = transformers.AutoModelForMaskedLM.from_pretrained(
        tmp_path, output_loading_info=True
    )
    assert type(stock).__name__ == "ModernBertForMaskedLM"
    assert not report["missing_keys"] and not report["unexpected_keys"]
    inputs = transformers.AutoTokenizer.from_pretrained(tmp_path)(
        ["Gero etxera joan zen, oinez, Ane Bilbon bizi da.", "Bai eta ez"],
        padding=True,
        return_tensors="pt",
    )
    ids, present = inputs["input_ids"].numpy(), inputs["attention_mask"].numpy() > 0
    targets, labels = np.take_along_axis(ids, POSITIONS, 1)[::-1], np.full_like(ids, -100)
    np.put_along_axis(labels, POSITIONS, targets, 1)
    theirs = stock(**inputs, labels=torch.tensor(labels))
    theirs.loss.backward()

    def loss(params):
        logits, _ = model.apply({"params": params}, ids, 0 * ids, present, POSITIONS)
        return cross_entropy(logits, targets).mean(), logits

    gradients, logits = jax.jit(jax.grad(loss, has_aux=True))(params)
    expected = np.take_along_axis(theirs.logits.detach().numpy(), POSITIONS[..., None], 1)
    np.testing.assert_allclose(logits, expected, atol=1e-4, rtol=0)
    ours, weights = flatten_dict(gradients, sep="/"), dict(stock.named_parameters())
    for key, paths in names.weight_names(model.config, ours, names.FAMILIES["modernbert"]).items():
        gradient = np.concatenate([names.reorient(p, np.asarray(ours[p])) for p in paths])
        np.testing.assert_allclose(gradient, weights.pop(key).grad, atol=1e-4, rtol=0)
    assert not weights

    stock.save_pretrained(tmp_path)
    loaded = load_pretrained(str(tmp_path))
    jax.tree.map(np.testing.assert_array_equal, loaded.params, params)
    assert loaded.fresh == () and loaded.config.local_attention == model.config.local_attention


def test_a_modernbert_that_would_run_wrongly_is_refused(tmp_path, tokenizer):
    model, params = random_model(tokenizer.size, type="modernbert")
    export_model(model.config, params, tokenizer, Path(tmp_path))
    config = json.loads((tmp_path / "config.json").read_text())
    for change in (
        {"attention_bias": True},
        {"classifier_activation": "silu"},
        {"layer_types": ["sliding_attention"] * 3},
    ):
        (tmp_path / "config.json").write_text(json.dumps(config | change))
        with pytest.raises(UserError, match=next(iter(change))):
            load_pretrained(str(tmp_path))


def test_a_packed_document_reads_as_if_it_stood_alone():
    model, params = random_model(50, type="modernbert")
    ids, groups = np.arange(5, 17)[None], np.array([[1] * 5 + [2] * 7])
    apply = jax.jit(model.apply)
    packed, _ = apply({"params": params}, ids, 0 * ids, groups, np.array([[6, 11]]))
    alone, _ = apply({"params": params}, ids[:, 5:], 0, ids[:, 5:] > 0, np.array([[1, 6]]))
    np.testing.assert_allclose(packed, alone, atol=1e-4)


@pytest.mark.parametrize("seed", range(5))
def test_packed_rows_have_no_padding_and_an_epoch_has_every_piece(seed):
    rng = np.random.default_rng(seed)
    ends = np.r_[0, rng.integers(1, 40, 30).cumsum()]
    ids = 5 + np.arange(ends[-1])
    store = TokenStore(ids, ends, np.arange(31), {"one": 12, "empty": 0, "other": 18})
    sampler = PackedSampler(store, 16, seed, {})
    for epoch in range(3):
        examples = epoch * sampler.epoch_size + np.arange(sampler.epoch_size)
        rows = sampler.rows(examples, None, SpecialIds())
        counts = np.bincount(rows.ids[rows.is_text])[5:]
        assert len(counts) == len(ids) and counts.min() == 1 and counts.sum() < len(ids) + 14
        assert (rows.ids[:, 0] == 2).all() and (rows.ids[:, -1] == 3).all() and rows.groups.all()
        for row, groups, is_text in zip(rows.ids, rows.groups, rows.is_text, strict=True):
            documents = np.searchsorted(ends, row[is_text] - 5, side="right")
            assert len(set(zip(documents, groups[is_text], strict=True))) == len(set(documents))
            assert len(set(groups[is_text])) == len(set(documents))


def test_packed_batches_slice_like_any_other(trained, tokenizer):
    store = TokenStore.open(trained.output / "tokens", "train", tokenizer)
    examples = Examples(store, tokenizer, MaskingConfig(rate=0.3), 64, 0, layout="packed")
    whole, part = examples.batch(10**7, 8), examples.batch(10**7 + 4, 4)
    assert all(np.array_equal(a[4:], b) for a, b in zip(whole, part, strict=True))
    assert whole.scored.mean() > 0.95 and (whole.targets[whole.scored] != 3).all()


def test_the_rate_holds_and_then_falls():
    optimizer = {"learning_rate": 1, "warmup_steps": 10, "decay_steps": 20}
    rate = learning_rate(BertConfig(phases=[{"length": 8, "steps": 100}], optimizer=optimizer))
    assert [rate(n) for n in (0, 5, 10, 50, 80, 90, 100)] == [0, 0.5, 1, 1, 1, 0.5, 0]


def test_muon_takes_the_layers_matrices_and_steps_as_pytorchs():
    own = {"type": "muon", "learning_rate": 0.1, "warmup_steps": 0, "clip_norm": 1e9}
    optimizer, rng = build_optimizer(BertConfig(optimizer=own)), np.random.default_rng(0)
    weight, gradient = rng.normal(size=(2, 8, 24)).astype(np.float32)

    def tree(leaf):
        return {"encoder": {"kernel": leaf, "pieces": leaf}, "mlm": {"kernel": leaf}}

    updates, _ = optimizer.update(tree(gradient), optimizer.init(tree(weight)), tree(weight))
    theirs = torch.nn.Parameter(torch.tensor(weight))
    theirs.grad = torch.tensor(gradient)
    torch.optim.Muon([theirs], 0.1, weight_decay=0.01, adjust_lr_fn="match_rms_adamw").step()
    expected = theirs.detach().numpy() - weight
    # PyTorch orthogonalises in bfloat16.
    assert np.linalg.norm(updates["encoder"]["kernel"] - expected) < 0.03 * np.linalg.norm(expected)
    np.testing.assert_array_equal(updates["encoder"]["pieces"], updates["mlm"]["kernel"])
    assert np.abs(updates["mlm"]["kernel"]).min() > 0.2  # Adam's first step is a sign


def test_the_recipe_runs_resumes_and_is_judged_on_the_same_masks(prepared, trained, tmp_path):
    whole, parted = (prepared.copy(tmp_path / name) for name in ("whole", "parted"))
    whole.succeed("run", "export", "--set", *FAST)
    parted.succeed("run", "bert", "--until-step", 5, "--set", *FAST)
    parted.succeed("run", "export", "--set", *FAST)
    assert parted.weights() == whole.weights() and parted.losses() == whole.losses()
    first, last = whole.rows("held_out")
    assert last["mlm_loss"] < first["mlm_loss"] - 0.3 and "nsp_loss" not in last
    assert first["examples"] == trained.rows("held_out")[0]["examples"]
    assert "# A ModernBERT" in (whole.output / "export" / "README.md").read_text()


def test_unrelated_sentences_train_when_packed(project):
    news = project.folder / "news.jsonl"
    sentences = (s for line in news.open() for s in json.loads(line)["text"].split(". "))
    news.write_text("".join(json.dumps({"text": s.split("\n")[0]}) + "\n" for s in sentences))
    settings = ["vocab.size=200", "bert.phases=[{length: 16, steps: 6}]"]
    assert "`bert.examples: packed`" in project.refuse("run", "export", "--set", *settings)
    project.succeed("run", "export", "--set", "bert.examples=packed", *settings)
    assert load_pretrained(str(project.output / "export")).fresh == ("nsp", "pooler")
    valid = TokenStore.open(
        project.output / "tokens", "valid", Tokenizer.open(project.output / "vocab")
    )
    assert project.rows("held_out")[0]["examples"] >= len(valid.ids) // 14  # all of it counts


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["bert.model.type=modernbert", "bert.examples=pairs"], "bert.examples: a `modernbert`"),
        (["bert.model.rotary_base=5"], "bert.model.rotary_base: this is for"),
        (["bert.model={type: modernbert, heads: 16}"], "bert.model.heads: rotary"),
    ],
)
def test_settings_that_do_not_fit_together_are_refused(project, settings, message):
    assert message in project.refuse("run", "--set", *settings)


def test_the_sampled_loss_is_close_to_the_whole_one_on_average():
    random = np.random.default_rng(0)
    pieces, states = random.normal(0, 0.4, (2000, 8)), random.normal(0, 1, (4, 5, 8))
    bias, targets = -np.log(np.arange(1, 2001)), random.integers(0, 50, (4, 5))
    params = {"encoder": {"embeddings": {"pieces": pieces}}, "mlm": {"bias": bias}}
    params = jax.tree.map(jax.numpy.asarray, params)
    keys = jax.random.split(jax.random.key(0), 200)
    losses = jax.vmap(lambda key: sampled_loss(Compute(), params, states, targets, 256, key))(keys)
    whole = optax.softmax_cross_entropy_with_integer_labels(states @ pieces.T + bias, targets)
    np.testing.assert_allclose(losses.mean(axis=0), whole, atol=0.05)
