"""How a predictor cuts raw text into sentences of words."""

import dataclasses
import functools
from typing import Any, Self

import regex

from bert_flax import files
from bert_flax.corpus.sentences import SentenceConfig, SentenceSplitter
from bert_flax.files import Path
from bert_flax.language import Language
from bert_flax.language.stops import Stops
from tasks.inference.segment import learning
from tasks.inference.segment.segmenter import Segmenter, Word
from tasks.kinds.example import visible, visible_places

VERSION = 1
FILE = "sentences.json"

_INITIAL = regex.compile(r"\X{1,2}")


@dataclasses.dataclass(frozen=True)
class Cutter:
    segmenter: Segmenter
    stops: Stops  # as the training set shows them
    rules: SentenceConfig

    def __call__(self, text: str) -> list[list[Word]]:
        """Invisible characters are passed over, but count in the words' offsets."""
        seen = visible(text)
        sentences = self.segmenter.sentences(seen, self._split)
        if len(seen) == len(text):
            return sentences
        places = visible_places(text)
        return [
            [Word(form, places[start], places[end - 1] + 1) for form, start, end in sentence]
            for sentence in sentences
        ]

    @classmethod
    def load(cls, folder: Path) -> Self:
        about = files.read_json(folder / FILE, version=VERSION)
        if not (segmenter := learning.load_segmenter(folder)):
            raise files.Damaged(f"{folder / learning.FILE} is missing.")
        try:
            stops: dict[str, Any] = {
                k: frozenset(v) if isinstance(v, list) else v for k, v in about["stops"].items()
            }
            return cls(segmenter, Stops(**stops), SentenceConfig(**about["rules"]))
        except (AttributeError, KeyError, TypeError, ValueError):
            raise files.Damaged(f"{folder / FILE} is damaged.") from None

    def save(self, folder: Path) -> None:
        stops = {
            k: sorted(v) if isinstance(v, frozenset) else v for k, v in vars(self.stops).items()
        }
        # Only a word that could be an initial is ever looked up. The others may be private.
        stops["final_words"] = sorted(filter(_INITIAL.fullmatch, self.stops.final_words))
        about = {"stops": stops, "rules": self.rules.model_dump()}
        files.write_json(folder / FILE, about, version=VERSION)
        learning.write_segmenter(self.segmenter, folder)

    @functools.cached_property
    def _split(self) -> SentenceSplitter:
        language = dataclasses.replace(Language.of(self.segmenter.language), stops=self.stops)
        return SentenceSplitter(language, self.rules)
