"""Reading records of earlier formats as if they had the current one. They are never rewritten.

Formats 1 and 2 left out the settings that had their default value. Format 1 also has no checksums
and no formats, only each output's size and one digest. Its vocabulary's digest covers
sentencepiece.model, which held a temporary name and so cannot be made again.
"""

import contextlib
import dataclasses
import fnmatch
import re
from collections.abc import Iterable, Mapping
from typing import Any

from bert_flax import files, text
from bert_flax.corpus.stored import read_stats
from bert_flax.data.store import tokenizer_checksum
from bert_flax.files import Path
from tasks.study.checksums import Checksums, digest
from tasks.study.old_defaults import SECTIONS, SYSTEMS, Rows, Section
from tasks.study.stage import Stage
from tasks.study.stage_file import StageRecord

_TOKENIZER = "tokenizer.json"
# A source's format went by these extensions alone. Anything else was `text`.
_FORMATS = {
    ".jsonl": "jsonl", ".ndjson": "jsonl", ".parquet": "parquet", ".xml": "mediawiki",
    ".html": "html", ".htm": "html", ".xhtml": "html", ".warc": "warc", ".wet": "warc",
}  # fmt: skip


_LOCAL_ATTENTION = "bert.model.local_attention"
# Earlier releases patched a card between marks, and so did not seal it.
_PATCHED = re.compile(r"^(<!--|#) scores:.*?^(<!--|#) end of scores[^\n]*", re.S | re.M)
_FORMER_CARD_LINES = re.compile(
    r'language: "[\w-]+"|tags: \[\w+, bert-flax\]|  "\w+": .*|It has \d+ layers of .* [\d,]+\.'
    r'|pipeline\("fill-mask", model="(path/to/this/folder|\.)"\)\("\.\.\. \S+ \.\.\."\)'
    r"|The model repeats what its corpus says, errors and prejudice included\."
    r"|No licence has been chosen\. .* this folder\.|This model's licence is `\S+`\."
)


def upgraded(stage: Stage, record: StageRecord, run: Path, checksums: Checksums) -> StageRecord:
    if record.version == 1:
        record = _from_first_format(stage, record, run, checksums)
    if record.outputs == {}:  # its outputs were cleared away, and its settings with them
        return record
    return with_every_setting(record, stage.settings, run / stage.name, stage.settings.get("kind"))


def with_every_setting(
    record: StageRecord, today: Mapping[str, Any], folder: Path, kind: str | None = None
) -> StageRecord:
    """The record with the settings that it lacks. `today` are those of its stage in the config."""
    settings = dict(record.settings)
    if record.version == 1 and f"{_LOCAL_ATTENTION}.window" in today:
        settings[_LOCAL_ATTENTION] = {}  # with nothing but defaults, it left no trace
    for section in _sections([*today, *settings]):
        is_optional = section.count(".") > 0 and section.startswith(("bert.", "corpus."))
        values = _below(section, settings)
        if is_optional and not values and settings.get(section) is None:
            continue
        inputs = tuple(_below(section, record.inputs))
        for key, row in _rows(section, values).items():
            if key not in values:
                values[key] = row(Section(values, inputs, kind, folder)) if callable(row) else row
            if f"{section}.{key}" in today:
                settings[f"{section}.{key}"] = values[key]
    if record.version < 3:
        settings = _from_second_format(settings, record, today, folder)
    return dataclasses.replace(record, settings=settings)


def settings_of_lost(
    stage: str, user: StageRecord, today: Mapping[str, Any], folder: Path
) -> dict[str, Any] | None:
    """The settings of a stage that has no record, if the stage of `user` was made from it."""
    if stage in user.made_from:
        record = StageRecord(user.made_from[stage], {}, {})
        return with_every_setting(record, today, folder).settings
    is_behind = stage in user.needs or (stage == "corpus" and "vocab" in user.needs)
    if user.version > 2 or not is_behind:
        return None
    # All that is known is that the keys which the config does not set had their old defaults.
    facts = {key: today[key] for key in today if key.endswith((".kind", ".folds", ".benchmark"))}
    return with_every_setting(StageRecord(facts, {}, {}, version=2), today, folder).settings


def is_unedited_card(saved: str, today: str) -> bool:
    """Whether this is a card of an earlier release, to which the user has added nothing."""
    rest, marks = _PATCHED.subn("", saved)
    known = set(today.splitlines())
    for license in re.findall(r"<!-- license in the config: (\S+) -->", rest):
        known |= {f"license: {license}", f"<!-- license in the config: {license} -->"}
    lines = rest.splitlines()
    has_no_more = all(line in known or _FORMER_CARD_LINES.fullmatch(line) for line in lines)
    headings = {line for line in known if line.startswith("## ")} - {"## Use", "## Licence"}
    return bool(marks) and has_no_more and headings <= set(lines)


def _sections(keys: Iterable[str]) -> list[str]:
    """Every section that holds one of these keys, the outer ones first."""
    paths = (key.split(".") for key in keys)
    return list(dict.fromkeys(".".join(path[:n]) for path in paths for n in range(1, len(path))))


def _rows(section: str, values: Mapping[str, Any]) -> Rows:
    if section.startswith("systems.") and section.count(".") == 1:
        return SYSTEMS.get(values.get("type", ""), {})
    for pattern, rows in SECTIONS.items():
        if pattern.count(".") == section.count(".") and fnmatch.fnmatchcase(section, pattern):
            return rows if values or "*" not in pattern else {}
    return {}


def _below(section: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    prefix = f"{section}."
    return {key[len(prefix) :]: value for key, value in settings.items() if key.startswith(prefix)}


def _from_second_format(
    settings: dict[str, Any], record: StageRecord, today: Mapping[str, Any], folder: Path
) -> dict[str, Any]:
    """Fill in what no table can give."""
    if settings.pop(_LOCAL_ATTENTION, None) is not None:
        for key, value in SECTIONS[_LOCAL_ATTENTION].items():
            settings.setdefault(f"{_LOCAL_ATTENTION}.{key}", value)
    for key in [key for key in settings if key.startswith("bert.phases.")]:
        phase = key.rpartition(".")[0]
        settings.setdefault(f"{phase}.batch_size", settings["bert.batch_size"])
    is_warm = folder.name == "bert" and "bert.init.model" in settings
    for key, value in today.items():
        if key in ("language", "kind"):
            settings.setdefault(key, value)
        elif key.endswith(".precision"):
            in_use = record.environment.get("precision", value)
            settings[key] = value if value == "auto" else in_use
        elif key.endswith(".dev_cut") and folder.parent.parent.name == "more-tests":
            settings[key] = value  # the task's own record decides
        elif is_warm and key.startswith("bert.model.") and settings.get(key) is None:
            settings[key] = value  # it was left out if it had the default of a new model
    return settings


def _from_first_format(
    stage: Stage, record: StageRecord, run: Path, checksums: Checksums
) -> StageRecord:
    folder = run / stage.name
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
