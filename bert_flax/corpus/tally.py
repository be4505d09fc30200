"""What was read from a source, and what each filter did to it."""

import collections
import dataclasses
from typing import Any, Self

from bert_flax.language.characters import split_at_spaces

EXAMPLES = 5
_EXAMPLE_LENGTH = 160


def excerpt(text: str, place: int) -> str:
    """The text from a little before `place`, so that an example shows what stands there."""
    return f"…{text[place - 40 : place + _EXAMPLE_LENGTH]}" if place > 40 else text


@dataclasses.dataclass
class Effect:
    changed: int = 0  # paragraphs
    dropped: int = 0  # records, documents, paragraphs or sentences, whichever the filter judges
    words: int = 0  # lost
    examples: list[str] = dataclasses.field(default_factory=list)


@dataclasses.dataclass
class Tally:
    documents: int = 0
    words: int = 0
    filters: dict[str, Effect] = dataclasses.field(default_factory=dict)
    languages: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    # Words that seem to be in another language, and are kept since that is not sure.
    doubtful: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> Self:
        """From its fields as JSON holds them."""
        filters = {name: Effect(**effect) for name, effect in fields["filters"].items()}
        languages = collections.Counter(fields["languages"])
        doubtful = collections.Counter(fields["doubtful"])
        return cls(fields["documents"], fields["words"], filters, languages, doubtful)

    def drop(self, name: str, text: str, example: str | None = None) -> None:
        effect = self._note(name, example or text)
        effect.dropped += 1
        effect.words += len(split_at_spaces(text))

    def change(self, name: str, before: str, after: str) -> None:
        first = next(
            (at for at, (a, b) in enumerate(zip(before, after, strict=False)) if a != b), len(after)
        )
        effect = self._note(name, excerpt(before, first))
        effect.changed += 1
        effect.words += len(split_at_spaces(before)) - len(split_at_spaces(after))

    def add(self, other: Self) -> None:
        self.documents += other.documents
        self.words += other.words
        self.languages += other.languages
        self.doubtful += other.doubtful
        for name, theirs in other.filters.items():
            ours = self.filters.setdefault(name, Effect())
            ours.changed += theirs.changed
            ours.dropped += theirs.dropped
            ours.words += theirs.words
            ours.examples = list(dict.fromkeys(ours.examples + theirs.examples))[:EXAMPLES]

    def plain(self) -> dict[str, Any]:
        return {
            "read": {"documents": self.documents, "words": self.words},
            "filters": {name: dataclasses.asdict(effect) for name, effect in self.filters.items()},
            "other_languages": dict(self.languages.most_common()),
            "doubtful_languages": dict(self.doubtful.most_common()),
        }

    def _note(self, name: str, example: str) -> Effect:
        effect = self.filters.setdefault(name, Effect())
        if len(effect.examples) < EXAMPLES:
            shown = example if name == "malformed" else example[:_EXAMPLE_LENGTH]
            effect.examples = list(dict.fromkeys([*effect.examples, shown.replace("\n", " ")]))
        return effect
