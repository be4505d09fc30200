"""Saving Orbax checkpoints in the background, and restoring them on any number of devices."""

import contextlib
import logging
import re
import time
from collections.abc import Iterator, Sequence
from typing import Any, Self

import jax
import numpy as np
import orbax.checkpoint as ocp
from orbax.checkpoint import checkpoint_managers as policies

from bert_flax import files
from bert_flax.engine import hosts
from bert_flax.engine.checkpoints import checkpoints_folder, saved_steps, step_folder
from bert_flax.engine.mesh import place_whole
from bert_flax.engine.step import State
from bert_flax.errors import UserError
from bert_flax.files import Path

log = logging.getLogger(__name__)

# How often, and for how long, to try a bucket that does not answer.
SECONDS_BETWEEN_TRIES, _MOST_SECONDS_TO_WAIT = 30, 1800


def restore(folder: Path, abstract: State) -> tuple[int, State] | None:
    """The newest checkpoint that can be read, laid out as `abstract` is."""

    def read(step: int) -> State:
        path = step_folder(folder, step)
        return State(*(read_tree(path / name, like) for name, like in abstract._asdict().items()))

    state = None

    def newest_readable() -> int | None:
        nonlocal state
        damaged: list[int] = []
        for step in reversed(saved_steps(folder)):
            try:
                state = read(step)
            except OSError as error:
                log.warning("%s", error)
                damaged.append(step)
                continue
            # Move them only once another has been read. If all fail, the connection may be down.
            for bad in damaged:
                moved = files.free_name(folder / f"damaged/{bad}")
                files.move(step_folder(folder, bad), moved)
                log.warning("Using step %d instead. The damaged one is now %s.", step, moved)
            return step
        if damaged:
            # In a bucket the fault may pass, so it must not look like the user's mistake.
            failure = OSError if files.is_remote(folder) else UserError
            raise failure(f"No checkpoint in {folder} can be read. Move it away to start anew.")
        return None

    if (step := hosts.on_lead(newest_readable)) is None:
        return None
    return step, place_whole(state or read(step), abstract)


def read_tree(path: Path, like: Any) -> Any:
    """Read a tree of whole arrays into this host's memory, without waiting for other hosts."""
    me = 0 if hosts.is_alone() else jax.process_index()
    alone = ocp.options.MultiprocessingOptions(primary_host=me, active_processes={me})
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone)
    as_numpy = jax.tree.map(lambda _: ocp.RestoreArgs(restore_type=np.ndarray), like)
    try:
        return handler.restore(path, args=ocp.args.PyTreeRestore(like, restore_args=as_numpy))
    except Exception as error:  # Orbax and TensorStore have no one type for this
        raise OSError(f"The checkpoint {path.parent} is damaged ({_root_cause(error)}).") from error
    finally:
        handler.close()


class Saver:
    """Saves in the background. A failure surfaces at the next step, or on leaving."""

    def __init__(
        self, folder: Path, newest: int, milestones: Sequence[int], min_minutes: float = 0
    ) -> None:
        """Keep the last `newest` checkpoints, and those of the steps in `milestones`."""
        self._directory = checkpoints_folder(folder)
        self._interval = 60 * min_minutes
        keep = [policies.LatestN(newest), policies.CustomSteps(milestones)]
        self._options = ocp.CheckpointManagerOptions(
            preservation_policy=policies.AnyPreservationPolicy(keep), cleanup_tmp_directories=True
        )
        self._asked_at = time.monotonic()
        self._has_failed = False
        with self._explaining_failure():
            self._manager = ocp.CheckpointManager(self._directory, options=self._options)

    def is_ready(self) -> bool:
        """Whether an optional checkpoint can be saved now. All hosts get the same answer."""

        def is_ready() -> bool:
            if time.monotonic() - self._asked_at < self._interval:
                return False
            self._asked_at = time.monotonic()
            if not files.is_reachable(self._directory):
                log.warning("%s does not answer. Training goes on, unsaved.", self._directory)
                return False
            return not (self._interval and self._manager.is_saving_in_progress())

        return hosts.on_lead(is_ready)

    def wait_until_reachable(self) -> None:
        """Wait for the bucket to answer, before a checkpoint that must not be skipped."""

        def wait() -> None:
            deadline = time.monotonic() + _MOST_SECONDS_TO_WAIT
            while not files.is_reachable(self._directory) and time.monotonic() < deadline:
                log.warning("Waiting for %s to answer.", self._directory)
                time.sleep(SECONDS_BETWEEN_TRIES)

        hosts.on_lead(wait)

    def save(self, step: int, state: State) -> None:
        items = {name: ocp.args.PyTreeSave(tree) for name, tree in state._asdict().items()}
        with self._tolerating_outage():
            self._manager.wait_until_finished()
        with self._tolerating_outage():
            if self._has_failed:  # a manager that has failed once keeps failing
                self._manager = ocp.CheckpointManager(self._directory, options=self._options)
                self._has_failed = False
            self._manager.save(step, args=ocp.args.Composite(**items), force=True)

    def check(self) -> None:
        if not self._has_failed:
            with self._tolerating_outage():
                self._manager.check_for_errors()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._explaining_failure():
            if self._has_failed:
                raise OSError("the bucket could not be reached")
            self._manager.wait_until_finished()
            self._manager.close()

    @contextlib.contextmanager
    def _tolerating_outage(self) -> Iterator[None]:
        """Warn and go on if a save to a bucket fails, since the bucket may come back.

        With several hosts the failure is raised, because they could not agree on what was saved.
        """
        try:
            with self._explaining_failure():
                yield
        except OSError as error:
            if not (files.is_remote(self._directory) and hosts.is_alone()):
                raise
            if not self._has_failed:
                log.warning("A checkpoint was not saved (%s). Going on.", _root_cause(error))
            self._has_failed = True

    @contextlib.contextmanager
    def _explaining_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            raise OSError(
                f"Saving a checkpoint in {self._directory} failed ({_root_cause(error)}). "
                "Earlier ones are intact: mend the cause and run again to resume."
            ) from error


def _root_cause(error: BaseException) -> str:
    """The message of the error's first cause, without TensorStore's bracketed details."""
    while error.__cause__:
        error = error.__cause__
    message = " ".join(
        re.split(r" \[(?:source loc|tensorstore_spec|os_error)", str(error))[0].split()
    )
    return (message if len(message) < 160 else f"...{message[-160:]}") or repr(error)
