"""What the commands do, from Python. JAX starts only when one of these is called."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from bert_flax.errors import UserError

if TYPE_CHECKING:
    from bert_flax.files import Path
    from tasks.config import Study
    from tasks.inference.predictor import Predictor

File = str | os.PathLike[str]


def run(
    config: File, *stages: str, settings: Sequence[str] = (), force: bool = False
) -> list[dict[str, Any]]:
    """`bert-flax run`, with `settings` for `--set`. Returns the `runs` of results.json."""
    from tasks.pipeline.executors import run_with_executor

    return (run_with_executor(_study(config, settings), stages, force=force) or {}).get("runs", [])


def predictor(
    config: File,
    system: str | None = None,
    task: str | None = None,
    *,
    seed: int | None = None,
    settings: Sequence[str] = (),
) -> "Predictor":
    """A bundle, or a config's fitted system, to call on a text or on many.

    The default seed is the best on dev.
    """
    if system is not None and task is not None:
        from tasks.pipeline.predicting import open_predictor

        return open_predictor(_study(config, settings), system, task, seed)
    path = _path(config, "config")
    if system or task or path.suffix.lower() in (".yaml", ".yml"):
        raise UserError(f"A config needs a system and a task after it: {path} SYSTEM TASK.")
    if seed is not None or settings:
        raise UserError("A bundle holds one fit. A seed and settings go with a config.")
    from tasks.inference.bundle import open_bundle

    return open_bundle(path)


def bundle(
    config: File,
    system: str,
    task: str,
    output: File,
    *,
    int8: bool = False,
    seed: int | None = None,
    settings: Sequence[str] = (),
) -> None:
    """`bert-flax bundle`. `predictor(output)` opens what it writes."""
    from tasks.pipeline.bundling import write_bundle

    folder = _path(output, "output")
    write_bundle(_study(config, settings), system, task, folder, seed=seed, int8=int8)


def _study(config: File, settings: Sequence[str]) -> "Study":
    from tasks.pipeline.loading import load_study

    return load_study(
        _path(config, "config"), [settings] if isinstance(settings, str) else settings
    )


def _path(file: File, name: str) -> "Path":
    from bert_flax.settings import resolve

    try:
        return resolve(file)
    except ValueError as error:
        raise UserError(f"{name}: {error}.") from None
