"""bundle.json: the format's version, and the size and checksum of each file that predicts."""

import hashlib
import importlib.util
from typing import Any

from bert_flax import files
from bert_flax.errors import UserError, install_command
from bert_flax.files import Damaged, Path

VERSION = 2  # from version 2 on, features are hashed
FILE = "bundle.json"

_REMEDY = "Copy the whole bundle again."


def write_manifest(folder: Path, about: dict[str, Any]) -> None:
    """List the files that are in the folder now. Write those that users may edit afterwards."""
    listed = {path.name: _summary(path) for path in files.files_under(folder)}
    files.write_json(folder / FILE, about | {"files": listed}, version=VERSION)


def check_manifest(folder: Path) -> None:
    """Refuse what is not a bundle, a newer format, and a file that is not as it was written."""
    if not (folder / FILE).is_file():
        raise UserError(_not_a_bundle(folder))
    about = files.read_json(folder / FILE, version=VERSION)
    try:
        listed = about["files"].items()
        expected = {name: (int(one["bytes"]), one["sha256"]) for name, one in listed}
    except (AttributeError, KeyError, TypeError, ValueError):
        expected = {}
    if not expected or any(name != Path(name).name for name in expected):
        raise Damaged(f"{folder / FILE} is damaged. {_REMEDY}")
    for name, (size, checksum) in expected.items():
        if not (path := folder / name).is_file():
            raise Damaged(f"{path} is missing. {_REMEDY}")
        found = _summary(path)
        if found["bytes"] < size:
            raise Damaged(f"{path} is cut short: {found['bytes']:,} of {size:,} bytes. {_REMEDY}")
        if found["sha256"] != checksum:
            raise Damaged(f"{path} is damaged, or has been edited. {_REMEDY}")


def _summary(path: Path) -> dict[str, Any]:
    if path.suffix != ".json":
        return {"bytes": files.size(path), "sha256": files.checksum(path)}
    content = path.read_bytes().replace(b"\r\n", b"\n")  # git on Windows changes the line ends
    return {"bytes": len(content), "sha256": hashlib.sha256(content).hexdigest()}


def _not_a_bundle(folder: Path) -> str:
    if not folder.exists():
        return f"{folder} does not exist."
    if not folder.is_dir():
        return f"{folder} is a file, and a bundle is a folder. If it is an archive, unpack it."
    if (folder / "predictor.json").exists():
        return f"{folder / FILE} is missing. {_REMEDY}"
    if inner := sorted(folder.glob(f"*/{FILE}")):
        return f"{folder} is not a bundle, but {inner[0].parent} is."
    return (
        f"{folder} is not a bundle: it has no {FILE}. "
        "`bert-flax bundle CONFIG SYSTEM TASK --output DIR` makes one from a run."
    )


def require(*libraries: str) -> None:
    if missing := [name for name in libraries if not importlib.util.find_spec(name)]:
        raise UserError(
            f"This needs {' and '.join(missing)}, from the `serve` extra. In the bert-flax "
            f"folder, run: {install_command('serve')}. For a bundle alone, this is enough: "
            "pip install -r BUNDLE/requirements.txt"
        )
