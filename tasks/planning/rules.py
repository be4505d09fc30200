"""Every rule of thumb by which `init` spends a budget. `choose.py` applies them."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

from bert_flax.pretraining.recipes import RecipeName

CPU_HOURS, ACCELERATOR_HOURS = 4, 48  # the longest run, if --hours is not given

# The public model knows a language if its relative loss is below this. docs/your-language.md has
# that loss for several languages.
KNOWS_BELOW = 0.6
MOST_UNKNOWN = 0.03  # with a larger share of unknown pieces, its vocabulary does not cover the text

BFLOAT16_BELOW = 0.85  # a CPU uses bfloat16 if it takes less than this share of float32's time
# The largest share of the budget that training each of these may take.
SHARES = {"fasttext": 0.05, "flair": 0.15}
LENGTH, LONG_LENGTH = 128, 512
LONG_FROM_STEPS = 20_000  # a run this long ends with a tenth of its steps at the long length
FEWEST_STEPS = 10
DROPOUT, DROPOUT_FROM_EPOCHS = 0.1, 20  # without dropout, more epochs would memorise the text
FOLDS, FOLDS_BELOW = 5, 100  # a benchmark with fewer training items is cross-validated


class Shape(NamedTuple):
    layers: int
    hidden: int
    pieces: int
    fewest_words: float  # the smallest corpus that is worth a model of this size


# A model from scratch gets the largest shape that can train on `PIECES_FOR_A_WEIGHT` pieces for
# each weight of its layers, within `SHAPE_SHARE` of the budget.
SHAPES = (
    Shape(3, 128, 8000, 0),
    Shape(3, 192, 8000, 3e4),
    Shape(4, 256, 8000, 1e5),
    Shape(6, 384, 16_000, 1e6),
    Shape(8, 512, 32_000, 1e7),
    Shape(12, 768, 50_000, 1e8),  # a budget and a text that reach this need no public model
)
PIECES_FOR_A_WEIGHT, SHAPE_SHARE = 4, 0.6

# A wider model than this is distilled into it, on the most `TEACHER_WORDS` that the budget allows.
STUDENT = {"layers": 3, "hidden": 256}
TEACHER_WORDS = (100_000, 300_000, 1_000_000, 3_000_000)


@dataclasses.dataclass(frozen=True)
class Choice:
    """All that `init` decides."""

    recipe: RecipeName
    layers: int
    hidden: int | None = None  # None keeps the public model's width
    pieces: int | None = None  # None keeps the public model's vocabulary, trimmed
    steps: int = FEWEST_STEPS  # of pre-training
    dropout: float | None = None  # None leaves it to the recipe
    fit_steps: int | None = None  # updates in each fit; None leaves them to the recipe
    seeds: int = 1
    # For comparison, the public model is fine-tuned on these tasks, without more pre-training.
    public_tasks: tuple[str, ...] = ()
    public_steps: int | None = 450
    public_seeds: int = 1
    teacher_words: int = 0  # that are labelled for a student; with 0, there is no student
    fasttext: bool = False
    flair: bool = False

    @classmethod
    def of_shape(cls, recipe: RecipeName, shape: Shape, fit_steps: int | None = None) -> Self:
        return cls(recipe, shape.layers, shape.hidden, shape.pieces, fit_steps=fit_steps)


# The share of the budget that must stay free for pre-training, and the fields of `Choice` to set.
Upgrade = tuple[float, dict[str, Any]]


class UpgradePath(NamedTuple):
    """The smallest run of a recipe that is worthwhile, and the upgrades to it, best first.

    Each upgrade that can be afforded is taken, and the time that is left goes to pre-training.
    """

    least: Choice
    least_pieces: float  # of pre-training
    enough_epochs: float  # beyond these, upgrades come before more pre-training
    most_epochs: float  # beyond these, the rest of the budget stays unused
    upgrades: list[Upgrade]


def adapting(layers: int, is_known: bool, tasks: Sequence[str]) -> UpgradePath:
    """Continuing a public model that has `layers`. `tasks` are sorted from the smallest."""
    share = 0.1 if is_known else 0.35
    upgrades: list[Upgrade] = [
        (0.05, {"layers": max(1, 2 * layers // 3)}),
        (0.05, {"fit_steps": 450}),
        (0.05, {"layers": layers}),
        *_public_system(share, tasks),
        (share, {"teacher_words": TEACHER_WORDS[0]}),
        (share, {"fasttext": True}),
        (share + 0.05, {"fit_steps": None, "public_steps": None}),
        *((share + 0.05, {"teacher_words": n}) for n in TEACHER_WORDS[1:]),
        *((share + 0.1, {"seeds": n, "public_seeds": n}) for n in (2, 3)),
    ]
    least = Choice("adapt", max(1, layers // 2), fit_steps=300)
    return UpgradePath(least, 20_000, enough_epochs=5, most_epochs=40, upgrades=upgrades)


def adapting_to_a_new_language(layers: int, tasks: Sequence[str]) -> UpgradePath:
    """All layers and a long pre-training: with less, a model from scratch is better."""
    path = adapting(layers, False, tasks)
    upgrades = [one for one in path.upgrades if "layers" not in one[1]]
    return path._replace(
        least=Choice("adapt", layers, fit_steps=450), least_pieces=2e7, upgrades=upgrades
    )


def from_scratch(recipe: RecipeName, shape: Shape, tasks: Sequence[str]) -> UpgradePath:
    """Only `fast` starts with shortened fits. Those of the `paper` recipe are short already."""
    longer = (450, 700, 1000, 1400, None) if recipe == "fast" else ()
    least = Choice.of_shape(recipe, shape, fit_steps=250 if longer else None)
    upgrades: list[Upgrade] = [
        *((0.35, {"fit_steps": n}) for n in longer),
        (0.35, {"fasttext": True}),
        *_public_system(0.5, tasks),
        *((0.5, {"teacher_words": n}) for n in TEACHER_WORDS),
        *((0.5, {"seeds": n}) for n in (2, 3)),
        (0.6, {"public_steps": None}),
        *((0.6, {"public_seeds": n}) for n in (2, 3)),
    ]
    return UpgradePath(least, 200_000, enough_epochs=40, most_epochs=500, upgrades=upgrades)


# With --hours, time that is still left buys more seeds.
SPARE_TIME: list[Upgrade] = [(0.7, {"seeds": n, "public_seeds": n}) for n in (4, 5, 7, 10)]
# Without --hours, the config also gets the paper's Flair models, if they are cheap to train.
NO_BUDGET: list[Upgrade] = [(0.5, {"flair": True})]


def _public_system(share: float, tasks: Sequence[str]) -> list[Upgrade]:
    """Fine-tuning the public model on one more task at a time."""
    return [(share, {"public_tasks": tuple(tasks[: n + 1])}) for n in range(len(tasks))]


def batch_size(platform: str, devices: int, hidden: int) -> int:
    """For pre-training from scratch."""
    if platform == "cpu" and hidden < 256:  # so short a run needs more updates, not larger ones
        return 16
    if platform == "cpu" or hidden < 512:
        return 32
    return min(256, 32 * devices) if platform == "gpu" else 256


def heads(hidden: int) -> int:
    return hidden // (32 if hidden < 256 else 64)


def paper_rate(hidden: int) -> float:
    """A narrow model needs a higher rate than the paper's."""
    return {768: 1e-4, 512: 3e-4, 384: 4e-4, 256: 5e-4}.get(hidden, 1e-3)


def held_out(words: int) -> float:
    """The share of the corpus to hold out: about 30,000 words, within 0.2% and 10%."""
    return float(f"{min(0.1, max(0.002, 30_000 / words)):.1g}")


def flair(words: int, platform: str) -> dict[str, Any]:
    has_gpu = platform == "gpu"
    return {
        "hidden": (2048 if words > 2e7 else 1024) if has_gpu else 128,
        "batch_size": 100 if words > 1e6 else 10,
        "epochs": 5 if has_gpu or words < 1e6 else 1,
    }


def fasttext(words: int) -> dict[str, Any]:
    return {
        "dim": 300 if words > 2e7 else 100,
        "buckets": 2_000_000 if words > 2e7 else 200_000,
        "min_count": 5 if words > 1e5 else 1,
    }
