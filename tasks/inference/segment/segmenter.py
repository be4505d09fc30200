"""From raw text to sentences of words, each with its place in the text."""

import dataclasses
import functools
import itertools
import operator
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, Self

import pydantic
import regex

from bert_flax import files
from bert_flax.corpus.sentences import SentenceConfig, SentenceSplitter
from bert_flax.files import Path
from bert_flax.language import Language, Stops
from tasks.inference.segment import multiword
from tasks.inference.segment.affixes import Affixes
from tasks.inference.segment.atoms import Atom, Offsets, atoms_of, fold, joins_within
from tasks.inference.segment.marks import InnerStops, MarkRules
from tasks.inference.segment.multiword import MultiwordTokens, Phrases, Token
from tasks.inference.segment.unspaced import UnspacedWords
from tasks.kinds.example import Inputs, hashed, hashed_keys, visible, visible_places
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
    joints: frozenset[str] = frozenset()
    """The patterns, from `range_joints`, of touching words that CoNLL-U writes as one token."""
    affixes: Affixes = dataclasses.field(default_factory=Affixes)
    is_hashed: bool = False

    @classmethod
    def learn(
        cls, code: str, sentences: Sequence[Inputs], tokens: Sequence[Sequence[Token]] = ()
    ) -> Self:
        """From a training set's words, or from its `tokens` if it tells how they were written."""
        tokens = tokens or [[Token(word, (word,)) for word in s] for s in sentences]
        joints = multiword.range_joints(tokens)
        tokens = [[part for token in s for part in _cut_at_marks(token)] for s in tokens]
        written = [tuple(token.text for token in sentence) for sentence in tokens]
        uses_underscores = multiword.uses_underscores(written)
        if uses_underscores:
            written = [tuple(map(multiword.with_spaces, sentence)) for sentence in written]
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
            _hashed(self, "joints"),
            marks=_hashed(self.marks, "rules"),
            unspaced=_hashed(self.unspaced, "words", "weights"),
            phrases=_hashed(self.phrases, "known", "titles"),
            multiword=_hashed(self.multiword.with_places(), "tokens", "words"),
            stops=_hashed(self.stops, "abbreviations"),
            is_hashed=True,
        )

    def with_affixes(self, texts: Iterable[SpanWords]) -> Self:
        """A segmenter that also cuts words where these texts' spans start or end inside them."""
        affixes = Affixes.learn((text, self._spans(text.text)) for text in texts)
        return dataclasses.replace(self, affixes=affixes)

    def words(self, text: str) -> list[Word]:
        spans = self.phrases.join(text, self.affixes.cut(text, self._spans(text)))
        return [word for start, end in spans for word in self._words_of(text, start, end)]

    def sentences(self, text: str, split: Callable[[str], list[str]]) -> list[list[Word]]:
        """The text's words, in the sentences that `split` proposes.

        A proposed end is ignored inside a word, and after a stop that belongs to a word, as in
        `Dr.`. A blank line always ends a sentence, as after a headline.
        """
        # `split` may change the spaces, so its sentences are found by counting other characters.
        inked = itertools.compress(itertools.count(1), map(operator.not_, map(str.isspace, text)))
        sizes = (len("".join(sentence.split())) for sentence in split(text))
        proposed = {next(itertools.islice(inked, size - 1, None)) for size in sizes if size}
        words = self.words(text)
        sentences = [words[:1]] if words else []
        for word, following in itertools.pairwise(words):
            if not proposed.isdisjoint(range(word.end, following.start + 1)):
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
            and not self.joints.isdisjoint(map(hashed, (f"{forms[0]} *", f"* {forms[1]}")))
            and all(any(map(str.isalnum, form)) and " " not in form for form in forms)
        )

    @functools.cached_property
    def _language(self) -> Language:
        return Language.of(self.language)

    def _spans(self, text: str) -> list[Offsets]:
        atoms = atoms_of(text)
        default = joins_within(atoms, self._language.word_spans(text))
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
        return multiword.with_underscores(form) if self.uses_underscores else form


def _hashed(rules: Any, *fields: str) -> Any:
    for field in fields:
        words = getattr(rules, field)
        hashes = hashed_keys(words) if isinstance(words, dict) else frozenset(map(hashed, words))
        rules = dataclasses.replace(rules, **{field: hashes})
    return rules


def as_json(rules: Segmenter | Stops) -> dict[str, Any]:
    def with_sorted_sets(fields: list[tuple[str, Any]]) -> dict[str, Any]:
        return {name: sorted(v) if isinstance(v, frozenset) else v for name, v in fields}

    return dataclasses.asdict(rules, dict_factory=with_sorted_sets)


def write_segmenter(segmenter: Segmenter, folder: Path) -> None:
    files.write_json(folder / FILE, as_json(segmenter), version=VERSION)


def load_segmenter(folder: Path) -> Segmenter | None:
    """None if the folder has no segmenter."""
    if not (folder / FILE).exists():
        return None
    content = files.read_json(folder / FILE, version=VERSION)
    try:
        return parse_segmenter(content)
    except pydantic.ValidationError:
        raise files.Damaged(f"{folder / FILE} is damaged.") from None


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
        segmenter = parse_segmenter(files.read_json(folder / FILE, version=VERSION))
        stops = pydantic.TypeAdapter(Stops).validate_python(about["stops"])
        return cls(segmenter, stops, SentenceConfig.model_validate(about["rules"]))

    def save(self, folder: Path) -> None:
        stops = as_json(self.stops)
        # Only a word that could be an initial is ever looked up. The others may be private.
        stops["final_words"] = sorted(filter(_INITIAL.fullmatch, self.stops.final_words))
        about = {"stops": stops, "rules": self.rules.model_dump()}
        files.write_json(folder / RULES_FILE, about, version=RULES_VERSION)
        write_segmenter(self.segmenter, folder)

    @functools.cached_property
    def _split(self) -> SentenceSplitter:
        language = dataclasses.replace(Language.of(self.segmenter.language), stops=self.stops)
        return SentenceSplitter(language, self.rules)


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
