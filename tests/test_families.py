"""Each family of public encoders against PyTorch: as it is read, fine-tuned and exported."""

import jax
import numpy as np
import pytest
import torch
import transformers

import bert_flax
from bert_flax.errors import HubUnreachable
from bert_flax.files import Path
from bert_flax.interop.hub import model_folder
from bert_flax.interop.source import read_tokenizer
from tasks.data.task import Task
from tasks.kinds import KINDS
from tasks.kinds.example import Example
from tasks.systems.encoder import BertSystem
from tasks.systems.objective import Group
from tasks.systems.system import Workspace
from tasks.systems.training import Trained

MODELS = [
    "google-bert/bert-base-multilingual-cased",
    "FacebookAI/roberta-base",
    "FacebookAI/xlm-roberta-base",
]
WORDS = ("Ane", "Goñi", "Iruñean", "bizi", "da", ".")
PAIRS = [("Non bizi da Ane?", "Iruñean, " * 20), ("Bai " * 20, "Ez " * 20), ("Bat", "Bi")]
BORROWS = {"modernbert": MODELS[0], "camembert": MODELS[2]}  # whose tokenizer each family gets


@pytest.fixture(scope="module", params=[*MODELS, *BORROWS])
def folder(request, tmp_path_factory):
    """The real config and tokenizer, on a small model with large random weights."""
    try:
        with model_folder(BORROWS.get(request.param, request.param), weights=False) as real:
            small = {"num_hidden_layers": 1, "hidden_size": 12, "intermediate_size": 8}
            config = transformers.AutoConfig.from_pretrained(real, **small, num_attention_heads=2)
            tokenizer = transformers.AutoTokenizer.from_pretrained(real)
    except HubUnreachable:
        pytest.skip("the Hugging Face hub cannot be reached")
    if request.param == "modernbert":
        small |= {"num_hidden_layers": 2, "local_attention": 6, "pad_token_id": 0}
        config = transformers.ModernBertConfig(len(tokenizer), **small, num_attention_heads=2)
        tokenizer.model_input_names = ["input_ids", "attention_mask"]
    elif request.param == "camembert":
        config = transformers.CamembertConfig(**config.to_diff_dict() | {"model_type": "camembert"})
    torch.manual_seed(0)
    model, folder = (
        transformers.AutoModelForMaskedLM.from_config(config),
        tmp_path_factory.mktemp("m"),
    )
    for weight in model.parameters():
        torch.nn.init.normal_(weight, std=0.7)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder, model.eval(), tokenizer


def test_fill_mask_is_pytorchs(folder):
    path, model, tokenizer = folder
    theirs = transformers.pipeline("fill-mask", model, tokenizer=tokenizer, device="cpu")
    expected = theirs(f"Ane {tokenizer.mask_token} bizi da.")
    (ours,) = bert_flax.fill_mask(path, "Ane [MASK] bizi da.")
    pieces = tokenizer.convert_ids_to_tokens([guess["token"] for guess in expected])
    assert [piece for piece, _ in ours] == pieces
    assert [share for _, share in ours] == pytest.approx([g["score"] for g in expected], rel=1e-3)


@pytest.mark.parametrize("kind", ["classification", "tagging"])
def test_a_head_exports_with_the_same_ids_and_logits(folder, tmp_path, kind):
    is_pair = kind == "classification"
    inputs = PAIRS if is_pair else [WORDS, WORDS[:2]]
    task = Task("toy", KINDS[kind], [Example(("a",), (label,)) for label in "xyz"], [], [])
    system = BertSystem(type="bert", model=str(folder[0]), length=24)
    training = system.training(task, Workspace(None))
    fitted = training.finish(Trained(training.initial(0), epoch=0, learning_rate=0, seed=0))
    fitted.params["classifier"]["kernel"] *= 50
    fitted.save(Path(tmp_path))

    auto = getattr(transformers, f"AutoModelFor{'Sequence' if is_pair else 'Token'}Classification")
    model, report = auto.from_pretrained(tmp_path, output_loading_info=True)
    assert not report["missing_keys"] and not report["unexpected_keys"]
    options = {
        "padding": "max_length",
        "max_length": 24,
        "truncation": True,
        "return_tensors": "pt",
    }
    reader = transformers.AutoTokenizer.from_pretrained(tmp_path)
    assert read_tokenizer("export", tmp_path).definition == reader.backend_tokenizer.to_str()
    theirs = reader(
        inputs if is_pair else list(map(list, inputs)), is_split_into_words=not is_pair, **options
    )
    group = Group(np.arange(len(inputs)), 1, 24 * len(inputs))  # all in one row
    windows = fitted.reading.windows(inputs)
    batch = fitted.collator.batch(windows, group, len(inputs))
    ids, _, texts, *_ = batch.inputs
    assert np.array_equal(ids[texts > 0], theirs["input_ids"][theirs["attention_mask"] > 0])
    ours = jax.jit(fitted.network.apply)({"params": fitted.params}, *batch.inputs)
    logits = model(**theirs).logits.detach().numpy().reshape(ours.shape)
    expected = np.concatenate([row[w.places] for row, w in zip(logits, windows, strict=True)])
    np.testing.assert_allclose(ours[batch.scored], expected, atol=1e-4)
    np.testing.assert_allclose(np.concatenate(fitted.run(windows)), expected, atol=1e-4)
    loaded = BertSystem(type="bert").load(Path(tmp_path), None)
    assert loaded.network == fitted.network and loaded.head.labels == ("x", "y", "z")
    assert np.array_equal(*(f.params["classifier"]["kernel"] for f in (loaded, fitted)))
