"""Reading stage records of format 1 as if they had the current format. They are never rewritten.

They have each output's size and one digest, but no checksums and no formats. The vocabulary's
digest covers sentencepiece.model, which held a temporary name and so cannot be made again.
"""

import contextlib
import dataclasses

from bert_flax import files, text
from bert_flax.corpus.stored import read_stats
from bert_flax.data.store import tokenizer_checksum
from bert_flax.files import Path
from tasks.study.checksums import Checksums, digest
from tasks.study.stage import Stage
from tasks.study.stage_file import StageRecord

_TOKENIZER = "tokenizer.json"
# A source's format went by these extensions alone. Anything else was `text`.
_FORMATS = {
    ".jsonl": "jsonl", ".ndjson": "jsonl", ".parquet": "parquet", ".xml": "mediawiki",
    ".html": "html", ".htm": "html", ".xhtml": "html", ".warc": "warc", ".wet": "warc",
}  # fmt: skip


def upgraded(stage: Stage, record: StageRecord, run: Path, checksums: Checksums) -> StageRecord:
    folder = run / stage.name
    # A section with nothing but defaults left no trace.
    sections = {
        key: value
        for key, value in stage.settings.items()
        if value == {} and not any(old.startswith(f"{key}.") for old in record.settings)
    }
    record = dataclasses.replace(record, settings=record.settings | sections)
    if stage.name == "vocab" and record.outputs:
        is_whole = matches_digest(stage, record, folder, checksums)
        return _with_checksums(record, folder, checksums) if is_whole else _without_digest(record)
    if "vocab" in record.needs:
        needs = record.needs | {"vocab": _vocabulary_of(stage, record, folder, checksums)}
        return dataclasses.replace(record, needs=needs)
    if stage.beside and record.outputs:
        paths = {f"../{name}": run / name for name in stage.beside}
        sizes = {name: _size_if_whole(path) for name, path in paths.items()}
        return dataclasses.replace(record, outputs=record.outputs | sizes)
    return record


def matches_digest(stage: Stage, record: StageRecord, folder: Path, checksums: Checksums) -> bool:
    names = [name for name in record.outputs or () if _is_in_digest(stage, name)]
    if not all((folder / name).exists() for name in names):
        return False
    return record.digest == digest(name + checksums.of(folder / name) for name in names)


def renamed_source(stage: Stage, record: StageRecord, folder: Path) -> str | None:
    """The key of a source with a file that is now read in another format than stats.json shows."""
    if stage.name != "corpus" or not stage.format_of:
        return None
    with contextlib.suppress(FileNotFoundError, files.Damaged):
        sources = zip(stage.inputs().items(), read_stats(folder).values(), strict=False)
        for (key, paths), source in sources:
            if f"{key.removesuffix('.path')}.format" in record.settings:
                continue
            for path, about in zip(paths, source["files"], strict=False):
                suffix = text.suffix(Path(about["path"]))
                before = _FORMATS.get(suffix.partition("-")[0], "text")
                if suffix != text.suffix(path) and before != stage.format_of(key, path):
                    return key
    return None


def _size_if_whole(page: Path) -> int:
    """The page's size, or -1 if it is truncated. It has no record, so only its ending can tell."""
    content = page.read_bytes() if page.exists() else b""
    ending = b"</html>\n" if page.suffix == ".html" else b"\n"
    return len(content) if content.endswith(ending) else -1


def _is_in_digest(stage: Stage, name: str) -> bool:
    return name.endswith(".txt") if stage.name == "corpus" else not name.startswith("../")


def _with_checksums(record: StageRecord, folder: Path, checksums: Checksums) -> StageRecord:
    found = {name: checksums.of(folder / name) for name in record.outputs or ()}
    return dataclasses.replace(
        record, checksums=found, digest=digest([_TOKENIZER, found[_TOKENIZER]])
    )


def _without_digest(record: StageRecord) -> StageRecord:
    return dataclasses.replace(record, digest=None)


def _vocabulary_of(
    stage: Stage, record: StageRecord, folder: Path, checksums: Checksums
) -> str | None:
    """The current format's digest of the vocabulary that the stage was built with.

    It is computed from the stage's own copy or checksum of the tokenizer.
    """
    # BERT also needs `tokens`, whose digest covers the vocabulary.
    if stage.name == "bert" or not matches_digest(stage, record, folder, checksums):
        return None
    if stage.name == "tokens":
        return digest([_TOKENIZER, tokenizer_checksum(folder)])
    return digest([_TOKENIZER, checksums.of(folder / _TOKENIZER)])
