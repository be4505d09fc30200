"""A list of names with their types, which overrides what a model finds."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Self

from bert_flax.errors import UserError, suggestion
from bert_flax.files import Path
from tasks.data.fields import Columns
from tasks.kinds import KINDS
from tasks.kinds.example import ColumnsError, Example, Inputs, Labels, has_one_case
from tasks.kinds.spans import Chunk, chunks, tags_of
from tasks.kinds.styles import without_marks

_NO_ENTITY = "O"


class Names:
    def __init__(self, types: Mapping[str, str]) -> None:
        self.types = types  # by name
        self._by_key: dict[str, list[str]] = {}
        for name in types:
            self._by_key.setdefault(_bare(name).casefold(), []).append(name)
        self._starts = {key[:end] for key in self._by_key for end in range(1, len(key) + 1)}

    @classmethod
    def read(cls, path: Path, tags: Sequence[str]) -> Self:
        """From a table of names and types. `tags` are the task's."""
        known = {name.lower(): name for name in (_NO_ENTITY, *(tag[2:] for tag in tags)) if name}
        types: dict[str, str] = {}
        for (name, *_), (given,) in _rows(path):
            if given.lower() not in known:
                hint = suggestion(given, known.values())
                raise UserError(f"{path}: `{name}` has the type `{given}`. {hint}")
            if types.setdefault(name, known[given.lower()]) != known[given.lower()]:
                raise UserError(f"{path}: `{name}` is both {types[name]} and {given}. Keep one.")
        return cls(types)

    def over(self, words: Inputs, tags: Labels, scores: list[float]) -> tuple[Labels, list[float]]:
        """The tags with the listed names in them, and each entity's score. A name's is 1."""
        listed = list(self._find(words))
        taken = {place for start, end, _ in listed for place in range(start, end)}
        guessed = zip(chunks(tags), scores, strict=True)
        entities = [(span, score) for span, score in guessed if taken.isdisjoint(range(*span[:2]))]
        entities += [(span, 1.0) for span in listed if span[2] != _NO_ENTITY]
        entities.sort()
        return tags_of([span for span, _ in entities], len(words)), [score for _, score in entities]

    def _find(self, words: Inputs) -> Iterator[Chunk]:
        """The longest names, from the left. Case counts, unless the sentence has only one."""
        case = str.casefold if has_one_case(words) else str
        keys = [_bare(word).casefold() for word in words]
        start = 0
        while start < len(keys):
            name = None
            key = ""
            for end in range(start + 1, len(keys) + 1):
                key += keys[end - 1]
                if key not in self._starts:
                    break
                types = self._types(case(" ".join(words[start:end])), key, case)
                if len(types) == 1:
                    name = start, end, types.pop()
            if name:
                yield name
            start = name[1] if name else start + 1

    def _types(self, written: str, key: str, case: Callable[[str], str]) -> set[str]:
        """Of names that differ only in their marks, the one that is spelt so counts."""
        alike = [name for name in self._by_key.get(key, ()) if _bare(case(name)) == _bare(written)]
        exact = [name for name in alike if _joined(case(name)) == _joined(written)]
        return {self.types[name] for name in exact or alike}


def _joined(name: str) -> str:
    """Without spaces, so that a name is found however the text is cut into words."""
    return "".join(name.replace("’", "'").split())


def _bare(name: str) -> str:
    return _joined(without_marks(name))


def _rows(path: Path) -> list[Example]:
    from tasks.data.read import NoExamples, read_examples

    if not path.is_file():
        raise UserError(f"`names`: there is no file {path}.")
    try:
        for columns in (Columns(text="name", label="type"), Columns()):
            with contextlib.suppress(ColumnsError):
                return read_examples(path, KINDS["classification"], columns)
        return read_examples(path, KINDS["classification"], Columns(text=1, label=2))
    except NoExamples:  # only its header, so far
        return []
