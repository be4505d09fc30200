"""Text as people type it: in lower case, in capitals, or without its marks."""

import functools
import unicodedata
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

import icu
import regex

from tasks.kinds.context import InContext, changed, in_runs
from tasks.kinds.example import Example, Inputs
from tasks.kinds.kind import Kind

# In other scripts, such as those of India, the marks are vowels that nobody leaves out. Nor do
# they leave out the mark of й or a hamza.
_OPTIONAL = (
    r"(?<=[\p{Latin}\p{Greek}\p{Cyrillic}\p{Arabic}\p{Hebrew}\p{Syriac}]\p{Mn}{,4})"
    r"(?!(?<=\p{Cyrillic})\u0306|[\u0653-\u0655])\p{Mn}"
)
_MARK = regex.compile(_OPTIONAL)
_MARK_ABOVE = regex.compile(_OPTIONAL + r"(?<=\p{ccc=230})")
_SPECIAL_LETTER = regex.compile(r"[\p{Latin}--\p{ASCII}]", regex.V1)
_UNKNOWN_TO_ICU = str.maketrans("ɔƆəƏǝƎɣƔ", "oOeEeEgG")

_LEAST_CHANGED = 0.02  # of the words. A style that changes fewer is not worth its time
_STRETCH = 8  # neighbouring sentences that are copied together, and so keep their context
_SMALL = 500  # items. A smaller training set is cheap, and has up to three times the share copied


def without_marks(text: str) -> str:
    """The text without accents, tones and vowel points, and with d for ɗ and e for ɛ."""
    if text.isascii():
        return text
    return _SPECIAL_LETTER.sub(lambda match: _plain_letter(match[0]), _without(_MARK, text))


def _without(marks: regex.Pattern[str], text: str) -> str:
    return unicodedata.normalize("NFC", marks.sub("", unicodedata.normalize("NFD", text)))


@functools.cache
def _plain_letter(letter: str) -> str:
    latin = icu.Transliterator.createInstance("Latin-ASCII")
    return latin.transliterate(letter.translate(_UNKNOWN_TO_ICU))


class Style(NamedTuple):
    case: Callable[[str], str] = str
    marks: Callable[[str], str] = str

    def __call__(self, inputs: Inputs) -> Inputs:
        return tuple(unicodedata.normalize("NFC", self.case(self.marks(text))) for text in inputs)

    def of_all(self, inputs: Sequence[Inputs]) -> list[Inputs]:
        return changed(inputs, self.__call__)


LOWER_CASE = "lower case"
CAPITALS = "capitals"
NO_MARKS = "no marks"
STYLES = {
    LOWER_CASE: Style(str.lower),
    CAPITALS: Style(str.upper),
    NO_MARKS: Style(marks=without_marks),
}
# Each is the names that a copy serves, its style, and the share of the training set that gets one.
_COPIES = [
    ({LOWER_CASE}, STYLES[LOWER_CASE], 0.2),
    ({CAPITALS}, STYLES[CAPITALS], 0.1),
    ({NO_MARKS}, STYLES[NO_MARKS], 0.2),
    ({NO_MARKS}, Style(marks=functools.partial(_without, _MARK_ABOVE)), 0.1),  # as tones are
    ({LOWER_CASE, NO_MARKS}, Style(str.lower, without_marks), 0.1),
]


def styles_of(examples: Sequence[Example]) -> tuple[str, ...]:
    """The names of the styles that make a difference to this text."""
    sample = examples[:: 1 + len(examples) // 1000]
    words = tuple(word for inputs, _ in sample for text in inputs for word in text.split()[:100])

    def differs(style: Style) -> bool:
        return sum(map(str.__ne__, words, style(words))) > _LEAST_CHANGED * len(words)

    return tuple(name for name, style in STYLES.items() if differs(style))


def typed_copies(kind: Kind, examples: Sequence[Example], names: Collection[str]) -> list[Example]:
    """Copies of some of the examples in these styles, to train on beside them."""
    has_neighbours = len(examples) > _SMALL and isinstance(examples[0].inputs, InContext)
    scale = min(3, max(1, _SMALL / len(examples)))
    copies = []
    for style, chosen in _draws(len(examples), names, _STRETCH if has_neighbours else 1, scale):
        inputs = in_runs(style.of_all([examples[index].inputs for index in chosen]))
        labels = (kind.respelt(examples[index].labels, style.marks) for index in chosen)
        pairs = zip(chosen, map(Example, inputs, labels), strict=True)
        copies += [copy for index, copy in pairs if copy != examples[index]]
    return copies


def partly_typed(inputs: Sequence[Inputs], names: Collection[str]) -> list[Inputs]:
    mixed = list(inputs)
    for style, chosen in _draws(len(inputs), names, stretch=1, scale=0.4):
        for index in chosen:
            mixed[index] = style(inputs[index])
    return mixed


def _draws(
    count: int, names: Collection[str], stretch: int, scale: float
) -> Iterator[tuple[Style, list[int]]]:
    """The items for each style. Steps of the golden ratio spread them evenly over any file."""
    start = 0.0
    for needed, style, share in _COPIES:
        if needed.issubset(names):
            points = ((index // stretch * 0.618034 - start) % 1 for index in range(count))
            yield style, [index for index, point in enumerate(points) if point < scale * share]
            start += scale * share
