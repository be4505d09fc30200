"""What would most likely raise a system's score. These are rules of thumb on the run's figures."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from tasks.report.outcome import Outcome
from tasks.report.parts import counted

LABELS, TEXT, STEPS = "more labels", "more text", "more steps of pre-training"
ADAPTING, REFITTING = "adapting to your text", "another learning rate or more epochs"

_FEW_ITEMS = 1000
_FEW_WORDS = 100_000_000  # under half of the paper's corpus
_FALL = 0.01  # a held-out loss that loses less than this share has levelled off
# Repeated text is about as good as new up to the first figure, and worth little beyond the second.
_FRESH_PASSES, _STALE_PASSES = 4, 40
_MANY_PIECES = 2  # to a word


class Advice(NamedTuple):
    remedy: str
    reason: str  # a few words, for the verdict
    evidence: str  # the figures behind them


class Pretraining(NamedTuple):
    """How far this run's BERT has got."""

    passes: float  # over the corpus
    held_out: Sequence[dict[str, Any]]  # the rows of its log
    is_adapted: bool = False


class Evidence(NamedTuple):
    """What the run's corpus and pre-training show, for the advice on every task."""

    pretraining: Pretraining | None = None
    corpus_words: int | None = None


def advise(outcome: Outcome, system: str, evidence: Evidence) -> Advice:
    """The first rule of thumb that applies. An ensemble is advised as its best member on dev is."""
    members = outcome.profiles[system].members
    system = next((name for name in outcome.ranked() if name in members), system)
    origin, pretraining = outcome.profiles[system].origin, evidence.pretraining
    items = f"The task has {counted(outcome.train_size, 'training item')}."
    training = on_pretraining(pretraining) if pretraining and origin == "bert" else None

    if outcome.has_collapsed(system) and outcome.profiles[system].is_neural:
        found = "A seed gave every test item the same label."
        return Advice(REFITTING, "a seed collapsed", found)
    if outcome.mean(system, "dev") == 100:
        return Advice(LABELS, "dev shows no errors", f"It makes no error on dev. {items}")
    if training and pretraining and pretraining.passes < 1:
        return training
    if outcome.train_size < _FEW_ITEMS:
        return Advice(LABELS, f"under {_FEW_ITEMS:,} training items", items)
    if training:
        return training
    if origin == "embeddings" and (words := evidence.corpus_words or _FEW_WORDS) < _FEW_WORDS:
        return Advice(TEXT, "the corpus is small", f"Its embeddings saw {counted(words, 'word')}.")
    pieces = outcome.rows(system)[0]["details"].get("pieces_per_word", 0)
    was_tried = pretraining and pretraining.is_adapted
    if origin == "outside" and pieces >= _MANY_PIECES and not was_tried:
        found = f"It cuts a word into {pieces:.1f} pieces. `bert.recipe: adapt` continues it."
        return Advice(ADAPTING, "its vocabulary fits badly", found)
    if origin == "none":
        return Advice(LABELS, "it learns from nothing else", f"It is not pre-trained. {items}")
    found = f"Nothing shows that its pre-training falls short. {items}"
    return Advice(LABELS, "no sign that pre-training falls short", found)


def on_pretraining(pretraining: Pretraining) -> Advice | None:
    """Advice from the held-out loss, or None if neither more steps nor more text promises much."""
    if not (stretch := _last_stretch(pretraining.held_out)):
        return None
    (start, before), (end, after) = ((row["step"], row["mlm_loss"]) for row in stretch)
    passes, is_falling = pretraining.passes, after < (1 - _FALL) * before
    found = (
        f"The held-out loss went from {before:.2f} to {after:.2f} between steps {start:,} and "
        f"{end:,}. Pre-training made about {passes:,.{2 if passes < 1 else 1}f} passes over the "
        "corpus."
    )
    if passes >= _STALE_PASSES:
        return Advice(TEXT, f"the corpus was read {passes:,.0f} times", found)
    if is_falling:
        return Advice(STEPS, "the held-out loss was still falling", found)
    if passes >= _FRESH_PASSES:
        return Advice(TEXT, "the held-out loss has stopped falling", found)
    return None


def _last_stretch(rows: Sequence[dict[str, Any]]) -> tuple[dict[str, Any], dict[str, Any]] | None:
    """The held-out measurements at the start and end of the last quarter of pre-training.

    Only the sequence length that had the most steps is used, since losses at different lengths are
    on different examples and cannot be compared.
    """
    groups = ([row for row in rows if row["length"] == one["length"]] for one in rows)
    longest = max(groups, key=lambda group: group[-1]["step"] - group[0]["step"], default=[])
    if len(longest) < 2:
        return None
    mark = (longest[0]["step"] + 3 * longest[-1]["step"]) / 4
    return [row for row in longest if row["step"] <= mark][-1], longest[-1]
