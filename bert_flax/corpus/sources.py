"""Where text comes from."""

import codecs
import os
from typing import Any, Literal

from pydantic import PositiveInt, PrivateAttr, field_validator, model_validator

from bert_flax import files, hub_files, text
from bert_flax.corpus.formats.detect import Format, detect
from bert_flax.corpus.formats.fields import Field
from bert_flax.errors import UserError
from bert_flax.files import Path
from bert_flax.settings import Name, Settings, TextPath, listed, resolve, unrecorded

_ARCHIVES = {".7z", ".rar", ".tar", ".tgz", ".zip", ".zst"}
_UNREADABLE = {
    ".doc", ".docx", ".epub", ".odt", ".pdf", ".rtf",
    ".db", ".gif", ".jpeg", ".jpg", ".png",
}  # fmt: skip


class Source(Settings):
    name: Name
    """Letters, digits, `-`, `_` and `+`."""
    path: TextPath = unrecorded()
    """A file, a folder or a glob, which may be [on the hub](corpus.md#text-from-the-hub).
    Files may be compressed (.gz, .bz2, .xz)."""
    words: PositiveInt | None = None
    """Read only about so many, from the starts of the files."""
    format: Format | None = None
    """The default goes by each file's name and opening."""
    encoding: str | None = None
    """Any that Python knows, such as `cp1252`. The default is UTF-8, or what a page declares."""
    documents: Literal["blank-line", "line", "file"] = "blank-line"
    """What ends a document in `text` and `numbered` files. The end of a file always does."""
    unwrap: bool = False
    """Rejoin lines that were broken to fit a width."""
    field: str | int | tuple[str | int, ...] = "text"
    """The field or column with the text: a name, a number from 1, or a list to try in each file.
    By default, a file with no `text` gives the one that clearly has its text."""
    split: str = "train"
    """Which split of a `tfds` set to read."""
    skip_malformed: bool = False
    """Count a record that cannot be read and go on, instead of stopping."""
    weight: float = unrecorded(1.0, gt=0, le=100)
    """How many times an epoch goes through this source. Fractions count."""

    _commit: str | None = PrivateAttr(None)

    @model_validator(mode="before")
    @classmethod
    def _tfds_name(cls, given: Any) -> Any:
        """Let `path` be the name of a data set that is prepared in TFDS's data folder."""
        is_tfds = isinstance(given, dict) and given.get("format") == "tfds"
        if is_tfds and hub_files.is_on_hub(str(given.get("path"))):
            raise ValueError("a `tfds` set is not read from the Hugging Face hub")
        if is_tfds and isinstance(name := given.get("path"), str) and "://" not in name:
            home = resolve(os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets")
            if not resolve(name).exists() and (home / name).exists():
                return {**given, "path": home / name}
        return given

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str | None) -> str | None:
        if name is None:
            return None
        try:
            "".encode(name)
        except LookupError:
            raise ValueError("unknown encoding; examples are utf-8, utf-16 and cp1252") from None
        return codecs.lookup(name).name

    @field_validator("field", mode="before")
    @classmethod
    def _names_or_numbers(cls, given: Any) -> Any:
        fields = listed(given)
        if not fields or not all(isinstance(f, str) or (type(f) is int and f > 0) for f in fields):
            raise ValueError("expected a name, a column's number counted from 1, or a list of them")
        return fields[0] if len(fields) == 1 else given

    @property
    def fields(self) -> tuple[Field, ...]:
        return tuple(listed(self.field))

    @property
    def is_on_hub(self) -> bool:
        return hub_files.is_on_hub(self.path)

    def pin(self, commit: str) -> None:
        self._commit = commit

    def origin(self) -> hub_files.Origin:
        """Of a source on the hub. Until it is pinned, this has the revision's latest commit."""
        address = hub_files.Address.of(self.path)
        return hub_files.origin(address.repository, self._commit or address.revision)

    def files(self) -> list[Path]:
        if self.is_on_hub:
            address = hub_files.Address.of(self.path)._replace(revision=self.origin().commit)
            paths = hub_files.matching(address)
        elif self.format == "tfds":
            folder = self.tfds_folder()
            return [folder / "dataset_info.json", *files.matching(folder / f"*-{self.split}.*")]
        else:
            paths = files.matching(self.path)
        if paths:
            return paths
        raise UserError(f"corpus.sources: `{self.name}` finds no file at {self.path}.")

    def tfds_folder(self) -> Path:
        paths = files.matching(self.path / "dataset_info.json") or files.matching(
            self.path / "*.*.*" / "dataset_info.json"
        )
        if len(paths) != 1:
            problem = "several versions: name one" if paths else "no prepared TFDS set"
            raise UserError(f"corpus.sources: for `{self.name}`, {self.path} has {problem}.")
        return paths[0].parent

    def format_of(self, path: Path) -> Format:
        """The format in which one of the source's files is read."""
        suffix = text.suffix(path).partition("-")[0]  # a part of a dump ends in .xml-p1p9999
        if suffix in _ARCHIVES:
            raise UserError(f"{path}: unpack this first. Only .gz, .bz2 and .xz are read packed.")
        if not self.format and suffix in _UNREADABLE:
            raise UserError(
                f"{path}: a {suffix} file is not read. Save its text as plain text or JSON Lines, "
                "or leave it out of the path."
            )
        return self.format or detect(path, suffix, self.encoding or "utf-8", self.fields)

    def setting(self, key: str) -> str:
        """How a message names one of this source's config keys."""
        return f"`{key}` on source `{self.name}`"
