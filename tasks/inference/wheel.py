"""A wheel of the installed bert-flax, which asks for no more than a bundle needs."""

import base64
import hashlib
import pathlib
import zipfile
from importlib import metadata, resources

_PACKAGES = ("bert_flax", "classic_embeddings", "tasks")
_LEFT_OUT = {"__pycache__", "sample"}
_WHEEL = "Wheel-Version: 1.0\nGenerator: bert-flax\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def write_wheel(folder: pathlib.Path, requirements: str) -> str:
    """Returns its name. It is put together here, since a build would need the source and PyPI."""
    version = metadata.version("bert-flax")
    about = ["Metadata-Version: 2.1", "Name: bert-flax", f"Version: {version}"]
    about += ["License: Apache-2.0", "Requires-Python: >=3.11"]
    about += [f"Requires-Dist: {line}" for line in requirements.splitlines() if line[:1].isalpha()]
    info = f"bert_flax-{version}.dist-info"

    contents = {}
    for package in _PACKAGES:
        root = pathlib.Path(str(resources.files(package)))
        for path in sorted(root.rglob("*")):
            inner = path.relative_to(root.parent)
            if path.is_file() and _LEFT_OUT.isdisjoint(inner.parts):
                contents[inner.as_posix()] = path.read_bytes()
    contents[f"{info}/METADATA"] = "\n".join([*about, ""]).encode()
    contents[f"{info}/WHEEL"] = _WHEEL.encode()
    contents[f"{info}/entry_points.txt"] = b"[console_scripts]\nbert-flax = tasks.cli:main\n"
    record = [f"{name},sha256={_digest(data)},{len(data)}\n" for name, data in contents.items()]
    contents[f"{info}/RECORD"] = "".join([*record, f"{info}/RECORD,,\n"]).encode()

    name = f"bert_flax-{version}-py3-none-any.whl"
    with zipfile.ZipFile(folder / name, "w") as wheel:
        for member, data in contents.items():
            entry = zipfile.ZipInfo(member)  # without a date, so that bundles repeat
            entry.external_attr = 0o100644 << 16
            wheel.writestr(entry, data, zipfile.ZIP_DEFLATED)
    return name


def _digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
