"""Where everything lies in a run folder. A stage's name is also the path of its folder."""

import dataclasses
from typing import NamedTuple

from bert_flax.files import Path

REPORT_PAGES = ("report.html", "report.md")
MODEL = "model"  # in a result's folder


def task_stage(task: str) -> str:
    return f"tasks/{task}"


class Result(NamedTuple):
    """One fit: a system on a task, with one seed."""

    system: str
    task: str
    seed: int

    @property
    def stage(self) -> str:
        return f"results/{self.system}/{self.task}/seed-{self.seed}"

    @staticmethod
    def of(stage: str) -> "Result | None":
        """The fit that a stage's name stands for, if it stands for one."""
        match stage.split("/"):
            case ["results", system, task, seed]:
                return Result(system, task, int(seed.removeprefix("seed-")))
        return None


@dataclasses.dataclass(frozen=True)
class ResultFolder:
    path: Path

    @property
    def model(self) -> Path:
        return self.path / MODEL

    @property
    def scores(self) -> Path:
        return self.path / "scores.json"

    @property
    def checkpoint(self) -> Path:
        return self.path / "checkpoint.npz"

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
        self.model_card = self.export / "README.md"
        self.vectors = root / "fasttext" / "vectors.bin"
        self.results = root / "results.json"
        self.checksums = root / "inputs.json"
        self.old = root / "old"

    def task(self, name: str) -> Path:
        return self.root / task_stage(name)

    def result(self, stage: str) -> ResultFolder:
        return ResultFolder(self.root / stage)
