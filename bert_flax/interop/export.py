"""Writing a model as a folder that transformers loads with no custom code."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from flax.traverse_util import flatten_dict

from bert_flax import files
from bert_flax.files import Path
from bert_flax.interop import names
from bert_flax.interop.shape import their_settings
from bert_flax.model.blocks import Params
from bert_flax.model.config import ModelConfig
from bert_flax.vocab.tokenizer import Tokenizer


def export_model(
    config: ModelConfig,
    params: Params,
    tokenizer: Tokenizer,
    folder: Path,
    head: str | None = None,
    labels: Sequence[str] = (),
    family: names.Family | None = None,
    length: int | None = None,
    problem_type: str | None = None,
    more_settings: Mapping[str, Any] = {},
) -> None:
    """Write the weights, the tokenizer and their configs into `folder`.

    `head` ends the class name, as `MaskedLM` does `BertForMaskedLM`. `length` is where the
    tokenizer cuts a text, if that is before the last position. `more_settings` go into config.json.
    """
    family, special = family or names.FAMILIES[config.type], tokenizer.special
    if pretraining := {"mlm", "nsp"}.intersection(params):
        head = head or ("PreTraining" if "nsp" in pretraining else "MaskedLM")
    ours = {path: np.asarray(weight) for path, weight in flatten_dict(params, sep="/").items()}
    model: dict[str, Any] = {
        "architectures": [family.class_name + (f"For{head}" if head else "Model")],
        "model_type": family.model_type,
        "vocab_size": len(ours["encoder/embeddings/pieces"]),
        "pad_token_id": special.pad,
        **their_settings(config, family),
    }
    if config.type == "modernbert":  # their defaults lie outside a small vocabulary
        model |= {"bos_token_id": special.cls, "cls_token_id": special.cls}
        model |= {"eos_token_id": special.sep, "sep_token_id": special.sep}
    else:
        positions, segments = "encoder/embeddings/positions", "encoder/embeddings/segments"
        ours[positions] = np.pad(ours[positions], ((family.first_position(special.pad), 0), (0, 0)))
        model["max_position_embeddings"] = len(ours[positions])
        if family.segments:
            ours[segments] = ours[segments][: family.segments]
            model["type_vocab_size"] = family.segments
        else:  # fine-tuning has added the first segment's row at every position
            ours[positions] += ours.pop(segments)[0]
    if labels:
        model["id2label"] = dict(enumerate(labels))
        model["label2id"] = {label: index for index, label in enumerate(labels)}
    if problem_type:
        model["problem_type"] = problem_type
    model |= more_settings

    keys = names.weight_names(config, ours, family, "pooler" in params)
    if unknown := set(ours).difference(*keys.values()):
        raise ValueError(f"A {family.model_type} has no place for {', '.join(sorted(unknown))}.")
    _write_safetensors(folder / "model.safetensors", ours, keys)
    tokenizer.save(folder)
    reader = _tokenizer_settings(length or config.positions, tokenizer, family)
    if labels:  # a pre-trained export must keep its bytes, or the fits made from it go stale
        reader["split_special_tokens"] = True  # as in fine-tuning, `[SEP]` in a text is text
        # Without this, 4.57.6 takes a large vocabulary for Mistral's, and warns that it is broken.
        model["transformers_version"] = "4.57.0"
    for name, settings in (("config.json", model), ("tokenizer_config.json", reader)):
        files.write(folder / name, json.dumps(settings, indent=2) + "\n")


def _write_safetensors(path: Path, ours: dict[str, np.ndarray], keys: dict[str, list[str]]) -> None:
    """Write one weight at a time. The library would hold two more copies of the model in memory."""
    header: dict[str, Any] = {"__metadata__": {"format": "pt"}}
    end = 0
    for key, parts in sorted(keys.items()):
        rows, *rest = ours[parts[0]].shape[:: -1 if parts[0].endswith("kernel") else 1]
        start, end = end, end + 4 * sum(ours[part].size for part in parts)
        shape = [rows * len(parts), *rest]
        header[key] = {"dtype": "F32", "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    with files.writing(path) as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for key in sorted(keys):
            file.writelines(names.reorient(part, ours[part]).data for part in keys[key])


def _tokenizer_settings(length: int, tokenizer: Tokenizer, family: names.Family) -> dict[str, Any]:
    roles, segments = vars(tokenizer.special), ["token_type_ids"] if family.segments == 2 else []
    pieces = tokenizer.pieces(roles.values())
    return {
        # Under any other class name, a BERT's tokenizer is silently rebuilt as WordPiece.
        "tokenizer_class": "PreTrainedTokenizerFast",
        "model_max_length": length,
        "model_input_names": ["input_ids", *segments, "attention_mask"],
        **({"add_prefix_space": True} if tokenizer.adds_space else {}),
        "clean_up_tokenization_spaces": True,
        **{f"{role}_token": piece for role, piece in zip(roles, pieces, strict=True)},
    }
