"""Scoring one file against another, once they are known to line up."""

from bert_flax.errors import UserError
from bert_flax.files import Path
from tasks.datasets.example import Kind
from tasks.datasets.read import read_examples
from tasks.scoring.metrics import Scores, score


def score_files(gold: Path, predicted: Path, kind: Kind) -> Scores:
    truths, guesses = (read_examples(path, kind, need_inputs=False) for path in (gold, predicted))
    unit = "text" if kind == "classification" else "sentence"
    for number, (truth, guess) in enumerate(zip(truths, guesses, strict=False), 1):
        where = f"{predicted}: {unit} {number}"
        if len(truth.labels) != len(guess.labels):
            raise UserError(
                f"{where} has {len(guess.labels)} words, but {len(truth.labels)} in {gold}."
            )
        for theirs, ours in zip(truth.inputs, guess.inputs, strict=False):
            if theirs.split() != ours.split():
                raise UserError(f"{where} has `{ours[:60]}` where {gold} has `{theirs[:60]}`.")
    if len(truths) != len(guesses):
        raise UserError(f"{predicted} has {len(guesses)} {unit}s, but {gold} has {len(truths)}.")
    return score(kind, [truth.labels for truth in truths], [guess.labels for guess in guesses])
