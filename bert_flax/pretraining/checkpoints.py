"""The model and tokenizer that go with pre-training's checkpoints."""

import contextlib
import hashlib

import jax

from bert_flax import files
from bert_flax.engine.checkpoints import saved_steps, step_folder
from bert_flax.engine.saving import read_tree
from bert_flax.errors import UserError
from bert_flax.files import Path
from bert_flax.model.blocks import Compute, Params
from bert_flax.model.config import ModelConfig
from bert_flax.model.pretraining import PreTraining
from bert_flax.vocab.tokenizer import Tokenizer

VERSION = 1


def describe(folder: Path, model: ModelConfig, tokenizer: Tokenizer) -> None:
    """Save the model's config and tokenizer. Refuse if the checkpoints have another tokenizer."""
    if saved_steps(folder):
        # A lost file is no error: the stage's record has already checked the config and tokens.
        with contextlib.suppress(FileNotFoundError, files.Damaged):
            files.read_json(folder / "model.json", version=VERSION)  # refuses a newer format
        stored = tokenizer
        with contextlib.suppress(FileNotFoundError, UserError):
            stored = Tokenizer.open(folder)
        if stored.checksum != tokenizer.checksum:
            raise UserError(
                f"The checkpoints in {folder} were trained with another vocabulary than the run "
                f"has now. Theirs is {folder / 'tokenizer.json'}."
            )
    tokenizer.save(folder)
    files.write_json(folder / "model.json", {"model": model.model_dump()}, version=VERSION)


def read_model(folder: Path, step: int) -> tuple[ModelConfig, Params, Tokenizer]:
    if step not in (kept := saved_steps(folder)):
        raise UserError(f"{folder} has no checkpoint of step {step}. Kept: {kept or 'none'}.")
    remedy = "`bert-flax run CONFIG bert` writes it again."
    try:
        config = ModelConfig(**files.read_json(folder / "model.json", version=VERSION)["model"])
    except (FileNotFoundError, files.Damaged):
        raise UserError(f"{folder / 'model.json'} is missing or damaged. {remedy}") from None
    try:
        tokenizer = Tokenizer.open(folder)
    except (FileNotFoundError, UserError):
        raise UserError(f"{folder / 'tokenizer.json'} is missing or damaged. {remedy}") from None
    shapes = jax.eval_shape(PreTraining(config, Compute(), tokenizer.size).fresh, jax.random.key(0))
    return config, read_tree(step_folder(folder, step) / "params", shapes), tokenizer


def model_checksum(folder: Path, step: int) -> str:
    """A checksum of the config, tokenizer and weights.

    Orbax names its files at random, so a checksum of the files would differ between equal models.
    """
    config, params, tokenizer = read_model(folder, step)
    checksum = hashlib.sha256(config.model_dump_json(exclude_defaults=True).encode())
    checksum.update(tokenizer.checksum.encode())
    for weight in jax.tree.leaves(params):
        checksum.update(weight.tobytes())
    return checksum.hexdigest()
