"""The segmenter that is kept with a fitted system, as one JSON file."""

import dataclasses
import functools
from typing import TYPE_CHECKING, Any

import pydantic

from bert_flax import files
from bert_flax.errors import UserError
from bert_flax.files import Path
from tasks.labels.spans import SpanWords
from tasks.segmentation.conllu import read_tokens
from tasks.segmentation.segmenter import Segmenter

if TYPE_CHECKING:
    from tasks.datasets.task import Task, TaskConfig

VERSION = 2  # version 1 has words where this has their hashes
FILE = "segmenter.json"

_learn = functools.lru_cache(1)(Segmenter.learn)  # every seed of a task learns the same segmenter


def learn_segmenter(
    language: str, config: "TaskConfig", task: "Task", data_dir: Path | None = None
) -> Segmenter:
    """The stored splits hold only words, so multiword tokens come from the training file."""
    if task.segmenter:  # the one that cut its dev and test sets
        return _parsed(task.segmenter)
    tokens = [sentence for path in config.own_train(data_dir) for sentence in read_tokens(path)]
    sentences = tuple(example.inputs for example in task.train)
    segmenter = _learn(language, sentences, tuple(map(tuple, tokens)))
    return segmenter.with_affixes(words for words in sentences if isinstance(words, SpanWords))


def write_segmenter(segmenter: Segmenter, folder: Path) -> None:
    files.write_json(folder / FILE, dataclasses.asdict(segmenter), version=VERSION)


def load_segmenter(folder: Path) -> Segmenter | None:
    """None if the folder has no segmenter."""
    if not (folder / FILE).exists():
        return None
    content = files.read_json(folder / FILE, version=VERSION)
    try:
        return _parsed(content)
    except pydantic.ValidationError:
        raise UserError(f"{folder / FILE} is damaged. Remove it, and it is learnt again.") from None


def _parsed(content: dict[str, Any]) -> Segmenter:
    return pydantic.TypeAdapter(Segmenter).validate_python(content).with_hashes()
