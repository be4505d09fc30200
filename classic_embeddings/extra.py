"""Whether the optional libraries are installed, found out without importing them."""

import importlib.util

from bert_flax.errors import UserError, install_command

INSTALL = install_command("classic")
_LIBRARIES = ("fasttext", "numba", "flair", "torch")


def absent(*libraries: str) -> list[str]:
    return [name for name in libraries or _LIBRARIES if not importlib.util.find_spec(name)]


def require(*libraries: str) -> None:
    if missing := absent(*libraries):
        raise UserError(
            f"This needs {' and '.join(missing)}, from the `classic` extra. In the bert-flax "
            f"folder, run: {INSTALL}"
        )
