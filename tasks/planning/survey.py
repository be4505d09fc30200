"""A look at the start of a user's text: how to read it, and about how much there is."""

import collections
import itertools
import logging
import re
import statistics
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import regex

from bert_flax import files
from bert_flax.corpus.formats.fields import plain_name
from bert_flax.corpus.formats.record import lines
from bert_flax.corpus.sentences import SentenceConfig, SentenceSplitter
from bert_flax.corpus.sources import Source
from bert_flax.errors import UserError
from bert_flax.files import Path
from bert_flax.language import Language
from bert_flax.settings import resolve
from tasks.planning.workload import SAMPLE_LINES, Text, samples_of, some_files, source_language

log = logging.getLogger(__name__)

_ENDS_A_SENTENCE = regex.compile(r"[\p{STerm}…|:།][\p{Pe}\p{Pf}\"']*$", regex.REVERSE)
_WIDTHS = range(15, 200)  # the line lengths, in characters, that text may be wrapped to


def layout(lines: list[str], small_files: int, split: SentenceSplitter) -> dict[str, Any]:
    """The `documents` and `unwrap` settings for a file that starts with `lines`.

    `small_files` is how many files its source has if they are the size of articles, or else 0.
    """
    filled = [line for line in lines if line] or [""]
    gaps = sum(bool(line) and not after for line, after in itertools.pairwise(lines[:-1]))
    if _is_wrapped(filled):
        return {"unwrap": True, "documents": "file" if small_files >= 20 else "blank-line"}
    sentences = statistics.mean(len(split(line[:5000])) for line in filled)
    if small_files >= 20 or (
        small_files >= 4 and sentences < 2 and not 3 <= gaps < len(filled) / 2
    ):
        return {"documents": "file"}
    return {"documents": "blank-line" if gaps >= 3 else "line"}


def _is_wrapped(lines: list[str]) -> bool:
    """Whether many lines end inside a sentence.

    Such a line is followed by a lower-case letter or, in a script without case, is nearly full.
    """
    if (width := max(map(len, lines))) not in _WIDTHS:
        return False
    broken = [pair for pair in itertools.pairwise(lines) if not _ENDS_A_SENTENCE.search(pair[0])]
    content = "".join(lines)
    if sum(map(str.isupper, content)) > 0.005 * len(content):
        return sum(after[0].islower() for _, after in broken) > len(lines) / 3
    return len(lines) >= 5 and sum(len(line) > 0.8 * width for line, _ in broken) > len(lines) / 3


_MOST_SOURCES = 20  # that one folder is split into
_ARTICLE = 30_000  # bytes; a larger file more likely holds many documents

Settings = dict[str, Any]  # an entry of `corpus.sources`


class Surveyed(NamedTuple):
    settings: Settings
    text: Text
    sample: list[list[str]]  # documents, as sentences with a space between words


class _FlaggedSource(Source):
    """A source whose messages name the flags of `init`, since there is no config yet."""

    def setting(self, key: str) -> str:
        return f"`--{key.replace(': ', ' ')}`"


def survey(
    paths: Sequence[Path], code: str, flags: Mapping[str, Any], taken: Sequence[str] = ()
) -> list[Surveyed]:
    """`flags` are settings that the user gave, for every source. No source gets a `taken` name."""
    names = collections.Counter(taken)
    found = []
    for path in paths:
        if path in (here := resolve("."), *here.parents):
            raise UserError(
                f"{path} contains the current folder, so the config and the run would be read as "
                "text too. Run `init` from outside it."
            )
        given = {"name": _name(path), "path": str(path), **_tfds_settings(path, code), **flags}
        language = source_language(_FlaggedSource(**given), code)
        for settings in _with_layouts(given, language):
            names[name := settings["name"]] += 1
            if names[name] > 1:
                settings["name"] = f"{name}_{names[name]}"
            found.append(_surveyed(settings, language))
    return found


