"""Where everything lies in a run folder. A stage's name is also the path of its folder."""

import fnmatch
from collections.abc import Iterable
from typing import NamedTuple

from bert_flax.files import Path

REPORT_PAGES = ("report.html", "report.md")
MODEL = "model"  # in a result's folder, as are the next two
TIMING = "timing.json"
LOGITS = "logits.npz"  # for dev and test, if a blend reads them. It may be deleted
CARD_RECORD = "card.json"
CARD = "README.md"  # in a model's folder. It is the user's to edit
TEACHER_FORM = "teacher.json"  # beside soft labels: whether they were made in int8
VERDICT = "verdict.txt"  # in the report's folder
MODEL_FILES = ("config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json")
# What a fitted system reads of a stage's vectors or character models.
EMBEDDING_FILES = {
    "fasttext": ("vectors.bin",),
    "flair": ("forward.pt", "backward.pt"),
    "bpemb": ("bpe.model", "vectors.vec"),
}


class StageFiles(NamedTuple):
    """The files of a stage, by their names inside its folder. Patterns are those of `fnmatch`."""

    writes: tuple[str, ...] = ("*",)  # any other file is the user's
    unread: tuple[str, ...] = ()  # the outputs that later stages do not go stale with
    extras: tuple[str, ...] = ()  # for the user alone: they may go, and a change is only reported
    unchecked: tuple[str, ...] = ()  # the others that it writes, apart from its outputs
    above: tuple[str, ...] = ()  # outputs at the top of the run folder, each as ../NAME
    removable: str | None = None  # a subfolder of outputs that the user may delete whole

    def may_write(self, name: str) -> bool:
        return matches(name, self.writes) or name in self.above


# By the first part of the stage's name.
STAGE_FILES = {
    "corpus": StageFiles(
        ("train/*.txt", "valid/*.txt", "stats.json", "report.md"),
        unread=("stats.json", "report.md"),
    ),
    "overlap": StageFiles(("overlap.json",)),
    "vocab": StageFiles(
        ("tokenizer.json", "sentencepiece.model", "stats.json"),
        unread=("sentencepiece.model", "stats.json"),
    ),
    "tokens": StageFiles(("*.ids", "*.sentences", "*.documents", "index.json")),
    "init": StageFiles(MODEL_FILES),
    "bert": StageFiles(
        extras=("metrics.jsonl", "held_out.jsonl"),
        unchecked=("checkpoints/*", "damaged/*", "tensorboard/*", "model.json", "tokenizer.json"),
    ),
    "export": StageFiles((*MODEL_FILES, CARD), unchecked=(CARD,)),
    "fasttext": StageFiles(
        extras=("positions.npy", "stats.json", "vectors.vec"),
        unchecked=("checkpoint.npz", *EMBEDDING_FILES["fasttext"]),
    ),
    "bpemb": StageFiles(
        extras=("positions.npy", "stats.json", "vectors.bin"),
        unchecked=("checkpoint.npz", *EMBEDDING_FILES["bpemb"]),
    ),
    "flair": StageFiles(
        extras=("forward.json", "backward.json"),
        unchecked=("forward.checkpoint", "backward.checkpoint", *EMBEDDING_FILES["flair"]),
    ),
    "tasks": StageFiles(
        ("task.json", "train.jsonl", "dev.jsonl", "test.jsonl", "disagreements.csv"),
        unread=("disagreements.csv",),
    ),
    "results": StageFiles(
        (
            *(f"{MODEL}/*", "scores.json", "dev.jsonl", "test.jsonl", "checkpoint.npz", TIMING),
            *("rate-*/checkpoint.npz", f"rate-*/{TIMING}", LOGITS),
        ),
        unread=(f"{MODEL}/*",),
        extras=(CARD_RECORD,),
        unchecked=(TIMING, LOGITS, f"{MODEL}/{CARD}"),
        removable=MODEL,  # it is large, and the scores stand without it
    ),
    "more-tests": StageFiles(("test.jsonl",)),
    "more-results": StageFiles(("scores.json", "test.jsonl")),
    "soft-labels": StageFiles(
        ("[0-9]*.jsonl", "[0-9]*.safetensors", TEACHER_FORM), extras=(TEACHER_FORM,)
    ),
    "report": StageFiles(
        ("*.tex", "*.csv", "*.svg", "*.pdf", "*.bib", "method.txt", VERDICT),
        above=tuple(f"../{page}" for page in REPORT_PAGES),
    ),
}


def matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatch.fnmatch(name, pattern) for pattern in patterns)


