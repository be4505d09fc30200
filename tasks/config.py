"""The whole config: the sections, each defined beside its code, and how they fit together."""

import re
from collections.abc import Collection, Iterable
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    PositiveInt,
    PrivateAttr,
    field_validator,
    model_validator,
)

from bert_flax.corpus.config import CorpusConfig
from bert_flax.engine.config import HostsConfig
from bert_flax.errors import suggestion
from bert_flax.interop.licenses import UNKNOWN, license_identifier
from bert_flax.pretraining.config import BertConfig, InitConfig
from bert_flax.pretraining.recipes import overridden
from bert_flax.settings import Name, Settings, UserPath, by_type, refusal
from bert_flax.vocab.train import VocabConfig
from classic_embeddings.fasttext.config import FastTextConfig
from classic_embeddings.flair.config import FlairConfig
from tasks.data.task import TaskConfig
from tasks.layout import Labelling, Result, RunFolder, Variant, task_stage
from tasks.systems.encoder import BertSystem
from tasks.systems.ensemble import EnsembleSystem, Voter
from tasks.systems.linear import SvmSystem, TfidfSystem
from tasks.systems.majority import MajoritySystem
from tasks.systems.perceptron import PerceptronSystem
from tasks.systems.predictions import PredictionsSystem
from tasks.systems.recurrent import BpembSystem, FastTextSystem, FlairSystem, StackedSystem
from tasks.systems.student import Fit, Teacher
from tasks.systems.system import System

SYSTEMS: dict[str, type[System]] = {
    "bert": BertSystem,
    "fasttext": FastTextSystem,
    "flair": FlairSystem,
    "stacked": StackedSystem,
    "majority": MajoritySystem,
    "tfidf": TfidfSystem,
    "svm": SvmSystem,
    "perceptron": PerceptronSystem,
    "bpemb": BpembSystem,
    "ensemble": EnsembleSystem,
    "predictions": PredictionsSystem,
}

# The config section that a stage needs, where the two have different names.
_SECTIONS = {"export": "bert", "bpemb": "corpus"}
_NEEDS = {
    "vocab": "corpus",
    "fasttext": "corpus",
    "flair": "corpus",
    "systems": "tasks",
}


def language_code(code: str) -> str:
    if not re.fullmatch(r"[a-zA-Z]{2,3}([-_][a-zA-Z0-9]{1,8})*", code):
        raise ValueError(f"expected an ISO 639 code such as eu, but found `{code[:40]}`")
    return code.lower()


class ClusterConfig(Settings):
    """The corpus's shards, a teacher's labelling and every fit run [on Ray](clusters.md)."""

    address: str = Field(min_length=1)
    """`local` starts Ray on this machine. Otherwise `auto`, or the head node's HOST:PORT."""
    cpus: PositiveInt | None = None
    """The CPUs for each neural fit. The default is 2 beside an accelerator and otherwise 8, or all
    that a node has if that is fewer."""
    gpus: float | None = Field(None, ge=0, le=1)
    """The GPUs for each neural fit: 1, a share such as 0.5, or 0. The default is 1 if any node has
    one."""


