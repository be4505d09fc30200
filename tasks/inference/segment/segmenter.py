"""From raw text to sentences of words, each with its place in the text."""

import bisect
import dataclasses
import functools
import itertools
import operator
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Self

import pydantic
import regex

from bert_flax import files
from bert_flax.corpus.sentences import SentenceConfig, SentenceSplitter
from bert_flax.errors import UserError
from bert_flax.files import Path
from bert_flax.language import Language
from bert_flax.language.characters import is_unspaced
from bert_flax.language.stops import Stops
from tasks.inference.segment import unspaced as phrases
from tasks.inference.segment.affixes import Affixed, Affixes
from tasks.inference.segment.atoms import Atom, InnerStops, atoms_of, default_joins, fold
from tasks.inference.segment.marks import MarkRules
from tasks.inference.segment.multiword import MultiwordTokens, Token, range_joints
from tasks.inference.segment.unspaced import Offsets, Phrases, UnspacedWords
from tasks.kinds.example import Inputs, hashed, hashes, visible, visible_places
from tasks.kinds.spans import SpanWords

VERSION = 2  # version 1 has words where this has their hashes
FILE = "segmenter.json"
RULES_VERSION = 1
RULES_FILE = "sentences.json"

_INITIAL = regex.compile(r"\X{1,2}")
_ADDRESS = regex.compile(
    r"(?<![\w.+-])(?:(?:(?:https?|ftp)://|www\.)[!#-;=?-~]*[A-Za-z\d/]"
    r"|[\w.+-]{1,64}@[A-Za-z\d-]++(?:\.[A-Za-z\d-]++)+)",
    regex.IGNORECASE | regex.ASCII,
)
_CUT_ADDRESS = regex.compile(r"\bhttps? :|\bwww \.|\w \. (?:com|org)\b", regex.IGNORECASE)
_BLANK_LINE = regex.compile(r"(?>\r\n?|\n)[^\S\r\n]*+[\r\n]")
_CHARACTER = regex.compile(r"\X")
_SPACES = regex.compile(r" {2,}")


class Word(NamedTuple):
    """`text[start:end]` is the word as written. Both words of `del` span the whole token."""

    form: str  # as the training set would spell it
    start: int
    end: int


