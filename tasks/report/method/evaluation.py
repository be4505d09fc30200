"""The paragraphs on the data, the tests and the software."""

from collections.abc import Iterable, Iterator, Sequence

from tasks.report.method.facts import Facts, Piece, Splits
from tasks.report.outcome import Outcome, has_mean, has_seeds
from tasks.report.parts import in_prose, metric_name
from tasks.report.references import cite
from tasks.scoring.statistics import RESAMPLES, SIGNIFICANT

_DEV = {
    "scattered": "drawn at random from the training data",
    "documents": "cut from the training data in whole documents",
    "blocks": "cut from the training data in blocks of neighbouring items",
}
_HARDWARE = ("device", "precision")


def data(facts: Facts, outcomes: Sequence[Outcome]) -> Iterator[Piece]:
    for outcome in outcomes:
        yield f"{'' if outcome is outcomes[0] else ' '}The task {outcome.title}"
        if benchmark := outcome.benchmark:
            yield "" if benchmark.title == outcome.title else f", on {benchmark.title}"
            if benchmark.references:
                yield cite(*benchmark.references)
            yield "" if benchmark.title == outcome.title else ","
        kind = outcome.kind.name.replace("_", " ")
        yield f" is of the kind {kind} and is scored by {metric_name(outcome.metric)}."
        yield from _splits(outcome, facts.splits[outcome.name])
    rows = [row for outcome in outcomes for row in outcome.published]
    if sources := list(dict.fromkeys(row.source for row in rows)):
        yield " Scores that are marked as published are from "
        for source in sources:
            yield ("" if source is sources[0] else " and ") + source.name
            if source.reference:
                yield tuple(one._replace(label="") for one in cite(source.reference))
        yield "."


def _splits(outcome: Outcome, splits: Splits) -> Iterator[str]:
    unit, test = f"{outcome.unit}s", len(outcome.test)
    if outcome.folds:
        yield (
            f" Its {test:,} {unit} are cross-validated in {outcome.folds} folds, whose predictions "
            f"are scored together; the first fold has {splits.train:,} for training and "
            f"{splits.dev:,} for dev."
        )
    else:
        yield f" It has {splits.train:,} training, {splits.dev:,} dev and {test:,} test {unit}."
    if splits.dev_origin in _DEV:
        yield f" Dev is {_DEV[splits.dev_origin]}, and is not trained on."
    if splits.borrowed:
        yield f" Of the training {unit}, {splits.borrowed:,} are from further files."
    if sizes := [f"{size:,}" for size in sorted(outcome.curve)[:-1]]:
        yield f" For its learning curve, systems are also fitted on {in_prose(sizes)} {unit}, "
        yield f"with the whole dev set{' and all the further files' if splits.borrowed else ''}."
    if more := [f"{name} ({len(one.test):,})" for name, one in outcome.more_tests.items()]:
        which = "Models fitted on all folds are" if outcome.folds else "The same models are also"
        yield f" {which} tested on the {unit} of {in_prose(more)}."
    if outcome.note and not outcome.folds:
        yield f" {outcome.note}"


def tests(facts: Facts, outcomes: Sequence[Outcome]) -> Iterator[Piece]:
    if not outcomes:
        return
    yield "Whatever is chosen during a fit is chosen on dev"
    if any("learning_rate" in keys for setup in facts.systems for keys in setup.chosen.values()):
        yield "; a list of learning rates is tried with one seed, and all seeds use the best"
    yield ". Scores are means over seeds." if has_seeds(outcomes) else "."
    yield f" A 95% interval comes from {RESAMPLES:,} bootstrap resamples of the test items"
    if has_seeds(outcomes):
        yield ", each shifted by a draw from Student's t for the mean over seeds"
    yield ". Two systems are compared on the same resamples"
    yield cite("koehn-2004-statistical")
    yield f", by a two-sided test at {SIGNIFICANT}, with the correction of Holm"
    yield from (cite("holm-1979-simple"), " for all pairs of systems on that task and metric.")
    if has_mean(outcomes):
        yield " For a mean over tasks, each task is resampled on its own."


def software(facts: Facts) -> Iterator[Piece]:
    yield "All this was done with bert-flax, which follows Agerri et al."
    yield tuple(one._replace(label="2020") for one in cite("agerri-etal-2020-give"))
    yield "."
    stages = facts.environments
    if versions := [
        f"{name} {found}"
        for name in _packages(facts)
        if (found := _values_of(stages.values(), name))
    ]:
        yield f" The versions were {in_prose(versions)}."
    fits = [one for stage, one in stages.items() if stage.startswith("results/")]
    for what, some in (("Pre-training", [stages.get("bert", {})]), ("Neural fits", fits)):
        device, precision = (_values_of(some, key) for key in _HARDWARE)
        if device:
            yield f" {what} ran on {device}{precision and f', in {precision}'}."
    if not all(stages.values()):
        yield f" The versions of {'some' if versions else 'its'} stages were not recorded."


def _packages(facts: Facts) -> list[str]:
    """The packages that this run used, out of all whose versions were recorded."""
    used = {*facts.sections, *(setup.type for setup in facts.systems)}
    names = ["bert-flax", "Python", "numpy"]
    names += ["scikit-learn"] if used - {"majority", "predictions", "corpus", "vocab"} else []
    names += ["sentencepiece"] if used & {"vocab", "bpemb"} else []
    names += ["tokenizers"] if "bert" in used else []
    names += ["jax", "flax", "optax"] if _values_of(facts.environments.values(), "device") else []
    names += ["fasttext-community"] if used & {"fasttext", "stacked", "bpemb"} else []
    return names + (["flair", "torch"] if used & {"flair", "stacked"} else [])


def _values_of(environments: Iterable[dict[str, str]], key: str) -> str:
    """The values of `key` in the environments, joined by `or`."""
    return " or ".join(dict.fromkeys(one[key] for one in environments if key in one))