class Study(Settings):
    language: Annotated[str, AfterValidator(language_code)]
    """An ISO 639 code, such as `eu`."""
    output: UserPath
    """The run folder: a local one, or gs://bucket/folder."""
    license: Annotated[str, AfterValidator(license_identifier)] = UNKNOWN
    """The licence on the models' cards, as the Hugging Face hub names it: `apache-2.0`,
    `cc-by-sa-4.0` or `other`, for example. Changing it makes nothing stale."""
    seed: int = Field(0, ge=0, lt=2**31 - 1000)
    """Decides every model's initial weights and random draws. The splits do not depend on it."""
    platform: Literal["cpu", "gpu", "tpu"] | None = None
    """Refuse to run on any other kind of device."""
    data_dir: UserPath | None = None
    """A folder with copies of the named benchmarks. Without it they are downloaded."""
    hosts: HostsConfig | None = None
    cluster: ClusterConfig | None = None
    parallel_fits: PositiveInt | None = Field(None, le=1024)
    """How many fits [run at once](clusters.md#one-machine) without a `cluster`. The default is one
    for each GPU, or else for every eight cores, as far as the memory allows."""
    corpus: CorpusConfig | None = None
    vocab: VocabConfig | None = None
    bert: BertConfig | None = None
    fasttext: FastTextConfig | None = None
    flair: FlairConfig | None = None
    tasks: dict[Name, TaskConfig] = Field({})
    systems: dict[Name, Annotated[System, by_type("system", SYSTEMS)]] = Field({})
    seeds: int = Field(5, ge=1, le=1000)
    """How many times each system is fitted to each task, with seeds counting up from `seed`."""

    _today: "Study | None" = PrivateAttr(None)

    @field_validator("bert", mode="before")
    @classmethod
    def _adapts_to_vocabulary(cls, bert: Any, info: Any) -> Any:
        """With a `vocab` section, the adapt recipe moves the public model to that vocabulary."""
        if not (
            isinstance(bert, dict) and bert.get("recipe") == "adapt" and info.data.get("vocab")
        ):
            return bert
        init = {"model": init} if isinstance(init := bert.get("init", {}), str) else init
        return bert | {"init": overridden({"vocabulary": "new"}, init)}

    @model_validator(mode="before")
    @classmethod
    def _guards_every_task(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        corpus, tasks = given.get("corpus"), given.get("tasks")
        if not (isinstance(corpus, dict) and isinstance(tasks, dict)):
            return given
        return given | {"corpus": {"tasks_when_built": list(map(str, tasks)), **corpus}}

    @field_validator("systems")
    @classmethod
    def _fill_in(cls, systems: dict[str, System], info: Any) -> dict[str, System]:
        sections = {name: value for name, value in info.data.items() if value}
        return {name: system.beside(sections) for name, system in systems.items()}

    @model_validator(mode="after")
    def _sections_fit_together(self) -> Self:
        for section, needed in _NEEDS.items():
            if getattr(self, section) and not getattr(self, needed):
                raise refusal(section, f"this needs a `{needed}` section too")
        if self.bert:
            self._check_vocabulary(self.bert.init)
        for index, source in enumerate(self.corpus.sources if self.corpus else ()):
            if source.path in (self.output, *self.output.parents):
                raise refusal(f"corpus.sources.{index}.path", "`output` lies inside this folder")
        for key in ("remove_overlap", "task_text"):
            for task in getattr(self.corpus, key, None) or ():
                self._check_exists(f"corpus.{key}", task)
        for name, system in self.systems.items():
            self._check_tasks(f"systems.{name}", system)
            for stage in (need.partition("/")[0] for need in system.needs()):
                if not getattr(self, section := _SECTIONS.get(stage, stage)):
                    other = "give it a `model`, or " if "model" in type(system).model_fields else ""
                    raise refusal(f"systems.{name}", f"{other}add a `{section}` section")
        for name in self.in_order():
            system, key = self.systems[name], f"systems.{name}"
            if isinstance(system, EnsembleSystem):
                self.systems[name] = self._with_members(key, system)
            elif isinstance(system, BertSystem) and system.teacher:
                self.systems[name] = self._with_teacher(key, system, system.teacher)
        return self

    def in_order(self) -> list[str]:
        """The systems as the config lists them, but each after those that it is made from."""

        def depth(name: str, users: tuple[str, ...]) -> int:
            if name in users:
                circle = " needs ".join(f"`{one}`" for one in (*users[users.index(name) :], name))
                raise refusal(f"systems.{name}", f"nothing can learn from itself: {circle}")
            system = self.systems[name]
            parts = [getattr(system, "teacher", None)]
            if isinstance(system, EnsembleSystem):  # an ensemble cannot be a member of another
                parts = [n for n in system.of if not isinstance(self.systems.get(n), type(system))]
            return max(
                (1 + depth(n, (*users, name)) for n in parts if n in self.systems), default=0
            )

        return sorted(self.systems, key=lambda name: depth(name, ()))

    def _check_vocabulary(self, init: InitConfig | None) -> None:
        if not init or init.vocabulary == "new":
            if not self.vocab:
                other = ", or `init.vocabulary: keep` or `trim`" if init else ""
                hint = f"(`vocab: {{}}` takes the defaults){other}"
                raise refusal("bert", f"this needs a `vocab` section too {hint}")
        elif self.vocab:
            raise refusal("vocab", "`bert.init` brings its own vocabulary: set `vocab: null`")
        elif not self.corpus:
            raise refusal("bert", "this needs a `corpus` section too")
        if init and init.new_pieces == "fasttext" and not self.fasttext:
            raise refusal("bert.init.new_pieces", "this needs a `fasttext` section too")

    def _with_members(self, key: str, ensemble: EnsembleSystem) -> EnsembleSystem:
        if ensemble.seeds:
            raise refusal(f"{key}.seeds", "an ensemble is one run, over the seeds of its members")
        others = {n: s for n, s in self.systems.items() if not isinstance(s, EnsembleSystem)}
        for name in ensemble.of:
            if name in others and not others[name].has_model:
                raise refusal(
                    f"{key}.of", f"`{name}` cannot vote: it has no model and no dev score"
                )
            if name not in others:
                raise refusal(f"{key}.of", f"`{name}` cannot vote. {suggestion(name, others)}")
        common = [t for t in self.tasks if all(t in self.tasks_of(others[n]) for n in ensemble.of)]
        if not (tasks := ensemble.tasks or tuple(common)) or not set(tasks) <= set(common):
            raise refusal(f"{key}.of", "each of these must do all of the ensemble's tasks")
        seeds = [
            (name, seed)
            for name in dict.fromkeys(ensemble.of)
            for seed in self.seeds_of(others[name])
        ]
        if len(seeds) < 2:
            raise refusal(f"{key}.of", "this has only one seed, and a vote needs two or more")

        def voter(result: Result) -> Voter:
            folder = self.folder.result(result.stage)
            stored = tuple(map(folder.predictions, ("test", "dev")))
            return Voter(others[result.system], folder.model, stored)

        def voters(task: str) -> dict[str, Voter]:
            results = (Result(name, task, seed) for name, seed in seeds)
            return {result.stage: voter(result) for result in results}

        ensemble = ensemble.with_voters({name: voters(name) for name in self._variant_names(tasks)})
        return ensemble.model_copy(update={"tasks": tasks})

    def _with_teacher(self, key: str, student: BertSystem, name: str) -> BertSystem:
        if name not in self.systems:
            hint = suggestion(name, self.systems)
            raise refusal(f"{key}.teacher", f"there is no system `{name}`. {hint}")
        if not self.systems[name].has_model:
            raise refusal(f"{key}.teacher", f"`{name}` has no model to label the corpus with")
        if not self.corpus:
            raise refusal(f"{key}.teacher", "add a `corpus` section, for the teacher to label")
        able = self.tasks_of(self.systems[name])
        if untaught := set(student.tasks or ()).difference(able):
            raise refusal(f"{key}.tasks", f"its teacher, `{name}`, does not do `{min(untaught)}`")
        if student.teacher_words != 0:
            with_spans = [task for task in able if self.tasks[task].kind.marks_spans]
            if with_spans and (with_spans == able or set(with_spans) & set(student.tasks or ())):
                problem = f"`{with_spans[0]}` needs marked spans, and a corpus has none to label"
                raise refusal(f"{key}.teacher", problem)
            able = [task for task in able if task not in with_spans]
        encoders = dict(self.encoders_in(name))
        if student.layers and not encoders:
            raise refusal(f"{key}.layers", f"`{name}` has no layers: only `type: bert` has")
        source = next(iter(encoders)) if student.layers else None

        def teacher_of(task: str) -> Teacher:
            seeds = self.seeds_of(self.systems[source]) if source else ()
            stages = [Result(source or "", task, seed).stage for seed in seeds]
            fits = tuple(Fit(one.scores, one.model) for one in map(self.folder.result, stages))
            if student.teacher_words == 0:
                return Teacher(tuple(stages), None, fits, self.language)
            labelled = Labelling(name, task, student.teacher_words).stage
            return Teacher((*stages, labelled), self.output / labelled, fits, self.language)

        # Each variant has its own teacher, which has seen no more of the training data than the
        # student.
        tasks = tuple(task for task in self.tasks_of(student) if task in able)
        teachers = {name: teacher_of(name) for name in self._variant_names(tasks)}
        student = student.with_teachers(teachers, encoders[source].base_model() if source else None)
        return student.model_copy(update={"tasks": tasks})

    def _variant_names(self, tasks: Iterable[str]) -> list[str]:
        return [variant.name for task in tasks for variant in self.variants_of(task)]

    def remember_defaults(self, today: "Study") -> None:
        """`today` is this config without the values that it keeps from the run's records."""
        self._today = None if today is self else today

    @property
    def with_todays_defaults(self) -> "Study":
        return self._today or self

    def renewing(self, stages: Collection[str]) -> "Study":
        """The config with today's defaults for these stages, and systems of only such tasks."""
        today = self.with_todays_defaults
        sections = {name: getattr(today, name) for name in ("corpus", "vocab") if name in stages}
        renewed = {name: task for name, task in today.tasks.items() if task_stage(name) in stages}
        systems = {
            name: today.systems[name] if renewed.keys() >= set(self.tasks_of(system)) else system
            for name, system in self.systems.items()
        }
        return self.model_copy(
            update=sections | {"tasks": self.tasks | renewed, "systems": systems}
        )

    def system_for(self, name: str, task: str) -> System:
        """The system with the defaults for this task, or variant, filled in."""
        return self.systems[name].resolved(self.tasks[Variant.of(task).task].kind)

    @property
    def folder(self) -> RunFolder:
        return RunFolder(self.output)

    def encoders_in(self, name: str | None) -> list[tuple[str, BertSystem]]:
        """The system of this name if it is a `type: bert`, or else those that vote in it."""
        system = self.systems[name or ""]
        names = system.of if isinstance(system, EnsembleSystem) else (name or "",)
        return [(n, one) for n in names if isinstance(one := self.systems[n], BertSystem)]

    def tasks_of(self, system: System) -> list[str]:
        able = [name for name, task in self.tasks.items() if task.kind.name in system.kinds]
        if isinstance(system, PredictionsSystem):
            able = [name for name in able if name in system.files]
        return [name for name in able if system.tasks is None or name in system.tasks]

    def variants_of(self, task: str, system: System | None = None) -> list[Variant]:
        """The variants that are fitted for a task, itself included. Folds precede their pooling."""
        if system and not system.has_model:
            return [Variant(task)]
        config = self.tasks[task]
        sizes, folds = sorted(set(config.train_sizes)), range(1, (config.folds or 0) + 1)
        return [Variant(task, size, fold) for size in (None, *sizes) for fold in (*folds, None)]

    def more_tests_of(self, task: str, system: System) -> list[str]:
        tests = list(self.tasks[task].more_tests)
        if isinstance(system, PredictionsSystem):
            return [test for test in tests if f"{task}/{test}" in system.files]
        return tests

    def seeds_of(self, system: System, task: str | None = None) -> range:
        if task and isinstance(system, PredictionsSystem):
            return range(self.seed, self.seed + len(system.files[task]))
        return range(self.seed, self.seed + (system.seeds or self.seeds))

    def _check_exists(self, key: str, task: str) -> None:
        if task not in self.tasks:
            hint = suggestion(task, self.tasks) if self.tasks else "The config has no `tasks`."
            raise refusal(key, f"there is no task `{task}`. {hint}")

    def _check_tasks(self, key: str, system: System) -> None:
        for name in system.files if isinstance(system, PredictionsSystem) else ():
            task, slash, test = name.partition("/")
            self._check_exists(f"{key}.files.{name}", task)
            if slash and test not in self.tasks[task].more_tests:
                raise refusal(
                    f"{key}.files.{name}", f"`{task}` has no `{test}` in its `more_tests`"
                )
        able = f"this system does only these kinds: {', '.join(system.kinds)}"
        for task in system.tasks or ():
            self._check_exists(f"{key}.tasks", task)
            if self.tasks[task].kind.name not in system.kinds:
                raise refusal(f"{key}.tasks", f"`{task}` is {self.tasks[task].kind}, and {able}")

    @property
    def weights(self) -> dict[str, float]:
        """The weight of each corpus source, leaving out those of 1."""
        sources = self.corpus.sources if self.corpus else ()
        return {source.name: source.weight for source in sources if source.weight != 1}

    def shared(self) -> dict[str, Any]:
        """The settings that every model trained on the corpus depends on, by dotted key."""
        weights = {f"corpus.sources.{name}.weight": weight for name, weight in self.weights.items()}
        return {"seed": self.seed, **weights}
