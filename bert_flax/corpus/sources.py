"""Where text comes from."""

import codecs
import os
from typing import Any, Literal

from pydantic import field_validator, model_validator

from bert_flax import files, text
from bert_flax.errors import UserError
from bert_flax.files import Path
from bert_flax.settings import Name, Settings, UserPath, resolve, unrecorded

Format = Literal["text", "jsonl", "parquet", "mediawiki", "wikiextractor", "html", "warc", "tfds"]

_BY_SUFFIX: dict[str, Format] = {
    ".jsonl": "jsonl", ".ndjson": "jsonl", ".parquet": "parquet", ".xml": "mediawiki",
    ".html": "html", ".htm": "html", ".xhtml": "html", ".warc": "warc", ".wet": "warc",
}  # fmt: skip
_ARCHIVES = {".7z", ".rar", ".tar", ".tgz", ".zip", ".zst"}
_UNREADABLE = {
    ".csv", ".tsv", ".xlsx", ".json", ".doc", ".docx", ".epub", ".odt", ".pdf", ".rtf",
    ".db", ".gif", ".jpeg", ".jpg", ".png",
}  # fmt: skip


class Source(Settings):
    name: Name
    """Letters, digits, `-`, `_` and `+`."""
    path: UserPath = unrecorded()
    """A file, a folder or a glob. Files may be compressed (.gz, .bz2, .xz)."""
    format: Format | None = None
    """The default goes by each file's extension."""
    encoding: str | None = None
    """Any that Python knows, such as `cp1252`. The default is UTF-8, or what a page declares."""
    documents: Literal["blank-line", "line", "file"] = "blank-line"
    """What ends a document in `text` files. The end of a file always does."""
    unwrap: bool = False
    """Rejoin lines that were broken to fit a width."""
    field: str = "text"
    """Where the text is in a `jsonl`, `parquet` or `tfds` record."""
    split: str = "train"
    """Which split of a `tfds` set to read."""
    skip_malformed: bool = False
    """Count a record that cannot be read and go on, instead of stopping."""
    weight: float = unrecorded(1.0, gt=0, le=100)
    """How many times an epoch goes through this source. Fractions count."""

    @model_validator(mode="before")
    @classmethod
    def _tfds_name(cls, given: Any) -> Any:
        """A set may go by its name, if it is prepared where TFDS keeps them."""
        is_tfds = isinstance(given, dict) and given.get("format") == "tfds"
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

    def files(self) -> list[Path]:
        if self.format == "tfds":
            folder = self.tfds_folder()
            return [folder / "dataset_info.json", *files.matching(folder / f"*-{self.split}.*")]
        if found := files.matching(self.path):
            return found
        raise UserError(f"corpus.sources: `{self.name}` finds no file at {self.path}.")

    def tfds_folder(self) -> Path:
        found = files.matching(self.path / "dataset_info.json") or files.matching(
            self.path / "*.*.*" / "dataset_info.json"
        )
        if len(found) != 1:
            problem = "several versions: name one" if found else "no prepared TFDS set"
            raise UserError(f"corpus.sources: for `{self.name}`, {self.path} has {problem}.")
        return found[0].parent

    def format_of(self, path: Path) -> Format:
        suffix = text.suffix(path).partition("-")[0]  # a part of a dump ends in .xml-p1p9999
        if suffix in _ARCHIVES:
            raise UserError(f"{path}: unpack this first. Only .gz, .bz2 and .xz are read packed.")
        if not self.format and suffix in _UNREADABLE:
            lined = f" If it has a record on each line, set {self.setting('format: jsonl')}."
            raise UserError(
                f"{path}: a {suffix} file is not read. Save its text as plain text or JSON Lines, "
                f"or leave it out of the path.{lined * (suffix == '.json')}"
            )
        return self.format or _BY_SUFFIX.get(suffix, "text")

    def setting(self, key: str) -> str:
        return f"`{key}` on source `{self.name}`"
