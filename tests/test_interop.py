import json
import shutil
import unicodedata

import jax
import numpy as np
import pytest
import safetensors.torch
import torch
import transformers
from flax.traverse_util import flatten_dict

from bert_flax.engine.step import cross_entropy
from bert_flax.errors import UserError
from bert_flax.files import Path
from bert_flax.interop import names
from bert_flax.interop.weights import export_model, load_pretrained
from bert_flax.model.blocks import Compute
from bert_flax.model.config import ModelConfig
from bert_flax.model.pretraining import PreTraining
from tasks.systems.encoder import BertSystem

MBERT = "google-bert/bert-base-multilingual-cased"
TEXTS = ["Ane Bilbon bizi da.", "Kaixo"], ["Gero etxera joan zen, oinez.", "Bai"]
POSITIONS = np.array([[1, 4, 9], [1, 2, 3]])


def compare_with_pytorch(config, params, folder, *, gradients):
    """On a padded batch of pairs, with PyTorch's own loss."""
    model, report = transformers.BertForPreTraining.from_pretrained(
        folder, output_loading_info=True
    )
    assert not report["missing_keys"] and not report["unexpected_keys"]
    inputs = transformers.AutoTokenizer.from_pretrained(folder)(
        *TEXTS, padding=True, return_tensors="pt"
    )
    ids, segments, present = (
        inputs[k].numpy() for k in ("input_ids", "token_type_ids", "attention_mask")
    )
    assert segments.any() and not present.all()
    targets, is_random = np.take_along_axis(ids, POSITIONS, 1)[::-1], np.array([1, 0])
    labels = np.full_like(ids, -100)
    np.put_along_axis(labels, POSITIONS, targets, 1)
    theirs = model(
        **inputs, labels=torch.tensor(labels), next_sentence_label=torch.tensor(is_random)
    )

    def loss(params):
        ours = PreTraining(config, Compute(), model.config.vocab_size)
        mlm, nsp = ours.apply({"params": params}, ids, segments, present > 0, POSITIONS)
        return cross_entropy(mlm, targets).mean() + cross_entropy(nsp, is_random).mean(), (mlm, nsp)

    first, (mlm, nsp) = jax.jit(jax.grad(loss, has_aux=True) if gradients else loss)(params)
    expected = np.take_along_axis(
        theirs.prediction_logits.detach().numpy(), POSITIONS[..., None], 1
    )
    np.testing.assert_allclose(mlm, expected, atol=1e-4, rtol=0)
    np.testing.assert_allclose(nsp, theirs.seq_relationship_logits.detach(), atol=1e-4, rtol=0)
    if gradients:
        theirs.loss.backward()
        weights, ours = dict(model.named_parameters()), flatten_dict(first, sep="/")
        for key, (path,) in names.weight_names(config, ours, names.BERT).items():
            gradient = names.reorient(path, np.asarray(ours[path]))
            np.testing.assert_allclose(gradient, weights.pop(key).grad, atol=1e-4, rtol=0)
        assert not weights


@pytest.mark.parametrize("activation", ["gelu_new", "gelu"])
def test_logits_and_gradients_match_pytorch(tmp_path, tokenizer, activation):
    config = ModelConfig(layers=2, hidden=32, heads=4, positions=64, activation=activation)
    shapes = jax.eval_shape(PreTraining(config, Compute(), tokenizer.size).fresh, jax.random.key(0))
    rng = np.random.default_rng(0)
    params = jax.tree.map(lambda x: rng.normal(0, 0.5, x.shape).astype(np.float32), shapes)
    export_model(config, params, tokenizer, Path(tmp_path))
    compare_with_pytorch(config, params, tmp_path, gradients=True)

    loaded = load_pretrained(str(tmp_path))
    jax.tree.map(np.testing.assert_array_equal, loaded.params, params)
    assert loaded.fresh == () and loaded.config.activation == activation


def test_imported_mbert_matches_pytorch():
    try:
        loaded = load_pretrained(MBERT)
    except UserError as error:
        if "hub did not give it" not in str(error):
            raise
        pytest.skip(str(error))
    assert loaded.fresh == ()
    assert loaded.tokenizer.pieces(loaded.tokenizer.encode(["Medikuarenera"])[0])[1].startswith(
        "##"
    )
    compare_with_pytorch(loaded.config, loaded.params, MBERT, gradients=False)