@dataclasses.dataclass(frozen=True)
class Segmenter:
    language: str
    """A code with its script, such as `uz_Latn`."""
    keeps_addresses: bool
    uses_underscores: bool
    marks: MarkRules
    unspaced: UnspacedWords
    phrases: Phrases
    multiword: MultiwordTokens
    stops: InnerStops
    joints: list[str] = dataclasses.field(default_factory=list)
    """The patterns, from `range_joints`, of touching words that CoNLL-U writes as one token."""
    affixes: Affixes = dataclasses.field(default_factory=Affixes)
    is_hashed: bool = False

    @classmethod
    def learn(
        cls, code: str, sentences: Sequence[Inputs], tokens: Sequence[Sequence[Token]] = ()
    ) -> Self:
        """From a training set's words, or from its `tokens` if it tells how they were written."""
        tokens = tokens or [[Token(word, (word,)) for word in s] for s in sentences]
        joints = range_joints(tokens)
        tokens = [[part for token in s for part in _cut_at_marks(token)] for s in tokens]
        written = [tuple(token.text for token in sentence) for sentence in tokens]
        uses_underscores = phrases.uses_underscores(written)
        if uses_underscores:
            written = [tuple(map(phrases.with_spaces, sentence)) for sentence in written]
        text = "\n".join(map(" ".join, written))
        language = Language.of(code, text)
        whole = sum(bool(_ADDRESS.fullmatch(word)) for sentence in written for word in sentence)
        segmenter = cls(
            f"{language.code}_{language.script}",
            whole >= len(_CUT_ADDRESS.findall(text)),
            uses_underscores,
            MarkRules.learn(written),
            UnspacedWords.learn(written, language),
            Phrases.learn(written),
            MultiwordTokens.learn(tokens),
            InnerStops.learn(written),
            joints,
        )
        return segmenter.with_hashes()

    def with_hashes(self) -> Self:
        """The rules by the hashes of the words that they name, which is how they are looked up."""
        if self.is_hashed:
            return self
        return dataclasses.replace(
            self,
            marks=self.marks.with_hashes(),
            unspaced=self.unspaced.with_hashes(),
            phrases=self.phrases.with_hashes(),
            multiword=self.multiword.with_hashes(),
            stops=self.stops.with_hashes(),
            joints=hashes(self.joints),
            is_hashed=True,
        )

    def with_affixes(self, texts: Iterable[SpanWords]) -> Self:
        """A segmenter that also cuts words where these texts' spans start or end inside them."""
        words = (word for text in texts for word in _affixed(text, self._spans(text.text)))
        return dataclasses.replace(self, affixes=Affixes.learn(words))

    def words(self, text: str) -> list[Word]:
        spans = self.phrases.join(text, self._without_affixes(text, self._spans(text)))
        return [word for start, end in spans for word in self._words_of(text, start, end)]

    def sentences(self, text: str, split: Callable[[str], list[str]]) -> list[list[Word]]:
        """The text's words, in the sentences that `split` proposes.

        A proposed end is ignored inside a word, and after a stop that belongs to a word, as in
        `Dr.`. A blank line always ends a sentence, as after a headline.
        """
        # `split` may change the spaces, so its sentences are found by counting other characters.
        inked = itertools.compress(itertools.count(1), map(operator.not_, map(str.isspace, text)))
        sizes = (len("".join(sentence.split())) for sentence in split(text))
        proposed = [next(itertools.islice(inked, size - 1, None)) for size in sizes if size]
        words = self.words(text)
        sentences, upcoming = [words[:1]] if words else [], proposed[::-1]
        for word, following in itertools.pairwise(words):
            while upcoming and upcoming[-1] < word.end:
                upcoming.pop()
            if upcoming and upcoming[-1] <= following.start:
                before = sentences[-1][-2].form if len(sentences[-1]) > 1 else ""
                if not self.stops.goes_on(before, word.form):
                    sentences.append([])
            has_gap = following.start - word.end > 1
            if has_gap and sentences[-1] and _BLANK_LINE.search(text, word.end, following.start):
                sentences.append([])
            sentences[-1].append(following)
        return sentences

    def tokens(self, words: Sequence[Word]) -> list[list[Word]]:
        """A sentence's words, grouped into tokens. CoNLL-U gives a group of several a range."""
        tokens = [[word] for word in words[:1]]
        for word, following in itertools.pairwise(words):
            if not (following.start < word.end or self._is_joint(word, following)):
                tokens.append([])
            tokens[-1].append(following)
        return tokens

    def _is_joint(self, word: Word, following: Word) -> bool:
        forms = fold(word.form), fold(following.form)
        return (
            following.start == word.end
            and not self._joints.isdisjoint(map(hashed, (f"{forms[0]} *", f"* {forms[1]}")))
            and all(any(map(str.isalnum, form)) and " " not in form for form in forms)
        )

    @functools.cached_property
    def _joints(self) -> frozenset[str]:
        return frozenset(self.joints)

    @functools.cached_property
    def _language(self) -> Language:
        return Language.of(self.language)

    def _spans(self, text: str) -> list[Offsets]:
        atoms = atoms_of(text)
        default = default_joins(self._language, text, atoms)
        joins = default.copy()
        self.marks.apply(atoms, joins)
        self.multiword.keep_clitics(atoms, joins)
        self.unspaced.apply(atoms, default, joins)
        if self.keeps_addresses and any(sign in text.lower() for sign in ("@", "://", "www.")):
            _join_addresses(text, atoms, joins)
        spans: list[Offsets] = []
        by_character = self.unspaced.by_character
        for atom, is_joined in zip(atoms, joins, strict=True):
            if atom.category in by_character and not is_joined:
                characters = _CHARACTER.finditer(text, pos=atom.start, endpos=atom.end)
                spans += (character.span() for character in characters)
            else:
                spans.append((spans.pop()[0] if is_joined and spans else atom.start, atom.end))
        return spans

    def _without_affixes(self, text: str, spans: list[Offsets]) -> list[Offsets]:
        if not self.affixes.sides:
            return spans
        parts: list[Offsets] = []
        for start, end in spans:
            word = text[start:end]
            cuts = [] if is_unspaced(word) else self.affixes.cuts(word)
            parts += itertools.pairwise([start, *(start + cut for cut in cuts), end])
        return parts

    def _words_of(self, text: str, start: int, end: int) -> list[Word]:
        token = text[start:end]
        parts = self.multiword.expand(token)
        if not parts:
            return [Word(self._form(token), start, end)]
        if "".join(parts) != fold(token):
            forms = (_in_case_of(token, part, is_first=not n) for n, part in enumerate(parts))
            return [Word(form, start, end) for form in forms]
        edges = itertools.pairwise(_edges(token, parts))
        return [Word(self._form(token[a:b]), start + a, start + b) for a, b in edges]

    def _form(self, written: str) -> str:
        form = unicodedata.normalize("NFC", written)
        form = _SPACES.sub(" ", form) if "  " in form else form
        return phrases.with_underscores(form) if self.uses_underscores else form


