"""Learning a cased unigram vocabulary from the whole corpus."""

import functools
import io
import logging
import math
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence

import sentencepiece
from pydantic import Field

from bert_flax import files
from bert_flax.corpus.stored import Corpus
from bert_flax.errors import UserError
from bert_flax.files import Path
from bert_flax.settings import Settings
from bert_flax.vocab.counts import count_words
from bert_flax.vocab.measure import save_vocabulary
from bert_flax.vocab.tokenizer import SPECIAL_PIECES, SpecialIds, Tokenizer

log = logging.getLogger(__name__)

MOST_WRITTEN_OUT = 80_000_000  # bytes
_MOST_REPEATS = 1000
_THREADS = 16  # fixed, since the order of its sums, and so the vocabulary, depends on the number


class VocabConfig(Settings):
    size: int = Field(50_000, gt=len(SPECIAL_PIECES), le=1_000_000)
    """The number of pieces, the five special ones included."""
    character_coverage: float = Field(0.9995, ge=0.98, le=1)
    """The share of the text's characters that get a piece. The rarest become [UNK]."""


def train_vocabulary(config: VocabConfig, corpus: Corpus, folder: Path) -> Tokenizer:
    counts, unit = count_words(corpus)
    log.info("vocab: learning from %s distinct words", f"{len(counts):,}")
    model = _sentencepiece(config, counts, unit, _candidates(config, counts))
    learnt = sentencepiece.SentencePieceProcessor(model_proto=model)
    if len(learnt) < config.size:
        raise UserError(
            f"vocab.size: this corpus has too little text for {config.size} pieces. "
            f"Set it to {len(learnt)} or less."
        )
    tokenizer = Tokenizer.from_unigram(
        (learnt.id_to_piece(index), learnt.get_score(index)) for index in range(len(learnt))
    )
    files.write(folder / "sentencepiece.model", model)
    save_vocabulary(tokenizer, corpus, folder)
    return tokenizer


def reachable_size(counts: Mapping[str, int]) -> int:
    """The most pieces that these words can give."""
    model = _sentencepiece(VocabConfig(size=200_000), counts, 1)
    return len(sentencepiece.SentencePieceProcessor(model_proto=model))


def _candidates(config: VocabConfig, counts: Mapping[str, int]) -> list[str]:
    """For a large corpus, rows of the pieces to choose among. For a small one, none.

    To find them SentencePiece writes out each word as often as it is counted, at 13 bytes of
    memory a byte. So they come from counts scaled down, and the true counts then choose.
    """
    size = sum((len(word.encode()) + 3) * count for word, count in counts.items())
    if size <= MOST_WRITTEN_OUT:
        return []
    scaled = {word: -(-count * MOST_WRITTEN_OUT // size) for word, count in counts.items()}
    ample = config.model_copy(update={"size": 4 * config.size, "character_coverage": 1})
    found = sentencepiece.SentencePieceProcessor(model_proto=_sentencepiece(ample, scaled, 1))
    return [
        f"{found.id_to_piece(index)}\t{math.ceil(size * math.exp(found.get_score(index)))}\n"
        for index in range(len(SPECIAL_PIECES), len(found))
        if len(found.id_to_piece(index)) > 1  # it adds the characters itself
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


def _sentencepiece(
    config: VocabConfig, counts: Mapping[str, int], unit: int, candidates: Sequence[str] = ()
) -> bytes:
    model, special = io.BytesIO(), SpecialIds()
    temporary = functools.partial(tempfile.NamedTemporaryFile, "w", encoding="utf-8")
    with temporary() as table, temporary() as seeds:
        seeds.writelines(candidates)
        seeds.flush()
        table.writelines(row for word in sorted(counts) for row in _rows(word, counts[word], unit))
        table.flush()
        try:
            sentencepiece.SentencePieceTrainer.train(
                input=table.name,
                input_format="tsv",
                seed_sentencepieces_file=seeds.name if candidates else "",
                model_writer=model,
                model_type="unigram",
                vocab_size=config.size,
                hard_vocab_limit=False,
                max_sentence_length=2**30,  # bytes; it skips longer rows in silence
                character_coverage=config.character_coverage,
                normalization_rule_name="identity",  # `words` has normalised them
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
        except (RuntimeError, ValueError) as error:
            if needed := re.search(r"smaller than required_chars\. \d+ vs (\d+)", str(error)):
                raise UserError(
                    f"vocab.size: the corpus's characters alone need {needed[1]} pieces. "
                    "Raise it, or lower vocab.character_coverage."
                ) from None
            raise
    return model.getvalue()
