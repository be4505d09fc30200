"""The whole config: the sections, each defined beside its code, and how they fit together."""

import re
from collections.abc import Collection
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PositiveInt,
    PrivateAttr,
    field_validator,
    model_validator,
)

from bert_flax.corpus.config import CorpusConfig
from bert_flax.engine.config import HostsConfig
from bert_flax.interop.card import UNKNOWN, license_identifier
from bert_flax.pretraining.config import BertConfig, InitConfig, overridden
from bert_flax.settings import Name, Settings, UserPath, by_type, refusal
from bert_flax.vocab.train import VocabConfig
from classic_embeddings.fasttext.config import FastTextConfig
from classic_embeddings.flair.config import FlairConfig
from tasks.data.task import TaskConfig
from tasks.kinds import KINDS
from tasks.layout import RunFolder, Variant, task_stage
from tasks.systems.blend import BlendSystem
from tasks.systems.encoder import BertSystem
from tasks.systems.ensemble import EnsembleSystem
from tasks.systems.linear import SvmSystem, TfidfSystem
from tasks.systems.majority import MajoritySystem
from tasks.systems.perceptron import PerceptronSystem
from tasks.systems.predictions import PredictionsSystem
from tasks.systems.recurrent import BpembSystem, FastTextSystem, FlairSystem, StackedSystem
from tasks.systems.student import StudentSystem
from tasks.systems.system import System, check_task_exists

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
    "blend": BlendSystem,
    "ensemble": EnsembleSystem,
    "predictions": PredictionsSystem,
}

# The config section that a stage needs, where the two have different names.
_SECTIONS = {"export": "bert", "bpemb": "corpus"}
_NEEDS = {"vocab": "corpus", "fasttext": "corpus", "flair": "corpus", "systems": "tasks"}


def _read_system(given: Any) -> System:
    has_teacher = isinstance(given, dict) and given.get("teacher")
    classes = SYSTEMS | {"bert": StudentSystem} if has_teacher else SYSTEMS
    return by_type("system", classes).func(given)  # type: ignore[call-arg]


def language_code(code: str) -> str:
    if not re.fullmatch(r"[a-zA-Z]{2,3}([-_][a-zA-Z0-9]{1,8})*", code):
        raise ValueError(f"expected an ISO 639 code such as eu, but found `{code[:40]}`")
    return code.lower()


class ClusterConfig(Settings):
    """Cleaning, a teacher's labelling and every fit run [on Ray](tpu.md#many-fits-at-once)."""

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
    """How many fits [run at once](tpu.md#many-fits-at-once) without a `cluster`. The default is one
    for each GPU, or else for every eight cores, as far as the memory allows."""
    corpus: CorpusConfig | None = None
    vocab: VocabConfig | None = None
    bert: BertConfig | None = None
    fasttext: FastTextConfig | None = None
    flair: FlairConfig | None = None
    tasks: dict[Name, TaskConfig] = Field({})
    systems: dict[Name, Annotated[System, BeforeValidator(_read_system)]] = Field({})
    seeds: int = Field(5, ge=1, le=1000)
    """How many times each system is fitted to each task, with seeds counting up from `seed`."""
    report_examples: bool = True
    """False leaves the few test items that it quotes out of the report, for private data."""

    _today: "Study | None" = PrivateAttr(None)

    @field_validator("bert", mode="before")
    @classmethod
    def _adapts_to_vocabulary(cls, bert: Any, info: Any) -> Any:
        """With a `vocab` section, the adapt recipe moves the public model to that vocabulary."""
        if not (
            isinstance(bert, dict) and bert.get("recipe") == "adapt" and info.data.get("vocab")
        ):
            return bert
        init = bert.get("init", {})
        if isinstance(init, str):
            init = {"model": init}
        return bert | {"init": overridden({"vocabulary": "new"}, init)}

    @model_validator(mode="before")
    @classmethod
    def _guards_every_task(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        corpus = given.get("corpus")
        tasks = given.get("tasks")
        if not (isinstance(corpus, dict) and isinstance(tasks, dict)):
            return given
        return given | {"corpus": {"tasks_when_built": list(map(str, tasks)), **corpus}}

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
                check_task_exists(f"corpus.{key}", task, self)
        for name, system in self.systems.items():
            self._check_tasks(f"systems.{name}", system)
            self._check_sections(f"systems.{name}", system)
        for name in self.in_order():
            self.systems[name] = self.systems[name].link(f"systems.{name}", self)
        return self

    def in_order(self) -> list[str]:
        """The systems as the config lists them, but each after those that it is made from."""

        def depth(name: str, users: tuple[str, ...]) -> int:
            if name in users:
                circle = " needs ".join(f"`{user}`" for user in (*users[users.index(name) :], name))
                raise refusal(f"systems.{name}", f"nothing can learn from itself: {circle}")
            parts = [part for part in self.systems[name].made_from() if part in self.systems]
            return max((1 + depth(part, (*users, name)) for part in parts), default=0)

        return sorted(self.systems, key=lambda name: depth(name, ()))

    def _check_tasks(self, key: str, system: System) -> None:
        for task in system.tasks or ():
            check_task_exists(f"{key}.tasks", task, self)
            kind = self.tasks[task].kind
            if not system.can_do(kind):
                able = ", ".join(name for name, other in KINDS.items() if system.can_do(other))
                problem = f"`{task}` is {kind}, and this system does only these kinds: {able}"
                raise refusal(f"{key}.tasks", problem)

    def _check_sections(self, key: str, system: System) -> None:
        for need in system.needs():
            stage = need.partition("/")[0]
            section = _SECTIONS.get(stage, stage)
            if not getattr(self, section):
                other = "give it a `model`, or " if "model" in type(system).model_fields else ""
                raise refusal(key, f"{other}add a `{section}` section")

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
        return self.systems[name].resolve(self.tasks[Variant.of(task).task].kind)

    @property
    def folder(self) -> RunFolder:
        return RunFolder(self.output)

    def tasks_of(self, system: System) -> list[str]:
        wanted = [name for name in self.tasks if system.tasks is None or name in system.tasks]
        able = [name for name in wanted if system.can_do(self.tasks[name].kind)]
        return [name for name in able if system.count_runs(name) != 0]

    def variants_of(self, task: str, system: System | None = None) -> list[Variant]:
        """The variants that are fitted for a task, itself included. Folds precede their pooling."""
        if system and not system.has_model:
            return [Variant(task)]
        config = self.tasks[task]
        sizes = sorted(set(config.train_sizes))
        folds = range(1, (config.folds or 0) + 1)
        return [Variant(task, size, fold) for size in (None, *sizes) for fold in (*folds, None)]

    def more_tests_of(self, task: str, system: System) -> list[str]:
        tests = self.tasks[task].more_tests
        return [test for test in tests if system.count_runs(f"{task}/{test}") != 0]

    def seeds_of(self, system: System, task: str | None = None) -> range:
        count = system.count_runs(task) if task else system.seeds
        return range(self.seed, self.seed + (count or self.seeds))

    @property
    def weights(self) -> dict[str, float]:
        """The weight of each corpus source, leaving out those of 1."""
        sources = self.corpus.sources if self.corpus else ()
        return {source.name: source.weight for source in sources if source.weight != 1}

    def shared(self) -> dict[str, Any]:
        """The settings that every model trained on the corpus depends on, by dotted key."""
        weights = {f"corpus.sources.{name}.weight": weight for name, weight in self.weights.items()}
        return {"seed": self.seed, **weights}
