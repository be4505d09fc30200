"""Whether the libraries of the `serve` extra are installed, found out without importing them."""

import importlib.util

from bert_flax.errors import UserError, install_command


def require(*libraries: str) -> None:
    if missing := [name for name in libraries if not importlib.util.find_spec(name)]:
        raise UserError(
            f"This needs {' and '.join(missing)}, from the `serve` extra. In the bert-flax "
            f"folder, run: {install_command('serve')}. For a bundle alone, this is enough: "
            "pip install -r BUNDLE/requirements.txt"
        )
