"""Orbax checkpoints: written in the background, read on any number of devices."""

import contextlib
import hashlib
import logging
import os
import re
from collections.abc import Iterator
from typing import Any, Self

import jax
import numpy as np
import orbax.checkpoint as ocp
from orbax.checkpoint import checkpoint_managers as policies

from bert_flax import files
from bert_flax.engine import hosts
from bert_flax.engine.mesh import place_whole
from bert_flax.errors import UserError
from bert_flax.files import Path
from bert_flax.model.blocks import Compute, Params
from bert_flax.model.config import ModelConfig
from bert_flax.model.pretraining import PreTraining
from bert_flax.pretraining.config import BertConfig
from bert_flax.pretraining.objective import State
from bert_flax.vocab.tokenizer import Tokenizer

log = logging.getLogger(__name__)

VERSION = 1


def saved_steps(folder: Path) -> list[int]:
    """The steps with a finished checkpoint, oldest first."""
    directory = folder / "checkpoints"
    if not directory.exists():
        return []
    return sorted(found.step for found in ocp.step.standard_name_format().find_all(directory))


def describe(folder: Path, model: ModelConfig, tokenizer: Tokenizer) -> None:
    """Keep beside the weights all that is needed to use them, and never mix two vocabularies."""
    if saved_steps(folder):
        # Either file may be lost: the stage's record has vouched for the config and the tokens.
        with contextlib.suppress(FileNotFoundError, files.Damaged):
            files.read_json(folder / "model.json", version=VERSION)  # refuses a newer format
        theirs = tokenizer
        with contextlib.suppress(FileNotFoundError, UserError):
            theirs = Tokenizer.open(folder)
        if theirs.checksum != tokenizer.checksum:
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
    return config, _read(folder / "checkpoints" / str(step) / "params", shapes), tokenizer


def model_checksum(folder: Path, step: int) -> str:
    """Of the model itself. Orbax names its files at random, so their checksums never repeat."""
    config, params, tokenizer = read_model(folder, step)
    checksum = hashlib.sha256(config.model_dump_json(exclude_defaults=True).encode())
    checksum.update(tokenizer.checksum.encode())
    for weight in jax.tree.leaves(params):
        checksum.update(weight.tobytes())
    return checksum.hexdigest()


def restore(folder: Path, abstract: State) -> tuple[int, State] | None:
    """The newest checkpoint that can be read, laid out as `abstract` is."""

    def read(step: int) -> State:
        path = folder / "checkpoints" / str(step)
        return State(*(_read(path / name, like) for name, like in abstract._asdict().items()))

    state = None

    def newest_whole() -> int | None:
        nonlocal state
        damaged: list[int] = []
        for step in reversed(saved_steps(folder)):
            try:
                state = read(step)
            except OSError as error:
                log.warning("%s", error)
                damaged.append(step)
                continue
            # Only now: had they all failed, the fault would more likely be the connection's.
            for bad in damaged:
                moved = files.set_aside(
                    folder / "checkpoints" / str(bad), folder / f"damaged/{bad}"
                )
                log.warning("Using step %d instead. The damaged one is now %s.", step, moved)
            return step
        if damaged:
            # In a bucket the fault may pass, so it must not look like the user's mistake.
            failure = OSError if files.is_remote(folder) else UserError
            raise failure(f"No checkpoint in {folder} can be read. Move it away to start anew.")
        return None

    if (step := hosts.on_lead(newest_whole)) is None:
        return None
    return step, place_whole(state or read(step), abstract)


def _read(path: Path, like: Any) -> Any:
    """Whole arrays in this host's memory, without waiting for any other host."""
    me = 0 if hosts.is_alone() else jax.process_index()
    alone = ocp.options.MultiprocessingOptions(primary_host=me, active_processes={me})
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone)
    as_numpy = jax.tree.map(lambda _: ocp.RestoreArgs(restore_type=np.ndarray), like)
    try:
        return handler.restore(path, args=ocp.args.PyTreeRestore(like, restore_args=as_numpy))
    except Exception as error:  # Orbax and TensorStore have no one type for this
        raise OSError(f"The checkpoint {path.parent} is damaged ({_gist(error)}).") from error
    finally:
        handler.close()


class Saver:
    """Saves in the background. A failure surfaces at the next step, or on leaving."""

    def __init__(self, folder: Path, config: BertConfig) -> None:
        self._directory = folder / "checkpoints"
        phase_ends = [phase.end for phase in config.schedule()]
        keep = [policies.LatestN(config.checkpoint.keep), policies.CustomSteps(phase_ends)]
        options = ocp.CheckpointManagerOptions(
            preservation_policy=policies.AnyPreservationPolicy(keep), cleanup_tmp_directories=True
        )
        with self._reporting():
            self._manager = ocp.CheckpointManager(self._directory, options=options)

    def save(self, step: int, state: State) -> None:
        items = {name: ocp.args.PyTreeSave(tree) for name, tree in state._asdict().items()}
        with self._reporting():
            self._manager.save(step, args=ocp.args.Composite(**items), force=True)

    def check(self) -> None:
        with self._reporting():
            self._manager.check_for_errors()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._reporting():
            self._manager.wait_until_finished()
            self._manager.close()

    @contextlib.contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            raise OSError(
                f"Saving a checkpoint in {os.fspath(self._directory)} failed ({_gist(error)}). "
                "Earlier ones are intact: mend the cause and run again to resume."
            ) from error


def _gist(error: BaseException) -> str:
    """The root cause, without TensorStore's bracketed details."""
    while error.__cause__:
        error = error.__cause__
    message = " ".join(
        re.split(r" \[(?:source loc|tensorstore_spec|os_error)", str(error))[0].split()
    )
    return (message if len(message) < 160 else f"...{message[-160:]}") or repr(error)