def write_segmenter(segmenter: Segmenter, folder: Path) -> None:
    files.write_json(folder / FILE, dataclasses.asdict(segmenter), version=VERSION)


def load_segmenter(folder: Path) -> Segmenter | None:
    """None if the folder has no segmenter."""
    if not (folder / FILE).exists():
        return None
    content = files.read_json(folder / FILE, version=VERSION)
    try:
        return parse_segmenter(content)
    except pydantic.ValidationError:
        raise UserError(f"{folder / FILE} is damaged. Remove it, and it is learnt again.") from None


def parse_segmenter(content: dict[str, Any]) -> Segmenter:
    return pydantic.TypeAdapter(Segmenter).validate_python(content).with_hashes()


@dataclasses.dataclass(frozen=True)
class Cutter:
    """How a predictor cuts raw text into sentences of words."""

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
        about = files.read_json(folder / RULES_FILE, version=RULES_VERSION)
        segmenter = load_segmenter(folder)
        if not segmenter:
            raise files.Damaged(f"{folder / FILE} is missing.")
        try:
            stops: dict[str, Any] = {
                k: frozenset(v) if isinstance(v, list) else v for k, v in about["stops"].items()
            }
            return cls(segmenter, Stops(**stops), SentenceConfig(**about["rules"]))
        except (AttributeError, KeyError, TypeError, ValueError):
            raise files.Damaged(f"{folder / RULES_FILE} is damaged.") from None

    def save(self, folder: Path) -> None:
        stops = {
            k: sorted(v) if isinstance(v, frozenset) else v for k, v in vars(self.stops).items()
        }
        # Only a word that could be an initial is ever looked up. The others may be private.
        stops["final_words"] = sorted(filter(_INITIAL.fullmatch, self.stops.final_words))
        about = {"stops": stops, "rules": self.rules.model_dump()}
        files.write_json(folder / RULES_FILE, about, version=RULES_VERSION)
        write_segmenter(self.segmenter, folder)

    @functools.cached_property
    def _split(self) -> SentenceSplitter:
        language = dataclasses.replace(Language.of(self.segmenter.language), stops=self.stops)
        return SentenceSplitter(language, self.rules)


def _affixed(labelled: SpanWords, words: list[Offsets]) -> Iterator[Affixed]:
    """Each word, in the parts that its first span makes. `UnspacedWords` learns its own scripts."""
    ends = [span.end for span in labelled.spans]
    for start, end in words:
        word = labelled.text[start:end]
        if is_unspaced(word):
            continue
        following = bisect.bisect_right(ends, start)
        if following == len(ends) or labelled.spans[following].start >= end:
            yield Affixed("", word, "", is_name=False)
            continue
        first = max(labelled.spans[following].start - start, 0)
        last = ends[following] - start
        yield Affixed(word[:first], word[first:last], word[last:], is_name=True)


def _cut_at_marks(token: Token) -> list[Token]:
    """Split a token whose words meet at marks, as `John's` and `dis-moi` do, into those words.

    `MarkRules` then learns from it, and its rules apply to unseen words too.
    """
    joints = (a[-1:] + b[:1] for a, b in itertools.pairwise(token.words))
    if "".join(token.words) == token.text and not any(map(str.isalnum, joints)):
        return [Token(word, (word,)) for word in token.words]
    return [token]


def _join_addresses(text: str, atoms: list[Atom], joins: list[bool]) -> None:
    """A URL or an e-mail address is one word, and no mark beside it is part of it."""
    inside = {
        place: match.start() < place < match.end()
        for match in _ADDRESS.finditer(text)
        for place in range(match.start(), match.end() + 1)
    }
    for index, atom in enumerate(atoms) if inside else ():
        joins[index] = inside.get(atom.start, joins[index])


def _edges(token: str, parts: list[str]) -> list[int]:
    """Where the folded parts start and end in the token, whose accents may be typed apart."""
    places = {len(fold(token[:place])): place for place in range(len(token) + 1)}
    sizes = itertools.accumulate(map(len, parts))
    return sorted({0, len(token), *(places.get(size, 0) for size in sizes)})


def _in_case_of(token: str, word: str, *, is_first: bool) -> str:
    if token.isupper() and len(token) > 1:
        return word.upper()
    return word.capitalize() if is_first and token[0].isupper() else word
