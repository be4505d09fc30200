"""DistilBERT, ELECTRA and odd tokenizer layouts against transformers, with no download."""

import io
import json

import jax
import numpy as np
import pytest
import sentencepiece
import torch
import transformers
from toy import SAMPLE

import bert_flax
from bert_flax.files import Path
from bert_flax.interop.hub import model_files
from bert_flax.interop.source import read_shape, with_shape_of
from bert_flax.interop.weights import load_pretrained
from bert_flax.pretraining.config import BertConfig
from tasks.data.task import Task
from tasks.kinds import KINDS
from tasks.kinds.example import Example
from tasks.systems.encoder import BertSystem
from tasks.systems.objective import Group
from tasks.systems.system import Workspace

PIECES = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "ane", "bizi", "da", "etxe", "##an", "."]
SMALL = {"hidden_size": 12, "num_hidden_layers": 1, "num_attention_heads": 2}
CONFIGS = {
    "distilbert": transformers.DistilBertConfig(
        vocab_size=len(PIECES), dim=12, n_layers=2, n_heads=2, hidden_dim=8
    ),
    "electra": transformers.ElectraConfig(vocab_size=len(PIECES), embedding_size=12, **SMALL),
    "narrow": transformers.ElectraConfig(vocab_size=len(PIECES), embedding_size=6, **SMALL),
}


def save(config, folder, auto=transformers.AutoModelForMaskedLM):
    torch.manual_seed(0)
    model = auto.from_config(config).eval()
    for weight in model.parameters():
        torch.nn.init.normal_(weight, std=0.5)
    model.save_pretrained(folder)
    if config.vocab_size == len(PIECES):
        (folder / "vocab.txt").write_text("\n".join(PIECES))
    return model


def assert_fills_as(model, folder):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    ids = tokenizer(f"ane {tokenizer.mask_token} bizi da.", return_tensors="pt")["input_ids"]
    expected = model(ids).logits[ids == tokenizer.mask_token_id][0].softmax(0).topk(5)
    pieces, shares = zip(*bert_flax.fill_mask(folder, "ane [MASK] bizi da.")[0], strict=True)
    assert list(pieces) == tokenizer.convert_ids_to_tokens(expected.indices)
    assert shares == pytest.approx(expected.values.tolist(), rel=1e-3)


@pytest.mark.parametrize("name", CONFIGS)
def test_masks_are_filled_as_in_pytorch(name, tmp_path):
    assert_fills_as(save(CONFIGS[name], tmp_path), tmp_path)


@pytest.mark.parametrize(
    ("name", "auto", "kind"),
    [
        ("distilbert", "AutoModelForMaskedLM", "classification"),
        ("distilbert", "AutoModel", "tagging"),
        ("narrow", "AutoModelForPreTraining", "classification"),
        ("narrow", "AutoModel", "tagging"),
    ],
)
def test_a_fine_tuned_head_gives_the_same_logits_in_pytorch(name, auto, kind, tmp_path):
    save(CONFIGS[name], tmp_path, getattr(transformers, auto))
    is_pair, output = kind == "classification", tmp_path / "fitted"
    inputs = [("ane bizi", "etxean da ."), ("da", "ane")]
    labels = [("x",), ("y",)] if is_pair else [("x", "y"), ("y", "x")]
    task = Task("toy", KINDS[kind], list(map(Example, inputs, labels)), [], [])
    system = BertSystem(type="bert", model=str(tmp_path), length=16, learning_rate=0.05)
    fitted = system.fit(task, 0, Workspace(None))
    fitted.save(Path(output))

    auto = getattr(transformers, f"AutoModelFor{'Sequence' if is_pair else 'Token'}Classification")
    model, report = auto.from_pretrained(output, output_loading_info=True)
    assert not report["missing_keys"] and not report["unexpected_keys"]
    assert model.config.model_type == CONFIGS[name].model_type
    theirs = transformers.AutoTokenizer.from_pretrained(output)(
        inputs if is_pair else list(map(list, inputs)),
        is_split_into_words=not is_pair,
        padding="max_length",
        return_tensors="pt",
    )
    windows = fitted.reading.windows(inputs)
    logits = model(**theirs).logits.detach().numpy().reshape(2, 1 if is_pair else 16, -1)
    expected = np.concatenate([row[w.places] for row, w in zip(logits, windows, strict=True)])
    batch = fitted.collator.batch(windows, Group(np.arange(2), 1, 32), per_row=2)
    for one in (fitted, system.load(Path(output), None)):
        ours = jax.jit(one.network.apply)({"params": one.params}, *batch.inputs)
        np.testing.assert_allclose(ours[batch.scored], expected, atol=1e-4)


