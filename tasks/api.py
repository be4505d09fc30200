"""What the commands do, from Python. JAX starts only when one of these is called."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from bert_flax.errors import UserError

if TYPE_CHECKING:
    from bert_flax.files import Path
    from tasks.config import Study
    from tasks.inference.predictor import BasePredictor

File = str | os.PathLike[str]


def run(
    config: File, *stages: str, settings: Sequence[str] = (), force: bool = False
) -> list[dict[str, Any]]:
    """Build what a config describes, as `bert-flax run` does. Returns the `runs` of results.json.

    Args:
        config: a YAML file.
        stages: the stages to build, such as "corpus". The default is all.
        settings: changes to the config, each as KEY=VALUE, like those of `--set`.
        force: whether to move stale output to old/ and build it again.
    """
    results = build(load_config(config, settings), stages, force=force)
    return (results or {}).get("runs", [])


def predictor(
    config: File,
    system: str | None = None,
    task: str | None = None,
    *,
    seed: int | None = None,
    settings: Sequence[str] = (),
) -> "BasePredictor":
    """Open a bundle, or a config's fitted system, to call on a text or on many.

    Args:
        config: a bundle's folder, or a YAML file.
        system, task: their names in the config. A bundle may be given one of its tasks.
        seed: which fit to open. The default is the best on dev.
        settings: as for `run`.
    """
    if system is not None and task is not None:
        from tasks.pipeline.predicting import open_predictor

        return open_predictor(load_config(config, settings), system, task, seed)
    path = full_path(config)
    if system or path.suffix.lower() in (".yaml", ".yml"):
        raise UserError(f"A config needs a system and a task after it: {path} SYSTEM TASK.")
    if seed is not None or settings:
        raise UserError("A bundle holds one fit. A seed and settings go with a config.")
    from tasks.inference.bundle import open_bundle

    return open_bundle(path, task)


def bundle(
    config: File,
    system: str | None = None,
    task: str | None = None,
    output: File | None = None,
    *,
    int8: bool = False,
    seed: int | None = None,
    settings: Sequence[str] = (),
) -> None:
    """Write a fitted system as a folder that `predictor(output)` opens without the run.

    Args:
        config, system, task, seed, settings: the fit, as for `predictor`. Without a system and a
            task, the bundle has each task's recommended system.
        output: a new or empty folder.
        int8: whether to quantise the model, and score it again.
    """
    from tasks.pipeline.bundling import write_best, write_bundle

    if output is None:
        raise UserError("Give the bundle's folder as `output`.")
    folder = full_path(output)
    if system and task:
        write_bundle(load_config(config, settings), system, task, folder, seed=seed, int8=int8)
    elif system or task or seed is not None:
        raise UserError(
            "Name a system and a task. With neither, and no seed, each task gets its best."
        )
    else:
        write_best(load_config(config, settings), folder, int8=int8)


def build(
    study: "Study", stages: Sequence[str], *, until: int | None = None, force: bool = False
) -> dict[str, Any] | None:
    """Run the pipeline, with the planner's estimates of the disk and the memory that it needs."""
    from tasks.pipeline.run import run_study
    from tasks.planning.plan import check_disk, memory_needs

    return run_study(
        study, stages, until=until, force=force, check_disk=check_disk, memory_needs=memory_needs
    )


def load_config(config: File, settings: Sequence[str] = (), *, reads_run: bool = True) -> "Study":
    from tasks.pipeline.loading import load_study

    overrides = [settings] if isinstance(settings, str) else settings
    return load_study(full_path(config), overrides, reads_run=reads_run)


def full_path(file: File, *, is_raw_text: bool = False) -> "Path":
    from bert_flax.settings import resolve, text_path

    try:
        return text_path(file) if is_raw_text else resolve(file)
    except ValueError as error:
        raise UserError(f"`{file}`: {error}.") from None
