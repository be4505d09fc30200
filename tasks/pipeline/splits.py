"""The stages that store each task's splits, its folds and subsets, and its further test sets."""

import contextlib
import dataclasses
import functools
import logging
from collections.abc import Iterator

from bert_flax.errors import UserError
from bert_flax.files import Path
from tasks.config import Study
from tasks.data.catalogue import benchmark_named
from tasks.data.splitting import check_splits, findings
from tasks.data.stored import read_stored, write_jsonl
from tasks.data.task import Task
from tasks.data.task_files import keeps_copies, read_more_test
from tasks.inference.names import Names
from tasks.inference.segment.learning import cut_for_scoring, cut_more_test, trainable
from tasks.kinds.example import Example
from tasks.layout import Variant, more_test_stage, task_stage
from tasks.pipeline.stage import Stage, input_files, settings_of

log = logging.getLogger(__name__)


class Splits:
    """The stages that store the tasks. What their checks read is kept for later stages' checks."""

    def __init__(self, study: Study) -> None:
        self._study = study
        self._checked: dict[str, Task] = {}
        self.stages = {stage.name: stage for name in study.tasks for stage in self._of_task(name)}

    def held_out_stages(self, name: str) -> list[Stage]:
        """The stages that hold the task's dev and test sets."""
        more = (more_test_stage(name, test) for test in self._study.tasks[name].more_tests)
        return [self.stages[stage] for stage in (task_stage(name), *more)]

    def task(self, name: str) -> Task:
        """The task, for a check that may run before it is stored."""
        return self._checked.get(name) or Task.open(self._study.folder.task(name))

    def more_test(self, task: Task, name: str, warnings: list[str]) -> list[Example]:
        config = self._study.tasks[task.name]
        key = f"{task.name}.more_tests.{name}"
        test = read_more_test(task.name, name, config, task.train, warnings)
        check_splits(key, task.kind, {"train": task.train, "test": test}, declared=config.labels)
        return cut_more_test(test, task, self._study.language, config, self._study.data_dir)

    def _of_task(self, name: str) -> Iterator[Stage]:
        whole = self._whole(name)
        yield whole
        for variant in self._study.variants_of(name):
            if variant.fold or (variant.size and not self._study.tasks[name].folds):
                yield self._variant(variant, whole)
        yield from (self._more(name, test, whole) for test in self._study.tasks[name].more_tests)

    def _whole(self, name: str) -> Stage:
        config = self._study.tasks[name]
        benchmark = benchmark_named(config.benchmark, config.kind) if config.benchmark else None

        def read() -> Task:
            given = Task.read(name, config, self._study.data_dir)
            return cut_for_scoring(given, self._study.language, config, self._study.data_dir)

        # The user's files are read afresh: they may have changed since the check.
        task = functools.cache(read) if benchmark else read

        def is_unaffected(folder: Path) -> bool:
            """A value that was used anyway may be written out, or a file saved in another form."""
            with contextlib.suppress(UserError):
                if not benchmark or benchmark.is_at_hand(self._study.data_dir):
                    return task() == Task.open(folder)
            return False

        def check() -> None:
            self._checked[name] = task()
            self._checked[name].log_findings()
            if config.names:
                Names.read(config.names, self._checked[name].labels)

        paths = {f"tasks.{name}.{split}": path for split, path in config.paths().items()}
        if not keeps_copies(config):  # their items are left out of training
            paths |= {f"tasks.{name}.more_tests.{k}": path for k, path in config.more_tests.items()}
        settings = settings_of(f"tasks.{name}", config)
        if config.kind.labels_words:  # raw texts are cut into words by the language's rules
            settings["language"] = self._study.language
        return Stage(
            task_stage(name),
            lambda folder: task().save(folder),
            settings,
            inputs=functools.partial(input_files, paths),
            is_unaffected=is_unaffected,
            check=check,
        )

    def _variant(self, variant: Variant, whole: Stage) -> Stage:
        def cut(task: Task) -> Task:
            keep_copies = self._study.tasks[variant.task].keep_copies
            return trainable(task.variant(variant.name, variant.size, variant.fold, keep_copies))

        return Stage(
            task_stage(variant.name),
            lambda folder: cut(Task.open(self._study.folder.task(variant.task))).save(folder),
            needs=(whole,),
            check=lambda: cut(self.task(variant.task)),
        )

    def _more(self, name: str, test: str, whole: Stage) -> Stage:
        config = self._study.tasks[name]
        stored = self._study.folder.more_test(name, test)
        key = f"tasks.{name}.more_tests.{test}"

        def read() -> list[Example]:
            return self.more_test(Task.open(self._study.folder.task(name)), test, [])

        def is_unaffected(_: Path) -> bool:
            with contextlib.suppress(UserError, FileNotFoundError):
                empty = Task(name, config.kind, [], [], [])
                tests = read(), read_stored(stored, config.kind)
                given, kept = (dataclasses.replace(empty, test=test) for test in tests)
                return given == kept  # as tasks, so that their order counts too
            return False

        def check() -> None:
            task = self.task(name)
            warnings: list[str] = []
            splits = {"train": task.train, "dev": task.dev}
            splits["test"] = self.more_test(task, test, warnings)
            log.info("%s: %s items", key, f"{len(splits['test']):,}")
            said = set(findings(task.kind, splits | {"test": []}))
            for finding in (*warnings, *findings(task.kind, splits)):
                if finding not in said:
                    log.warning("%s: %s", key, finding)

        return Stage(
            more_test_stage(name, test),
            lambda _: write_jsonl(stored, config.kind, read()),
            whole.settings,  # `columns` and `labels` say how it is read
            inputs=functools.partial(input_files, {key: config.more_tests[test]}),
            needs=(whole,),
            is_unaffected=is_unaffected,
            check=check,
        )


def is_at_hand(study: Study, name: str) -> bool:
    """Whether the task can be read without a download."""
    config = study.tasks[name]
    paths = (*config.paths().values(), *config.more_tests.values())
    if not all(path.exists() and not path.is_dir() for path in paths):
        return False
    if not config.benchmark or (study.folder.task(name) / "task.json").exists():
        return True
    return benchmark_named(config.benchmark, config.kind).is_at_hand(study.data_dir)
