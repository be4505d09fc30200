"""Loading an encoder from a transformers folder, and writing one that needs no custom code."""

import dataclasses
import json
import pathlib
import pickle
import re
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
import safetensors
from flax.traverse_util import flatten_dict, unflatten_dict

from bert_flax import files
from bert_flax.errors import UserError, first_line, working_on
from bert_flax.files import Path
from bert_flax.interop import names
from bert_flax.interop.hub import model_folder, weight_files
from bert_flax.interop.source import Shape, read_shape, read_tokenizer, their_settings
from bert_flax.model.bert import SEGMENTS
from bert_flax.model.blocks import Compute, Params
from bert_flax.model.config import ModelConfig
from bert_flax.model.pretraining import PreTraining
from bert_flax.vocab.tokenizer import Tokenizer

_POSITIONS = "encoder/embeddings/positions"
_SEGMENTS = "encoder/embeddings/segments"
_UNREADABLE = safetensors.SafetensorError, pickle.UnpicklingError, RuntimeError, OSError, EOFError
_MASK = re.compile(r"\[MASK\]|<mask>", re.I)


@dataclasses.dataclass(frozen=True)
class Pretrained(Shape):
    params: Params  # of `PreTraining`, and a "classifier" too if the model is fine-tuned
    tokenizer: Tokenizer
    fresh: tuple[str, ...]  # the parts that the files lacked: some of pooler, mlm and nsp
    is_shortened: bool = False  # so its last layer is a middle one

    def lowest(self, layers: int) -> "Pretrained":
        """The model without the layers above these."""
        upper = {f"layer_{n}" for n in range(layers, self.config.layers)}
        encoder = {name: part for name, part in self.params["encoder"].items() if name not in upper}
        config = self.config.model_copy(update={"layers": layers})
        params = self.params | {"encoder": encoder}
        return dataclasses.replace(self, config=config, params=params, is_shortened=bool(upper))


def load_pretrained(name: str, *, draw: bool = True) -> Pretrained:
    """Load a folder or a hub model. Heads that it lacks get random weights.

    With `draw=False` they get none, and then JAX claims no accelerator.
    """
    with working_on(name), model_folder(name) as folder:
        shape = read_shape(name, folder)
        tokenizer = read_tokenizer(name, folder)
        stored = {
            names.canonical(key, shape.family): weight
            for path in weight_files(folder)
            for key, weight in _read_weights(path).items()
        }
    if tokenizer.size > shape.vocab_size:
        raise UserError(
            f"{name}: the tokenizer has {tokenizer.size} pieces, the model {shape.vocab_size}."
        )

    def initialise(seed: int) -> Params:
        model = PreTraining(shape.config, Compute(), shape.vocab_size)
        return flatten_dict(model.fresh(jax.random.key(seed)), sep="/")

    expected = jax.eval_shape(initialise, 0)
    weights = _renamed(name, stored, shape, expected)
    if not shape.family.segments and _SEGMENTS in expected:
        weights[_SEGMENTS] = np.zeros(expected[_SEGMENTS].shape, np.float32)
    if (absent := [path for path in expected if path not in weights]) and draw:
        drawn = jax.jit(lambda seed: {p: w for p, w in initialise(seed).items() if p in absent})
        weights |= jax.device_get(drawn(0))
    fresh = tuple(sorted({path.partition("/")[0] for path in absent}))
    params = unflatten_dict(weights, sep="/")
    return Pretrained(**vars(shape), params=params, tokenizer=tokenizer, fresh=fresh)


