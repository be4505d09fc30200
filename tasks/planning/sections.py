"""From what `init` has found and chosen to the sections of a config, by rules of thumb."""

import dataclasses
import functools
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import icu

from bert_flax.language import Language, unicode_scripts
from bert_flax.model.config import ModelConfig
from bert_flax.pretraining.config import BertConfig, RecipeName
from bert_flax.vocab.train import lossless_sizes
from tasks.config import Study
from tasks.data.catalogue import Benchmark, benchmarks_for
from tasks.kinds import Kind, Problem
from tasks.planning.costs import Cost, Estimator
from tasks.planning.encoders import Public, public_model
from tasks.planning.folders import benchmark_entry
from tasks.planning.machine import Machine
from tasks.planning.survey import Surveyed, has_pairs
from tasks.planning.workload import Workload

Section = dict[str, Any]

PUBLIC = "public"  # the names of three systems
BEST = "best"
STUDENT = "small"
LENGTH = 128
FEWEST_STEPS = 10
_LONG_LENGTH = 512
_LONG_FROM_STEPS = 20_000  # a run this long ends with a tenth of its steps at the long length
_BFLOAT16_BELOW = 0.85  # a CPU uses bfloat16 if it takes less than this share of float32's time
_STUDENT_SHAPE = {"layers": 3, "hidden": 256}  # a wider model than this is distilled into it
_LARGE_RATE = 2e-5
_STRENGTHS = [0.3, 1, 3]  # of the SVM: a small dev set may choose a weaker one by chance
# A narrow model needs a higher rate than the paper's.
_PAPER_RATES = {768: 1e-4, 512: 3e-4, 384: 4e-4, 256: 5e-4}


class Depth(NamedTuple):
    """Which layers of the public model are trained, as shares of all its layers."""

    is_large: bool = False
    frozen: float | None = None
    kept: float = 1


@dataclasses.dataclass(frozen=True)
class Choice:
    """All that `init` decides."""

    recipe: RecipeName | None  # None if there is no time for a model of the run's own
    layers: int = 0
    hidden: int | None = None  # None keeps the public model's width
    pieces: int | None = None  # None keeps the public model's vocabulary, trimmed
    steps: int = FEWEST_STEPS  # of pre-training
    dropout: float | None = None  # None leaves it to the recipe
    fit_steps: int | None = None  # updates in each fit; None leaves them to the recipe
    seeds: int = 1
    # The public model is fine-tuned on these tasks, without more pre-training.
    public_tasks: tuple[str, ...] = ()
    public_depth: Depth = Depth()  # noqa: RUF009
    public_steps: int | None = 450
    public_seeds: int = 1
    teacher_words: int = 0  # that are labelled for a student; with 0, there is no student
    fasttext: bool = False
    flair: bool = False


def vocabulary_limits(sample: list[list[str]], total_words: int, code: str) -> tuple[int, int]:
    """The smallest and largest vocabulary, the latter with a margin for text that is filtered."""
    sentences = [sentence for document in sample for sentence in document]
    language = Language.of(code, "\n".join(sentences))
    words = str.split if language.is_spaced else language.word_spans
    growth = max(1, total_words / sum(len(words(sentence)) for sentence in sentences)) ** 0.4
    fewest, most = lossless_sizes(set(sentences), language)
    return fewest, fewest + int(0.6 * (growth * most - fewest))


class Offer(NamedTuple):
    benchmark: Benchmark
    task: str  # its name under `tasks`
    settings: dict[str, Any]
    description: str


def offers(code: str, sample: str, tasks: Mapping[str, Section]) -> list[Offer]:
    """The benchmarks that `tasks` lack. `sample` is some of the text, which shows its script."""
    script = Language.of(code, sample).script
    benchmarks = benchmarks_for(code)
    names = {benchmark.name for benchmark in benchmarks}
    taken = {name.lower() for name in tasks}
    in_use = {entry.get("benchmark") for entry in tasks.values()}
    offered = []
    for benchmark in (benchmark for benchmark in benchmarks if benchmark.name not in in_use):
        written = benchmark.language.partition("_")[2]
        if written not in ("", script) and benchmark.name.replace(written, script) in names:
            continue
        task = re.sub("[:_]", "-", benchmark.name.lower())
        while task in taken:
            task += "+"
        description = f"{benchmark.title}: {benchmark.kind_name}"
        if written and not unicode_scripts(written) & unicode_scripts(script):
            name = icu.Locale(f"und_{written}").getDisplayScript(icu.Locale("en"))
            description += f", but in the {name} script"
        offered.append(Offer(benchmark, task, benchmark_entry(benchmark), description))
    return offered