def task_stage(task: str) -> str:
    return f"tasks/{task}"


def more_test_stage(task: str, test: str) -> str:
    return f"more-tests/{task}/{test}"


class Variant(NamedTuple):
    """A task with less training data, or one of its folds. It is stored and fitted as a task is."""

    task: str
    size: int | None = None
    fold: int | None = None  # from 1

    @property
    def name(self) -> str:
        """As `ner@100` or `topic@fold-2`. No name in a config has an `@`."""
        parts = (self.task, self.size, self.fold and f"fold-{self.fold}")
        return "@".join(str(part) for part in parts if part)

    @staticmethod
    def of(name: str) -> "Variant":
        task, *parts = name.split("@")
        sizes = (int(part) for part in parts if part.isdecimal())
        folds = (int(part.removeprefix("fold-")) for part in parts if not part.isdecimal())
        return Variant(task, next(sizes, None), next(folds, None))

    def fit(self, system: str, seed: int) -> "FitKey":
        return FitKey(system, self.task, seed, self.size, self.fold)


class FitKey(NamedTuple):
    """One fit: a system on a task or on one of its variants, with one seed.

    With `test`, it stands for that fit's scores on one of the task's `more_tests`.
    """

    system: str
    task: str  # as the config names it
    seed: int
    size: int | None = None
    fold: int | None = None
    test: str | None = None

    @property
    def variant(self) -> Variant:
        return Variant(self.task, self.size, self.fold)

    @property
    def is_whole(self) -> bool:
        """Whether it is the fit of the whole task, which `predict` and `bundle` can use."""
        return not (self.size or self.fold or self.test)

    @property
    def stage(self) -> str:
        if self.test:
            return f"more-results/{self.system}/{self.task}/{self.test}/seed-{self.seed}"
        return f"results/{self.system}/{self.variant.name}/seed-{self.seed}"

    @staticmethod
    def of(stage: str) -> "FitKey | None":
        """The key that a stage's name stands for, if it stands for one."""
        match stage.split("/"):
            case ["results", system, variant, seed]:
                return Variant.of(variant).fit(system, int(seed.removeprefix("seed-")))
            case ["more-results", system, task, test, seed]:
                return FitKey(system, task, int(seed.removeprefix("seed-")), test=test)
        return None


class Labelling(NamedTuple):
    """A teacher's soft labels for a task, on `words` words of the corpus, or on all if None."""

    teacher: str
    task: str
    words: int | None

    @property
    def stage(self) -> str:
        return f"soft-labels/{self.teacher}/{self.task}/{self.words or 'all'}"

    @staticmethod
    def of(stage: str) -> "Labelling | None":
        match stage.split("/"):
            case ["soft-labels", teacher, task, words]:
                return Labelling(teacher, task, None if words == "all" else int(words))
        return None


class ResultFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.model = path / MODEL
        self.scores = path / "scores.json"
        self.timing = path / TIMING
        self.logits = path / LOGITS
        self.checkpoint = path / "checkpoint.npz"

    def predictions(self, split: str) -> Path:
        return self.path / f"{split}.jsonl"


class RunFolder:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.corpus = root / "corpus"
        self.overlap = root / "overlap" / "overlap.json"
        self.vocab = root / "vocab"
        self.tokens = root / "tokens"
        self.init = root / "init"
        self.bert = root / "bert"
        self.export = root / "export"
        self.model_card = self.export / CARD
        self.vectors = root / "fasttext" / "vectors.bin"
        self.results = root / "results.json"
        self.verdict = root / "report" / VERDICT
        self.report = root / REPORT_PAGES[0]
        self.log = root / "run.log"
        self.checksums = root / "inputs.json"
        self.kept_notice = root / "kept-defaults.txt"
        self.frozen = root / "frozen"  # a cache, and no stage: it may be deleted at any time
        self.old = root / "old"
        self.last_round = root / "last-round"  # the test predictions of fits that were replaced

    def task(self, name: str) -> Path:
        return self.root / task_stage(name)

    def more_test(self, task: str, test: str) -> Path:
        return self.root / more_test_stage(task, test) / "test.jsonl"

    def embedding_files(self, stage: str) -> list[Path]:
        names = EMBEDDING_FILES.get(stage.partition("/")[0], ())
        return [self.root / stage / name for name in names]

    def last_predictions(self, key: FitKey) -> Path:
        return self.last_round / key.system / key.task / f"seed-{key.seed}.jsonl"

    def fit(self, key: FitKey) -> ResultFolder:
        return ResultFolder(self.root / key.stage)