def test_a_warm_start_takes_the_shapes_that_a_bert_can_have(tmp_path):
    for name, config in CONFIGS.items():
        config.save_pretrained(tmp_path / name)
    for name in ("distilbert", "electra"):
        assert with_shape_of(str(tmp_path / name), BertConfig()).model.hidden == 12
    with pytest.raises(bert_flax.UserError, match="6 wide and its layers 12"):
        with_shape_of(str(tmp_path / "narrow"), BertConfig())


def write_sentencepiece(folder):
    model = io.BytesIO()
    lines = iter((SAMPLE / "corpus/encyclopedia.txt").read_text().splitlines())
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=lines, model_writer=model, vocab_size=200, minloglevel=2
    )
    (folder / "sentencepiece.bpe.model").write_bytes(model.getvalue())


def test_a_sentencepiece_file_is_enough_for_a_tokenizer(tmp_path):
    write_sentencepiece(tmp_path)
    assert_fills_as(
        save(transformers.XLMRobertaConfig(vocab_size=202, **SMALL), tmp_path), tmp_path
    )
    assert "sentencepiece.bpe.model" in [path.name for path in model_files(str(tmp_path))]


def test_spare_special_pieces_may_lie_beyond_the_embeddings(tmp_path):
    write_sentencepiece(tmp_path)
    transformers.CamembertConfig().save_pretrained(tmp_path)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path)
    rows = tokenizer.mask_token_id + 1
    tokenizer.add_tokens(["<spare>NOTUSED"], special_tokens=True)
    assert max(tokenizer.get_vocab().values()) >= rows
    tokenizer.save_pretrained(tmp_path)
    assert_fills_as(
        save(transformers.CamembertConfig(vocab_size=rows, **SMALL), tmp_path), tmp_path
    )
    assert max(load_pretrained(str(tmp_path)).tokenizer.encode(["<spare>NOTUSED"])[0]) < rows

    tokenizer.add_tokens(["hitzberria", "bestebat"])
    tokenizer.save_pretrained(tmp_path)
    with pytest.raises(bert_flax.UserError, match=f"pieces, the model {rows}"):
        load_pretrained(str(tmp_path))


@pytest.mark.parametrize(
    "scaling",
    [
        {"rope_scaling": {"type": "linear", "factor": 2}},
        {"rope_scaling": {"rope_type": "yarn", "factor": 2}},
        {"rope_parameters": {"rope_type": "dynamic", "factor": 2}},
        {"rope_parameters": {"full_attention": {"rope_type": "yarn", "rope_theta": 1e4}}},
    ],
)
def test_scaled_rotary_positions_are_refused(scaling, tmp_path):
    plain = {"model_type": "modernbert", "rope_scaling": None}
    (tmp_path / "config.json").write_text(json.dumps(plain))
    assert read_shape("m", tmp_path).config.is_rotary
    (tmp_path / "config.json").write_text(json.dumps(plain | scaling))
    with pytest.raises(bert_flax.UserError, match=f"m has {next(iter(scaling))} of type"):
        read_shape("m", tmp_path)
