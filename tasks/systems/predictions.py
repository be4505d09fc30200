"""Another tool's predictions, as a row of the comparison."""

from typing import Annotated, Literal, NoReturn, Self

from pydantic import BeforeValidator, Field, model_validator

from bert_flax.files import Path
from bert_flax.settings import UserPath, listed, refusal, unrecorded
from tasks.data.task import Task
from tasks.systems.facts import Work
from tasks.systems.system import Config, System, Workspace, check_task_exists

Runs = Annotated[tuple[UserPath, ...], BeforeValidator(listed), Field(min_length=1)]


class PredictionsSystem(System):
    has_model = False
    usual_work = Work(rate=0)
    summary = "is another tool, whose predictions are scored as ours are."

    type: Literal["predictions"]
    files: dict[str, Runs] = unrecorded(min_length=1)
    """For each task, [a file of predictions](tasks.md#experiments) on its test
    set, or a list with one for each seed. `TASK/NAME` stands for one of its `more_tests`."""

    @model_validator(mode="after")
    def _has_a_file_for_each_seed(self) -> Self:
        if self.seeds:
            raise refusal("seeds", "each of the `files` is a seed, so remove this")
        for key, paths in self.files.items():
            task = key.partition("/")[0]
            if len(set(paths)) < len(paths):
                raise refusal(f"files.{key}", "a file is listed twice, and each counts as a seed")
            if len(paths) != len(self.files.get(task, ())):
                raise refusal(f"files.{key}", f"give `{task}` as many files as this")
        return self

    def link(self, key: str, config: Config) -> Self:
        for name in self.files:
            task, slash, test = name.partition("/")
            check_task_exists(f"{key}.files.{name}", task, config)
            if slash and test not in config.tasks[task].more_tests:
                problem = f"`{task}` has no `{test}` in its `more_tests`"
                raise refusal(f"{key}.files.{name}", problem)
        return self

    def count_runs(self, name: str) -> int:
        return len(self.files.get(name, ()))

    def why_no_bundle(self) -> str:
        return "it is a tool's predictions, with no model"

    def fit(self, task: Task, seed: int, run: Workspace) -> NoReturn:
        raise NotImplementedError

    def load(self, folder: Path, run: Workspace) -> NoReturn:
        raise NotImplementedError
