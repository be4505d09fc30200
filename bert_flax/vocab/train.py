"""Learning a cased unigram vocabulary from the whole corpus, and measuring it."""

import collections
import dataclasses
import functools
import importlib
import io
import logging
import math
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
import sentencepiece
from pydantic import Field

from bert_flax import files
from bert_flax.corpus.stored import Corpus
from bert_flax.errors import UserError
from bert_flax.files import Path
from bert_flax.language import Language
from bert_flax.parallel import interruptibly
from bert_flax.progress import track
from bert_flax.settings import Settings
from bert_flax.vocab.alphabet import language_of, warn_of_lost
from bert_flax.vocab.tokenizer import (
    BYTE_PIECES,
    SPECIAL_PIECES,
    WORD_START,
    SpecialIds,
    Tokenizer,
    WordCutter,
)

log = logging.getLogger(__name__)


VERSION = 1  # of stats.json
MOST_WORDS = 1_000_000  # distinct ones
_LONGEST_WORD = 256  # characters; a longer one is learnt in parts
MOST_WRITTEN_OUT = 80_000_000  # bytes
_MOST_REPEATS = 1000
_THREADS = 16  # fixed, since the order of its sums, and so the vocabulary, depends on the number


class VocabConfig(Settings):
    size: int = Field(50_000, gt=len(SPECIAL_PIECES), le=1_000_000)
    """The number of pieces, the five special ones included. With `lossless`, the most."""
    character_coverage: float = Field(0.9995, ge=0.98, le=1)
    """The share of the text's characters that get a piece. The rarest become [UNK], or bytes."""
    lossless: bool = True
    """Give every letter of the alphabet a piece, and spell any other character in bytes."""


@dataclasses.dataclass(frozen=True)
class _Text:
    """What SentencePiece learns from."""

    counts: Mapping[str, int]
    unit: int  # the least count
    required: str  # the characters that must get a piece
    joins_scripts: bool
    separators: int = 0  # how many pieces the size may grow by, to fit the script's separators


def train_vocabulary(
    config: VocabConfig, corpus: Corpus, folder: Path, language: str = "und"
) -> Tokenizer:
    written = language_of(corpus, language)
    cutter = WordCutter.of(written, config.lossless)
    counts, unit = count_words(corpus, cutter)
    log.info("vocab: learning from %s distinct words", f"{len(counts):,}")
    required = _required(written) if config.lossless else ""
    text = _Text(counts, unit, required, cutter.joins_scripts, len(written.separators))
    model = _sentencepiece(config, text, _candidates(config, text))
    learnt = sentencepiece.SentencePieceProcessor(model_proto=model)
    if len(learnt) < config.size and config.lossless:
        log.info("vocab: the text gives only %s pieces", f"{len(learnt):,}")
    elif len(learnt) < config.size:
        raise UserError(
            f"vocab.size: this corpus has too little text for {config.size} pieces. "
            f"Set it to {len(learnt)} or less."
        )
    pieces = ((learnt.id_to_piece(index), learnt.get_score(index)) for index in range(len(learnt)))
    tokenizer = Tokenizer.from_unigram(pieces, cutter, byte_fallback=config.lossless)
    files.write(folder / "sentencepiece.model", model)
    save_vocabulary(tokenizer, corpus, folder)
    warn_of_lost(tokenizer, written, "`vocab.lossless: true` keeps them.")
    return tokenizer


def lossless_sizes(sentences: Iterable[str], language: Language) -> tuple[int, int]:
    """The fewest pieces that a lossless vocabulary of this text needs, and the most it can have."""
    cutter = WordCutter.of(language, lossless=True)
    counts = collections.Counter(word for sentence in sentences for word in cutter(sentence))
    text = _Text(counts, 1, _required(language), cutter.joins_scripts)
    model = _sentencepiece(VocabConfig(size=200_000, lossless=True), text)
    characters = {WORD_START, *text.required, *"".join(counts)}
    fewest = len(SPECIAL_PIECES) + len(BYTE_PIECES) + len(characters)
    most = len(sentencepiece.SentencePieceProcessor(model_proto=model))
    return min(fewest, most), most


def _required(language: Language) -> str:
    return "".join(sorted(language.alphabet | set(language.separators)))


