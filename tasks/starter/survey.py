"""A look at the start of a user's text: how to read it, and about how much there is."""

import collections
import contextlib
import itertools
import logging
import re
import statistics
from collections.abc import Sequence
from typing import Any, NamedTuple

import pyarrow.parquet

from bert_flax import files, text
from bert_flax.corpus.formats.plain import apparent_format
from bert_flax.corpus.formats.read import records
from bert_flax.corpus.sentences import SentenceConfig, SentenceSplitter
from bert_flax.corpus.sources import Source
from bert_flax.errors import UserError
from bert_flax.files import Path
from bert_flax.settings import resolve

log = logging.getLogger(__name__)

_SAMPLE_WORDS, _SAMPLE_LINES, _SAMPLE_RECORDS = 200_000, 2000, 200
_ARTICLE = 30_000  # bytes; a larger file more likely holds many documents
_EXPANSION = {".gz": 3, ".bz2": 4, ".xz": 4, ".parquet": 2}  # what is usual for text


class Surveyed(NamedTuple):
    settings: dict[str, Any]  # an entry of `corpus.sources`
    words: int  # estimated, if the sample is not all of it
    sample: list[list[str]]  # documents, as sentences


def survey(paths: Sequence[Path], language: str, encoding: str) -> list[Surveyed]:
    split = SentenceSplitter(language, SentenceConfig())
    names: collections.Counter[str] = collections.Counter()
    found = []
    for path in paths:
        if path in (here := resolve("."), *here.parents):
            raise UserError(f"{path} would hold the config and the run too. Run this outside it.")
        stem = path.parent.name if re.search(r"[*?]", path.name) else path.name.partition(".")[0]
        name = "-".join(re.findall(r"[^\W_]+", stem.lower()))[:40] or "text"
        names[name] += 1
        settings = {"name": name + f"_{names[name]}" * (names[name] > 1), "path": str(path)}
        settings |= {"encoding": encoding} if encoding != "utf-8" else {}
        found.append(_sample(settings | _how_to_read(Source(**settings), language, split), split))
    return found


def _how_to_read(source: Source, language: str, split: SentenceSplitter) -> dict[str, Any]:
    paths = files.matching(source.path)
    if not paths:
        raise UserError(f"There is no file at {source.path}.")
    if any(path.name == "dataset_info.json" for path in paths):
        is_by_language = any(f"-{language}." in path.name for path in paths)
        return {"format": "tfds"} | ({"split": language} if is_by_language else {})
    suffixes = {text.suffix(path) for path in paths}
    formats = {"jsonl" if suffixes == {".json"} else source.format_of(path) for path in paths}
    if formats == {"parquet"}:
        with text.opened(paths[0]) as file, contextlib.suppress(pyarrow.ArrowException):
            rows = pyarrow.parquet.ParquetFile(file).iter_batches(_SAMPLE_RECORDS)
            return next((_field(batch.to_pylist()) for batch in rows), {})
    if formats not in ({"text"}, {"jsonl"}):
        return {}
    advice = "Name the one that it was saved in with --encoding."
    start = itertools.islice(
        text.lines(paths[0], source.encoding or "utf-8", advice=advice), _SAMPLE_LINES
    )
    lines = [line.strip() for _, line in start]
    first = next(filter(None, lines), "")
    if (apparent := apparent_format(first)) == "jsonl":
        objects = []
        for line in lines[:_SAMPLE_RECORDS]:
            with contextlib.suppress(UserError):  # `_sample` reports it
                objects.append(text.json_object(line, ""))
        return {"format": "jsonl"} | _field(objects)
    are_articles = len(paths) >= 4 and statistics.median(p.stat().length for p in paths) < _ARTICLE
    return {"format": apparent} if apparent else _layout(lines, len(paths) * are_articles, split)


def _field(sample: list[dict[str, Any]]) -> dict[str, Any]:
    """`text`, or else the one with the most words."""
    words: collections.Counter[str] = collections.Counter()
    for record in sample:
        words.update({k: len(v.split()) for k, v in record.items() if isinstance(v, str)})
    has_text = any(key.strip().lower() == "text" for record in sample for key in record)
    return {} if has_text or not words else {"field": words.most_common(1)[0][0]}


def _layout(lines: list[str], small_files: int, split: SentenceSplitter) -> dict[str, Any]:
    filled = [line for line in lines if line] or [""]
    gaps = sum(bool(line) and not after for line, after in itertools.pairwise(lines[:-1]))
    runs_on = sum(b[:1].islower() and a[-1:] not in ".!?" for a, b in itertools.pairwise(filled))
    if runs_on > len(filled) / 3 and max(map(len, filled)) < 200:
        return {"unwrap": True, "documents": "file" if small_files >= 20 else "blank-line"}
    sentences = statistics.mean(len(split(line)) for line in filled)
    if small_files >= 20 or (
        small_files >= 4 and sentences < 2 and not 3 <= gaps < len(filled) / 2
    ):
        return {"documents": "file"}
    return {"documents": "blank-line" if gaps >= 3 else "line"}


def _sample(settings: dict[str, Any], split: SentenceSplitter) -> Surveyed:
    source, sample, words, size = Source(**settings), [], 0, 0
    with contextlib.closing(records(source)) as stream:
        for record in stream:
            try:
                paragraphs = record.document()
            except UserError as error:
                if "skip_malformed" not in settings:
                    log.warning("%s The config passes over such records.", error)
                settings, paragraphs = settings | {"skip_malformed": True}, []
            if sentences := [sentence for line in paragraphs for sentence in split(line)]:
                sample.append(sentences)
            words += sum(sentence.count(" ") + 1 for sentence in sentences)
            size += record.size
            if words > _SAMPLE_WORDS:
                total = sum(p.stat().length * _EXPANSION.get(p.suffix, 1) for p in source.files())
                return Surveyed(settings, max(words, words * total // size), sample)
    if not words:
        raise UserError(f"No text can be read from {source.path}.")
    return Surveyed(settings, words, sample)