def _renamed(name: str, stored: dict[str, np.ndarray], shape: Shape, expected: Params) -> Params:
    paths = [*expected, "classifier/kernel", "classifier/bias"]
    pooled = "classifier.out_proj.weight" in stored
    weights = {}
    for key, parts in names.weight_names(shape.config, paths, shape.family, pooled).items():
        if key not in stored:
            if parts[0].startswith("encoder/"):
                raise UserError(f"{name}: the weights have no {key}.")
            continue
        for path, part in zip(parts, np.array_split(stored.pop(key), len(parts)), strict=True):
            weight = names.reorient(path, part)
            if path.endswith("positions"):
                weight = weight[shape.first_position :]
            if path.endswith("segments"):  # some models have one kind of segment, or many
                weight = np.resize(weight, (SEGMENTS, weight.shape[1]))
            if weight.shape != expected.get(path, weight).shape:
                raise UserError(f"{name}: {key} does not have the shape that config.json gives.")
            weights[path] = weight
    return weights


def _read_weights(path: pathlib.Path) -> dict[str, np.ndarray]:
    if path.exists():
        path.open("rb").close()  # safetensors would report a lack of permission as "no such file"
    try:
        if path.suffix == ".safetensors":
            with safetensors.safe_open(path, framework="numpy") as file:
                keys = file.keys()
            return {key: _read_tensor(path, key) for key in keys}
        import torch

        loaded = torch.load(path, map_location="cpu", weights_only=True)  # runs none of its code
        return {key: tensor.float().numpy() for key, tensor in loaded.items()}
    except ImportError:
        raise UserError(f"{path} can only be read with PyTorch: `pip install torch`.") from None
    except _UNREADABLE as error:
        raise UserError(f"{path} is damaged: {first_line(error)}") from None


def _read_tensor(path: pathlib.Path, key: str) -> np.ndarray:
    """All that has been read of an open file stays in memory, which would hold the model twice."""
    with safetensors.safe_open(path, framework="numpy") as file:
        return file.get_tensor(key)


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
    family = family or names.FAMILIES[config.type]
    special = tokenizer.special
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
        unused_rows = family.first_position(special.pad)
        ours[_POSITIONS] = np.pad(ours[_POSITIONS], ((unused_rows, 0), (0, 0)))
        model["max_position_embeddings"] = len(ours[_POSITIONS])
        if family.segments:
            ours[_SEGMENTS] = ours[_SEGMENTS][: family.segments]
            model["type_vocab_size"] = family.segments
        else:  # fine-tuning has added the first segment's row at every position
            ours[_POSITIONS] += ours.pop(_SEGMENTS)[0]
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
    roles = vars(tokenizer.special)
    segments = ["token_type_ids"] if family.segments == 2 else []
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


def likeliest_pieces(name: str, text: str, top: int) -> list[list[tuple[str, float]]]:
    """What a pre-trained model would put in place of each [MASK]."""
    if top < 1:
        raise UserError("top: expected 1 or more.")
    if re.search("[\ud800-\udfff]", text):
        raise UserError("The text is not UTF-8.")
    if len(parts := _MASK.split(text)) < 2:
        raise UserError("The text has no [MASK] to fill.")
    source = load_pretrained(name)
    if "mlm" in source.fresh:
        raise UserError(f"{name} has no masked-language head, so it cannot fill a mask.")
    special, ids, masks = source.tokenizer.special, [source.tokenizer.special.cls], []
    for part_ids in source.tokenizer.encode([part.rstrip() for part in parts]):
        ids += [*part_ids, special.mask]
        masks.append(len(ids) - 1)
    ids[masks.pop()] = special.sep
    if len(ids) > source.config.positions:
        raise UserError(
            f"The text has {len(ids)} pieces, and {name} takes {source.config.positions}."
        )

    row = np.array([ids])
    model = PreTraining(source.config, Compute(), source.vocab_size)
    segments, groups = np.zeros_like(row), np.ones_like(row, bool)
    inputs = row, segments, groups, np.array([masks])
    logits, _ = jax.jit(model.apply)({"params": source.params}, *inputs)
    shares = np.asarray(jax.nn.softmax(logits[0]))[:, : source.tokenizer.size]
    return [
        list(zip(source.tokenizer.pieces(best.tolist()), probabilities[best].tolist(), strict=True))
        for probabilities, best in zip(shares, np.argsort(-shares)[:, :top], strict=True)
    ]