@dataclasses.dataclass(frozen=True)
class Situation:
    """What `init` has found out about the text, the tasks and the machine."""

    language: str
    sources: Sequence[Surveyed]
    tasks: Mapping[str, Section]
    work: Workload
    machine: Machine
    output: str
    public: Public = dataclasses.field(default_factory=lambda: Public(public_model()))

    @property
    def public_shape(self) -> ModelConfig:
        return self.work.outside[self.public.name].config

    def public_name(self, depth: Depth) -> str:
        larger = self.public.larger
        return larger if depth.is_large and larger in self.work.outside else self.public.name

    def costs(self, choice: Choice) -> dict[str, Cost]:
        return Estimator(self.study(choice), self.work, self.machine).stages()

    def study(self, choice: Choice) -> Study:
        return Study.model_validate(self.sections(choice))

    def sections(self, choice: Choice) -> Section:
        words = self.work.text.words
        held_out = min(0.1, max(0.002, 30_000 / words))  # about 30,000 words
        corpus: Section = {
            "sources": [source.settings for source in self.sources],
            "held_out": float(f"{held_out:.1g}"),
        }
        if self.tasks:
            corpus["task_text"] = list(self.tasks)
        sections: Section = {
            "language": self.language,
            "output": self.output,
            "platform": self.machine.platform,
            "corpus": corpus,
            "vocab": choice.pieces and {"size": self._pieces(choice.pieces)},
            "bert": choice.recipe and self.bert(choice) | self._precision(choice),
            "fasttext": choice.fasttext and _fasttext(words),
            "flair": choice.flair and _flair(words, self.machine.platform),
        }
        if self.tasks:
            systems = self._systems(choice, self._kinds)
            sections |= {"tasks": dict(self.tasks), "systems": systems, "seeds": choice.seeds}
        return {name: section for name, section in sections.items() if section}

    def with_offers(self, choice: Choice, offers: Sequence[Offer]) -> Section:
        """`tasks`, `systems` and `seeds` as they would be with the offered benchmarks added."""
        kinds = [*self._kinds, *(offer.benchmark.kind for offer in offers)]
        return {
            "tasks": {**self.tasks, **{offer.task: offer.settings for offer in offers}},
            "systems": self._systems(choice, kinds),
            "seeds": choice.seeds,
        }

    def bert(self, choice: Choice) -> Section:
        model: Section = {"layers": choice.layers}
        if choice.hidden:
            head_width = 32 if choice.hidden < 256 else 64
            model |= {"hidden": choice.hidden, "heads": choice.hidden // head_width}
            size = self._batch_size(choice.hidden)
        else:
            size = BertConfig.model_validate({"recipe": choice.recipe}).batch_size
        if choice.dropout:
            model["dropout"] = choice.dropout
        # The long phase takes a quarter of the batch, which must divide among the devices too.
        size += -size % (4 * self.machine.devices)
        is_long = choice.recipe == "paper" or choice.steps >= _LONG_FROM_STEPS
        long = choice.steps // 10 if is_long else 0
        phases = [{"length": LENGTH, "steps": choice.steps - long}]
        if long:
            phases.append({"length": _LONG_LENGTH, "steps": long, "batch_size": size // 4})
        bert: Section = {"recipe": choice.recipe, "model": model, "batch_size": size}
        bert["phases"] = phases
        if choice.recipe == "adapt" and self.public.name != public_model():
            bert["init"] = {"model": self.public.name}
        if choice.recipe != "paper" or not choice.hidden:
            return bert
        rate = _PAPER_RATES.get(choice.hidden, 1e-3)
        warmup = min(10_000, choice.steps // 10)
        bert["optimizer"] = {"learning_rate": rate, "warmup_steps": warmup, "bias_correction": True}
        return bert if self._has_pairs else bert | {"examples": "packed"}

    def _batch_size(self, hidden: int) -> int:
        """For pre-training from scratch."""
        platform = self.machine.platform
        if platform == "cpu" and hidden < 256:  # so short a run needs more updates, not larger ones
            return 16
        if platform == "cpu" or hidden < 512:
            return 32
        return min(256, 32 * self.machine.devices) if platform == "gpu" else 256

    def _systems(self, choice: Choice, kinds: Sequence[Kind]) -> Section:
        # The blend has the linear models, so no encoder needs one of its own.
        systems: Section = {}
        if choice.recipe:  # without context, which costs a small model more than it gives
            systems["bert"] = self._ours(choice) | {"linear": False}
        if choice.public_tasks:
            systems[PUBLIC] = self._public(choice) | {"linear": False}
            if any(kind.problem is Problem.TAGS for kind in kinds):
                systems[PUBLIC]["context"] = True
        if any(kind.labels_words for kind in kinds):
            systems["perceptron"] = {"type": "perceptron", "seeds": 1}
        if not all(kind.labels_words for kind in kinds):
            systems["svm"] = {"type": "svm", "stems": True, "strengths": _STRENGTHS, "seeds": 1}
        members = list(systems)
        if choice.teacher_words and not self.is_large(choice):  # a student is cut from the first
            members.sort(key=lambda name: name != PUBLIC)
        systems[BEST] = {"type": "blend", "of": members}
        if choice.teacher_words:
            systems[STUDENT] = self._student(choice)
        return systems | {"majority": {"type": "majority", "seeds": 1}}

    def _ours(self, choice: Choice) -> Section:
        ours: Section = {"type": "bert"}
        if choice.fit_steps:
            ours["steps"] = choice.fit_steps
        if choice.recipe == "paper" and choice.hidden != ModelConfig().hidden:
            ours["learning_rate"] = 3e-4
        return ours | self._precision(choice)

    def _public(self, choice: Choice) -> Section:
        depth = choice.public_depth
        name = self.public_name(depth)
        shape = self.work.outside[name].config
        public: Section = {"type": "bert", "model": name, "recipe": "adapt"}
        if depth.frozen:
            public["freeze_layers"] = max(1, round(depth.frozen * shape.layers))
            public["keep_layers"] = max(1, round(depth.kept * shape.layers))
            public["dropout"] = 0
        elif shape.hidden > ModelConfig().hidden:  # with every layer trained, it needs a lower rate
            public["learning_rate"] = _LARGE_RATE
        if choice.public_steps:
            public["steps"] = choice.public_steps
        if len(choice.public_tasks) < len(self.tasks):
            public["tasks"] = list(choice.public_tasks)
        if choice.public_seeds != choice.seeds:
            public["seeds"] = choice.public_seeds
        return public | self._faster_precision(shape)

    def is_large(self, choice: Choice) -> bool:
        """Whether our model is wider than a student."""
        hidden = choice.hidden or self.public_shape.hidden
        return hidden > _STUDENT_SHAPE["hidden"]

    def is_public_large(self, choice: Choice) -> bool:
        """Whether a student can be cut from the public model's embeddings."""
        shape = self.work.outside[self.public_name(choice.public_depth)].config
        return shape.embedding_width >= _STUDENT_SHAPE["hidden"]

    def _student(self, choice: Choice) -> Section:
        """New layers on a large model's embeddings learn more than a small model of our own."""
        student: Section = {"type": "bert", "teacher": BEST, **_STUDENT_SHAPE}
        if choice.teacher_words < self.work.text.words:
            student["teacher_words"] = choice.teacher_words
        return student | {"seeds": 1}

    def _precision(self, choice: Choice) -> Section:
        if choice.hidden:
            return self._faster_precision(BertConfig.model_validate(self.bert(choice)).model)
        return self._faster_precision(self.public_shape)

    def _faster_precision(self, model: ModelConfig) -> Section:
        """Only a CPU needs the setting: an accelerator that has bfloat16 uses it by default."""
        if self.machine.platform != "cpu":
            return {}
        rounded = self.machine.rates(model, "bfloat16").flop
        full = self.machine.rates(model, "float32").flop
        return {"precision": "bfloat16"} if rounded < _BFLOAT16_BELOW * full else {}

    def _pieces(self, wanted: int) -> int:
        fewest, most = self._vocabulary_limits
        return max(fewest, min(wanted, most))

    @property
    def _kinds(self) -> list[Kind]:
        return [task.kind for task in self.work.tasks.values()]

    @functools.cached_property
    def _vocabulary_limits(self) -> tuple[int, int]:
        sample = [document for source in self.sources for document in source.sample]
        stride = max(1, sum(source.text.sampled_words for source in self.sources) // 100_000)
        words = sum(source.text.words for source in self.sources)
        return vocabulary_limits(sample[::stride], words, self.language)

    @functools.cached_property
    def _has_pairs(self) -> bool:
        return has_pairs(self.sources)


def _flair(words: int, platform: str) -> Section:
    has_gpu = platform == "gpu"
    return {
        "hidden": (2048 if words > 2e7 else 1024) if has_gpu else 128,
        "batch_size": 100 if words > 1e6 else 10,
        "epochs": 5 if has_gpu or words < 1e6 else 1,
    }


def _fasttext(words: int) -> Section:
    return {
        "dim": 300 if words > 2e7 else 100,
        "buckets": 2_000_000 if words > 2e7 else 200_000,
        "min_count": 5 if words > 1e5 else 1,
    }