def test_the_exported_tokenizer_gives_the_same_ids(trained, tokenizer):
    theirs = transformers.AutoTokenizer.from_pretrained(trained.output / "export")
    texts = ["=====", "bi  hutsune\t", unicodedata.normalize("NFD", "Iruñea"), "irunea", "😀 (bai)"]
    encoded = tokenizer.encode(texts)
    assert theirs(texts)["input_ids"] == [[2, *ids, 3] for ids in encoded]
    assert encoded[2] != encoded[3]
    pair = theirs(texts[1], texts[2])
    assert pair["input_ids"] == [2, *encoded[1], 3, *encoded[2], 3]
    assert pair["token_type_ids"] == [0] * (len(encoded[1]) + 2) + [1] * (len(encoded[2]) + 1)
    words = ["Ane", ",", "Eguzki-ko", "10 000"]
    split = theirs(words, is_split_into_words=True, add_special_tokens=False)["input_ids"]
    assert split == [piece for word in tokenizer.encode_words(words) for piece in word]


def test_the_export_works_in_stock_transformers(trained, tokenizer):
    folder = str(trained.output / "export")
    for auto in (transformers.AutoModel, transformers.AutoModelForMaskedLM):
        assert not auto.from_pretrained(folder, output_loading_info=True)[1]["missing_keys"]
    fill = transformers.pipeline("fill-mask", model=folder)
    before, after = tokenizer.encode(["Ane etxera", "zen."])
    assert fill.tokenizer("Ane etxera [MASK] zen.")["input_ids"] == [2, *before, 4, *after, 3]
    guesses = fill("Ane etxera [MASK] zen.")
    assert len(guesses) == 5 and guesses[0]["sequence"].startswith("Ane etxera")


@pytest.fixture
def wordpiece(tmp_path):
    """A headless, uncased BERT as PyTorch saves one, with nothing but vocab.txt for a tokenizer."""
    (tmp_path / "vocab.txt").write_text("a\n[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\netxe\n##a\n")
    model = transformers.BertModel(
        transformers.BertConfig(8, 16, 1, 2, 32, type_vocab_size=1), add_pooling_layer=False
    )
    model.save_pretrained(tmp_path)
    return tmp_path


@pytest.mark.parametrize("form", ["safetensors", "bfloat16", "shards", "bin"])
def test_import_takes_other_forms_and_names_what_is_new(wordpiece, form, caplog):
    stored = wordpiece / "model.safetensors"
    weights = {key: w.bfloat16().float() for key, w in safetensors.torch.load_file(stored).items()}
    stored.unlink()
    if form == "bin":
        torch.save(weights, wordpiece / "pytorch_model.bin")
    elif form == "shards":
        shards = {key: f"part-{number % 2}.safetensors" for number, key in enumerate(weights)}
        (wordpiece / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
        for name in set(shards.values()):
            part = {key: weights[key] for key in weights if shards[key] == name}
            safetensors.torch.save_file(part, wordpiece / name)
    else:
        dtype = torch.bfloat16 if form == "bfloat16" else torch.float32
        safetensors.torch.save_file({key: w.to(dtype) for key, w in weights.items()}, stored)

    caplog.set_level("INFO", "tasks")
    BertSystem(type="bert", model=str(wordpiece)).check()
    assert "has no mlm or nsp or pooler: newly initialised" in caplog.text
    loaded = load_pretrained(str(wordpiece))
    kernel = loaded.params["encoder"]["layer_0"]["expand"]["kernel"]
    np.testing.assert_array_equal(kernel, weights["encoder.layer.0.intermediate.dense.weight"].T)
    assert loaded.tokenizer.encode(["Etxea"]) == [[6, 7]] and loaded.tokenizer.special.pad == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model_type": "gpt2"}, "model_type `gpt2`"),
        ({"position_embedding_type": "relative_key"}, "only `absolute`"),
        ({"hidden_act": "swish"}, "hidden_act"),
        ({"num_hidden_layers": 2}, "have no bert.encoder.layer.1"),
        ({"intermediate_size": 8}, "shape"),
        ({"vocab_size": 6}, "pieces, the model 6"),
    ],
)
def test_models_that_would_run_wrongly_are_refused(wordpiece, change, message):
    path = wordpiece / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(UserError, match=message):
        load_pretrained(str(wordpiece))


def test_cut_weights_are_refused(trained, tmp_path):
    shutil.copytree(trained.output / "export", tmp_path, dirs_exist_ok=True)
    (tmp_path / "model.safetensors").write_bytes(trained.weights()[:-100])
    with pytest.raises(UserError, match="damaged"):
        load_pretrained(str(tmp_path))