def _candidates(config: VocabConfig, text: _Text) -> list[str]:
    """Seed pieces for SentencePiece to choose among. A small corpus needs none.

    To find seeds itself, SentencePiece writes out each word as often as it is counted, and needs 13
    bytes of memory for each byte. So they are found from scaled-down counts, and the final
    training chooses among them by the true counts.
    """
    size = sum((len(word.encode()) + 3) * count for word, count in text.counts.items())
    if size <= MOST_WRITTEN_OUT:
        return []
    scaled = {word: -(-count * MOST_WRITTEN_OUT // size) for word, count in text.counts.items()}
    ample = config.model_copy(update={"size": 4 * config.size, "character_coverage": 1})
    model = _sentencepiece(ample, dataclasses.replace(text, counts=scaled, unit=1))
    seeds = sentencepiece.SentencePieceProcessor(model_proto=model)
    return [
        f"{seeds.id_to_piece(index)}\t{math.ceil(size * math.exp(seeds.get_score(index)))}\n"
        for index in range(len(SPECIAL_PIECES), len(seeds))
        # It adds the characters and the bytes itself.
        if len(seeds.id_to_piece(index)) > 1 and not seeds.is_byte(index)
    ]


def _rows(word: str, count: int, unit: int) -> Iterator[str]:
    """Rows of text and frequency that add up to `count` of the word, where the rarest has `unit`.

    SentencePiece takes its candidate pieces from what repeats in the rows' text. From one row a
    word it would never propose "▁,", and need 17% more pieces.
    """
    repeats = min(count // unit, math.isqrt(count // unit) + 1, _MOST_REPEATS)
    frequency, rest = divmod(count, repeats)
    yield f"{' '.join([word] * repeats)}\t{frequency}\n"
    if rest:
        yield f"{word}\t{rest}\n"


def _sentencepiece(config: VocabConfig, text: _Text, candidates: Sequence[str] = ()) -> bytes:
    model = io.BytesIO()
    special = SpecialIds()
    temporary = functools.partial(tempfile.NamedTemporaryFile, "w", encoding="utf-8")
    with temporary() as table, temporary() as seeds:
        seeds.writelines(candidates)
        seeds.flush()
        for word in sorted(text.counts):
            table.writelines(_rows(word, text.counts[word], text.unit))
        table.flush()
        train = functools.partial(
            sentencepiece.SentencePieceTrainer.train,
            input=table.name,
            input_format="tsv",
            seed_sentencepieces_file=seeds.name if candidates else "",
            model_writer=model,
            model_type="unigram",
            vocab_size=config.size,
            hard_vocab_limit=False,
            max_sentence_length=2**30,  # bytes; it skips longer rows in silence
            character_coverage=config.character_coverage,
            required_chars=text.required,
            byte_fallback=config.lossless,
            split_by_unicode_script=not text.joins_scripts,
            normalization_rule_name="identity",  # the cutter has normalised the words
            pad_id=special.pad,
            pad_piece=SPECIAL_PIECES[special.pad],
            unk_id=special.unk,
            unk_piece=SPECIAL_PIECES[special.unk],
            bos_id=-1,
            eos_id=-1,
            control_symbols=list(SPECIAL_PIECES[special.cls :]),
            num_threads=_THREADS,
            minloglevel=2,
        )
        try:
            interruptibly(train)
        except (RuntimeError, ValueError) as error:
            if needed := re.search(r"smaller than required_chars\. \d+ vs (\d+)", str(error)):
                if config.size < int(needed[1]) <= config.size + text.separators:
                    larger = config.model_copy(update={"size": int(needed[1])})
                    return _sentencepiece(larger, text, candidates)
                what = "the alphabet, the bytes and " if config.lossless else ""
                raise UserError(
                    f"vocab.size: {what}the corpus's characters alone need {needed[1]} pieces. "
                    "Raise it, or lower vocab.character_coverage."
                ) from None
            raise
    return _without_paths(model.getvalue())


def _without_paths(model: bytes) -> bytes:
    """The model without the temporary files' names, so that every build has the same bytes."""
    parsed = importlib.import_module("sentencepiece.sentencepiece_model_pb2").ModelProto()
    parsed.ParseFromString(model)
    parsed.trainer_spec.ClearField("input")
    parsed.trainer_spec.ClearField("seed_sentencepieces_file")
    return parsed.SerializeToString()


def count_words(
    corpus: Corpus, cutter: WordCutter | None = None
) -> tuple[collections.Counter[str], int]:
    """The words' counts, and the smallest count: above 1 if rare words had to be sampled."""
    cutter = cutter or WordCutter.bert()
    spaced: collections.Counter[str] = collections.Counter()
    counts: collections.Counter[str] = collections.Counter()
    random = np.random.default_rng(0)
    total = corpus.total("train").documents
    for document in track(corpus.documents("train"), "vocab, counting", total, "documents"):
        spaced.update(" ".join(document).split(" "))
        if len(spaced) > 2 * MOST_WORDS:
            _move_counts(spaced, counts, cutter)
            counts = _sample_rare_words(counts, 4 * MOST_WORDS, random)
    _move_counts(spaced, counts, cutter)
    counts = _sample_rare_words(counts, MOST_WORDS, random)
    return counts, min(counts.values(), default=1)


def _move_counts(
    spaced: collections.Counter[str], counts: collections.Counter[str], cutter: WordCutter
) -> None:
    """Normalise and cut each distinct string once, and move its count to `counts`."""
    while spaced:
        text, count = spaced.popitem()
        for word in cutter(text):
            for start in range(0, len(word), _LONGEST_WORD):
                counts[word[start : start + _LONGEST_WORD]] += count


def _sample_rare_words(
    counts: collections.Counter[str], most: int, random: np.random.Generator
) -> collections.Counter[str]:
    """At most `most` words. Rare ones are sampled, and keep their expected counts."""
    if len(counts) <= most:
        return counts
    values = np.fromiter(counts.values(), np.int64)
    floor = 2
    while np.minimum(values / floor, 1).sum() > most:
        floor += floor // 4 + 1
    chosen = zip(counts.items(), random.random(len(values)) * floor < values, strict=True)
    return collections.Counter({word: max(n, floor) for (word, n), is_kept in chosen if is_kept})


def save_vocabulary(tokenizer: Tokenizer, corpus: Corpus, folder: Path) -> None:
    tokenizer.save(folder)
    files.write_json(folder / "stats.json", measure(tokenizer, corpus), version=VERSION)


def measure(
    tokenizer: Tokenizer, corpus: Corpus, title: str = "vocab: on held-out text"
) -> dict[str, float]:
    pieces = unknown = 0
    for document in corpus.documents("valid"):
        for ids in tokenizer.encode(document):
            pieces += len(ids)
            unknown += ids.count(tokenizer.special.unk)
    per_word = pieces / max(corpus.total("valid").words, 1)
    unknown_rate = unknown / max(pieces, 1)
    log.info(f"{title}, {per_word:.2f} pieces per word, {unknown_rate:.3%} of them unknown")
    return {"size": tokenizer.size, "pieces_per_word": per_word, "unknown_rate": unknown_rate}
