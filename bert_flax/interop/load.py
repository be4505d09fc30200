"""Reading an encoder from a transformers folder or from the Hugging Face hub."""

import dataclasses
import pathlib
import pickle

import jax
import numpy as np
import safetensors
from flax.traverse_util import flatten_dict, unflatten_dict

from bert_flax.errors import UserError, first_line, working_on
from bert_flax.interop import names
from bert_flax.interop.hub import model_folder, weight_files
from bert_flax.interop.shape import Shape, read_shape
from bert_flax.interop.tokenizers import read_tokenizer
from bert_flax.model.bert import SEGMENTS
from bert_flax.model.blocks import Compute, Params
from bert_flax.model.pretraining import PreTraining
from bert_flax.vocab.tokenizer import Tokenizer

_SEGMENTS = "encoder/embeddings/segments"


@dataclasses.dataclass(frozen=True)
class Pretrained(Shape):
    params: Params  # of `PreTraining`, and a "classifier" too if the model is fine-tuned
    tokenizer: Tokenizer
    fresh: tuple[str, ...]  # the parts that the files lacked: some of pooler, mlm and nsp


def load_pretrained(name: str, *, draw: bool = True) -> Pretrained:
    """Load a folder or a hub model. Heads that it lacks get random weights.

    With `draw=False` they get none, and then JAX claims no accelerator.
    """
    with working_on(name), model_folder(name) as folder:
        shape, tokenizer = read_shape(name, folder), read_tokenizer(name, folder)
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
    found = _renamed(name, stored, shape, expected)
    if not shape.family.segments and _SEGMENTS in expected:
        found[_SEGMENTS] = np.zeros(expected[_SEGMENTS].shape, np.float32)
    if (absent := [path for path in expected if path not in found]) and draw:
        drawn = jax.jit(lambda seed: {p: w for p, w in initialise(seed).items() if p in absent})
        found |= jax.device_get(drawn(0))
    fresh = tuple(sorted({path.partition("/")[0] for path in absent}))
    params = unflatten_dict(found, sep="/")
    return Pretrained(**vars(shape), params=params, tokenizer=tokenizer, fresh=fresh)


def _renamed(name: str, stored: dict[str, np.ndarray], shape: Shape, expected: Params) -> Params:
    paths = [*expected, "classifier/kernel", "classifier/bias"]
    pooled, found = "classifier.out_proj.weight" in stored, {}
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
            found[path] = weight
    return found


def _read_weights(path: pathlib.Path) -> dict[str, np.ndarray]:
    if path.exists():
        path.open("rb").close()  # safetensors would report a lack of permission as "no such file"
    try:
        if path.suffix == ".safetensors":
            with safetensors.safe_open(path, framework="numpy") as file:
                return {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
        import torch

        loaded = torch.load(path, map_location="cpu", weights_only=True)  # runs none of its code
        return {key: tensor.float().numpy() for key, tensor in loaded.items()}
    except ImportError:
        raise UserError(f"{path} can only be read with PyTorch: `pip install torch`.") from None
    except (
        safetensors.SafetensorError,
        pickle.UnpicklingError,
        RuntimeError,
        OSError,
        EOFError,
    ) as error:
        raise UserError(f"{path} is damaged: {first_line(error)}") from None
