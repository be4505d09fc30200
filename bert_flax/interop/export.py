"""Writing a model as a folder that transformers loads with no custom code."""

import json
from collections.abc import Sequence

import numpy as np
import safetensors.numpy
from flax.traverse_util import flatten_dict

from bert_flax import files
from bert_flax.files import Path
from bert_flax.interop import names
from bert_flax.model.bert import SEGMENTS, Params
from bert_flax.model.config import ModelConfig
from bert_flax.vocab.tokenizer import Tokenizer

MODEL_FILES = ("config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json")


def export_model(
    config: ModelConfig,
    params: Params,
    tokenizer: Tokenizer,
    folder: Path,
    architecture: str = "BertForPreTraining",
    labels: Sequence[str] = (),
) -> None:
    keys = names.weight_names(config)
    weights = {
        keys[path]: names.reorient(path, np.asarray(weight))
        for path, weight in flatten_dict(params, sep="/").items()
    }
    model = {
        "architectures": [architecture],
        "vocab_size": len(params["encoder"]["embeddings"]["pieces"]),
        **_model_settings(config, tokenizer),
    }
    if labels:
        model["id2label"] = dict(enumerate(labels))
        model["label2id"] = {label: index for index, label in enumerate(labels)}
    files.write(folder / "model.safetensors", safetensors.numpy.save(weights, {"format": "pt"}))
    tokenizer.save(folder)
    for name, settings in (
        ("config.json", model),
        ("tokenizer_config.json", _tokenizer_settings(config, tokenizer)),
    ):
        files.write(folder / name, json.dumps(settings, indent=2) + "\n")


def _model_settings(config: ModelConfig, tokenizer: Tokenizer) -> dict[str, object]:
    ours = config.model_dump()
    ours |= {"feed_forward": config.inner, "attention_dropout": config.attention_rate}
    return {
        "model_type": "bert",
        "type_vocab_size": SEGMENTS,
        "pad_token_id": tokenizer.special.pad,
        **{theirs: ours[key] for key, theirs in names.SETTINGS.items()},
    }


def _tokenizer_settings(config: ModelConfig, tokenizer: Tokenizer) -> dict[str, object]:
    roles = vars(tokenizer.special)
    pieces = tokenizer.pieces(roles.values())
    return {
        # Under any other class name, a BERT's tokenizer is silently rebuilt as WordPiece.
        "tokenizer_class": "PreTrainedTokenizerFast",
        "model_max_length": config.positions,
        "model_input_names": ["input_ids", "token_type_ids", "attention_mask"],
        "clean_up_tokenization_spaces": True,
        **{f"{role}_token": piece for role, piece in zip(roles, pieces, strict=True)},
    }