def _name(path: Path) -> str:
    stem = path.parent.name if re.search(r"[*?]", path.name) else path.name.partition(".")[0]
    return "-".join(re.findall(r"[^\W_]+", stem.lower()))[:40] or "text"


def _tfds_settings(path: Path, code: str) -> Settings:
    if not (paths := files.matching(path)):
        raise UserError(f"There is no file at {path}.")
    if not any(found.name == "dataset_info.json" for found in paths):
        return {}
    is_by_language = any(f"-{code}." in found.name for found in paths)
    return {"format": "tfds"} | ({"split": code} if is_by_language else {})


def _with_layouts(given: Settings, language: Language) -> list[Settings]:
    """One source or, if a few files cannot share a layout, one for each file.

    `given` is merged in twice, so that its keys come first and its values win over a layout's.
    """
    source, split = _FlaggedSource(**given), SentenceSplitter(language, SentenceConfig())
    if source.format == "tfds":
        return [given]
    paths = some_files(everything := source.files())
    if not (plain := [path for path in paths if source.format_of(path) in ("text", "numbered")]):
        return [given]
    count = len(plain) * len(everything) // len(paths)
    are_articles = count >= 4 and statistics.median(p.stat().length for p in plain) < _ARTICLE
    small_files = count if are_articles else 0
    layouts = {
        path: layout(_first_lines(source, path, len(plain)), small_files, split) for path in plain
    }
    usual = max(layouts.values(), key=list(layouts.values()).count)
    # `unwrap` would join the lines of the other formats too.
    fits_all = len(plain) == len(paths) or "unwrap" not in usual
    is_shared = fits_all and (are_articles or all(one == usual for one in layouts.values()))
    if not is_shared and len(everything) <= _MOST_SOURCES:
        placed = ({**given, "name": _name(path), "path": str(path)} for path in paths)
        return [one | layouts.get(path, {}) | one for path, one in zip(paths, placed, strict=True)]
    if not is_shared:
        log.warning(
            "The files of %s have different layouts, and all are read with the most common one. "
            "To give each layout its own settings, name the files as separate folders or globs.",
            source.path,
        )
    return [given | (usual if fits_all else {"documents": usual["documents"]}) | given]


def _first_lines(source: Source, path: Path, file_count: int) -> list[str]:
    start = itertools.islice(lines(source, path), max(200, SAMPLE_LINES // file_count))
    return [line.strip() for _, line in start]


def _surveyed(settings: Settings, language: Language) -> Surveyed:
    source = _FlaggedSource(**settings)
    samples = list(samples_of(source, language))
    errors = [error for sample, _ in samples for error in sample.errors]
    if not (text := Text.of(source, samples)).words:
        raise errors[0] if errors else UserError(f"No text can be read from {source.path}.")
    if errors:
        message = "%s The config skips such records. The sample has %d of them."
        log.warning(message, errors[0], len(errors))
        settings = settings | {"skip_malformed": True}
    # The field is named only if all files have it, since it would be an error in one that does not.
    fields = {sample.field for sample, _ in samples} - {None}
    is_all = len(samples) == len(source.files())
    if is_all and len(fields) == 1 and plain_name(str(field := fields.pop())) != "text":
        settings = settings | {"field": settings.get("field", field)}
    return Surveyed(settings, text, [one for sample, _ in samples for one in sample.documents])


def has_pairs(found: Sequence[Surveyed]) -> bool:
    """Whether enough documents have several sentences to learn which follows which."""

    def connected_share(sample: list[list[str]]) -> float:
        return sum(len(one) for one in sample if len(one) > 1) / sum(map(len, sample))

    words = sum(source.text.words for source in found)
    is_all = words <= sum(source.text.sampled_words for source in found)
    if is_all and sum(len(document) > 1 for source in found for document in source.sample) < 4:
        return False
    return sum(one.text.words * connected_share(one.sample) for one in found) >= 0.2 * words
