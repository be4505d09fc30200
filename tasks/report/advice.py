"""What would most likely raise a score, by rules of thumb on the run's figures."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from bert_flax.corpus.stored import Corpus
from bert_flax.data.store import count_pieces
from bert_flax.engine.logbook import HELD_OUT, read_rows
from tasks.config import Study
from tasks.report.outcome import Outcome
from tasks.report.parts import grouped
from tasks.systems.facts import counted

LABELS = "more labels"
TEXT = "more text"
STEPS = "more steps of pre-training"
ADAPTING = "adapting to your text"
ENCODER = "a pre-trained encoder"
REFITTING = "another learning rate or more epochs"

_FEW_ITEMS = 1000
_FEW_WORDS = 100_000_000  # under half of the paper's corpus
_FALL = 0.01  # a held-out loss that loses less than this share has levelled off
# Repeated text is about as good as new up to the first figure, and worth little beyond the second.
_FRESH_PASSES = 4
_STALE_PASSES = 40
_MANY_PIECES = 2  # to a word


class Advice(NamedTuple):
    remedy: str
    evidence: str


class Evidence(NamedTuple):
    """What the run's corpus and pre-training show, for the advice on every task."""

    corpus_words: int | None = None
    passes: float = 0  # that its BERT has made over the corpus, if it has one
    held_out: Sequence[dict[str, Any]] = ()  # the rows of that one's log
    is_adapted: bool = False


def read_evidence(study: Study) -> Evidence:
    words = Corpus.open(study.folder.corpus).total("train").words if study.corpus else None
    if not study.bert:
        return Evidence(words)
    phases = study.bert.schedule()
    positions = sum((phase.end - phase.start) * phase.batch_size * phase.length for phase in phases)
    passes = positions / count_pieces(study.folder.tokens, "train")
    return Evidence(words, passes, read_rows(study.folder.bert, HELD_OUT), bool(study.bert.init))


def advise(outcome: Outcome, system: str, evidence: Evidence) -> Advice:
    """The first rule that applies. A blend or an ensemble is advised as its best member is."""
    members = outcome.profiles[system].members
    system = next((name for name in outcome.ranked() if name in members), system)
    origin = outcome.profiles[system].origin
    origins = {profile.origin for profile in outcome.profiles.values()}
    items = f"The task has {counted(len(outcome.task.train), 'training item')}."

    if outcome.has_collapsed(system) and outcome.profiles[system].is_neural:
        return Advice(REFITTING, "A seed gave every test item the same label.")
    if outcome.mean(system, "dev") == 100:
        return Advice(LABELS, f"It makes no error on dev. {items}")
    if len(outcome.task.train) < _FEW_ITEMS:
        return Advice(LABELS, items)
    training = on_pretraining(evidence)
    if training and origin == "bert":
        return training
    if training and origin == "none" and "bert" in origins:  # it is the BERT that has room to grow
        return training._replace(remedy=f"{training.remedy} for the run's own model")
    words = evidence.corpus_words or _FEW_WORDS
    if origin == "embeddings" and words < _FEW_WORDS:
        return Advice(TEXT, f"Its embeddings saw {counted(words, 'word')}.")
    pieces = outcome.rows(system)[0]["details"].get("pieces_per_word", 0)
    if origin == "outside" and pieces >= _MANY_PIECES and not evidence.is_adapted:
        figures = f"It cuts a word into {pieces:.1f} pieces. `bert.recipe: adapt` continues it."
        return Advice(ADAPTING, figures)
    if origins == {"none"}:
        return Advice(ENCODER, f"No system here is pre-trained. {items}")
    return Advice(LABELS, f"Nothing shows that pre-training falls short. {items}")


def on_pretraining(evidence: Evidence) -> Advice | None:
    """Advice from the held-out loss, or None if neither more steps nor more text promises much.

    It goes by the last quarter of the steps at the sequence length that had the most, since losses
    at different lengths are on different examples and cannot be compared.
    """
    by_length = grouped((row["length"], row) for row in evidence.held_out)
    rows = max(by_length.values(), key=lambda rows: rows[-1]["step"] - rows[0]["step"], default=[])
    if len(rows) < 2:
        return None
    last = rows[-1]
    first = [row for row in rows if row["step"] <= (rows[0]["step"] + 3 * last["step"]) / 4][-1]
    passes = evidence.passes
    figures = (
        f"The held-out loss went from {first['mlm_loss']:.2f} to {last['mlm_loss']:.2f} between "
        f"steps {first['step']:,} and {last['step']:,}. Pre-training made about "
        f"{passes:,.{2 if passes < 1 else 1}f} passes over the corpus."
    )
    if passes >= _STALE_PASSES:
        return Advice(TEXT, figures)
    if last["mlm_loss"] < (1 - _FALL) * first["mlm_loss"]:
        return Advice(STEPS, figures)
    if passes >= _FRESH_PASSES:
        return Advice(TEXT, figures)
    return None
