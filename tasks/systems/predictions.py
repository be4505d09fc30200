"""Another tool's predictions, as a row of the comparison."""

from typing import Annotated, ClassVar, Literal, NoReturn, Self

from pydantic import BeforeValidator, Field, model_validator

from bert_flax.errors import UserError
from bert_flax.files import Path
from bert_flax.settings import UserPath, listed, refusal, unrecorded
from tasks.data.task import Task
from tasks.systems.system import System, Workspace

Runs = Annotated[tuple[UserPath, ...], BeforeValidator(listed), Field(min_length=1)]


class PredictionsSystem(System):
    has_model: ClassVar[bool] = False

    type: Literal["predictions"]
    files: dict[str, Runs] = unrecorded(min_length=1)
    """For each task, [a file of predictions](experiments.md#another-tools-predictions) on its test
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

    def prediction_file(self, name: str, number: int) -> Path:
        return self.files[name][number]

    def why_no_bundle(self) -> str:
        return "it is a tool's predictions, with no model"

    def fit(self, task: Task, seed: int, run: Workspace) -> NoReturn:
        raise UserError("`type: predictions` has files in place of a model, and fits nothing.")

    def load(self, folder: Path, run: Workspace) -> NoReturn:
        raise UserError("`type: predictions` has files in place of a model, and labels nothing.")
