"""What the commands do, from Python. JAX starts only when one of these is called."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tasks.study.config import Study
    from tasks.study.predicting import Predictor

File = str | os.PathLike[str]


def run(
    config: File, *stages: str, settings: Sequence[str] = (), force: bool = False
) -> list[dict[str, Any]]:
    """`bert-flax run`, with `settings` for `--set`. Returns the `runs` of results.json."""
    from tasks.study.run import run_study

    return (run_study(_study(config, settings), stages, force=force) or {}).get("runs", [])


def predictor(
    config: File, system: str, task: str, *, seed: int | None = None, settings: Sequence[str] = ()
) -> "Predictor":
    """A fitted system, to call on a text or on many. The default seed is the best on dev."""
    from tasks.study.predicting import open_predictor

    return open_predictor(_study(config, settings), system, task, seed)


def _study(config: File, settings: Sequence[str]) -> "Study":
    from bert_flax.errors import UserError
    from bert_flax.settings import resolve
    from tasks.study.loading import load_study

    try:
        path = resolve(config)
    except ValueError as error:
        raise UserError(f"config: {error}.") from None
    return load_study(path, [settings] if isinstance(settings, str) else settings)
