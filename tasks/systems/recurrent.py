"""The paper's Flair system (section 3.2): a BiLSTM tagger or classifier on frozen word vectors."""

import abc
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple, Self

from pydantic import Field, PositiveInt, model_validator

from bert_flax import files
from bert_flax.corpus.stored import Corpus
from bert_flax.files import Path
from bert_flax.settings import ModelName, UserPath, by_type, is_folder, refusal, unrecorded
from classic_embeddings import extra
from classic_embeddings.fasttext.pieces import PieceVectors, piece_settings, train_piece_vectors
from classic_embeddings.fasttext.vectors import load_vectors
from classic_embeddings.flair.config import DIRECTIONS, FlairConfig
from tasks.data.task import Task
from tasks.kinds import Kind, kind_named
from tasks.systems.facts import ENDS_IN_A_CRF, Description, Lineage, LstmWork, Work
from tasks.systems.neural import NamedEmbedder
from tasks.systems.recurrent_settings import RecurrentSettings
from tasks.systems.system import Fitted, ModelUser, Workspace, load_fitted

if TYPE_CHECKING:
    from tasks.systems.recurrent_fit import Reader
    from tasks.systems.training import Training

_NOTE_ON_POOLING = "it has pooled embeddings [@akbik-etal-2019-pooled]."
_USUAL_WIDTH = 300  # of word vectors from outside the run


class Source(NamedTuple):
    """What the report says of word vectors."""

    papers: tuple[str, ...] = ()
    model: str | None = None  # if they are from outside the run
    is_pooled: bool = False


class Vectors(ModelUser, abc.ABC):
    """Settings that give each word a vector."""

    @abc.abstractmethod
    def embedders(self, run: Path) -> list[NamedEmbedder]: ...

    def width(self, kind: Kind, sections: Mapping[str, Any]) -> int:
        """Of the vectors, for the planner. Those from outside are taken to have the usual size."""
        return _USUAL_WIDTH

    def source(self) -> Source:
        return Source()


class RecurrentSystem(Vectors, RecurrentSettings):
    """A subclass's `summary` has no citations and no full stop."""

    reloads_needs = True

    def work(self, kind: Kind, sections: Mapping[str, Any]) -> Work:
        system = self.resolve(kind)
        assert system.hidden and system.epochs
        trials = len(system.searched_rates()) or 1
        lstm = LstmWork(self.width(kind, sections), system.hidden, system.epochs, trials)
        return Work(rate=0, lstm=lstm)

    def describe(self, task: Task) -> Description:
        source = self.source()
        model = ", from {model_name}" if source.model else ""
        summary = f"{self.summary} [{'; '.join(source.papers)}]{model}."
        notes = (ENDS_IN_A_CRF, _NOTE_ON_POOLING) if source.is_pooled else (ENDS_IN_A_CRF,)
        packages = ("scikit-learn", *self.packages)
        return Description(summary, notes if task.kind.labels_words else (), packages)

    def lineage(self) -> Lineage:
        return Lineage("embeddings" if self.needs() else "outside", self.source().model)

    def why_no_bundle(self) -> str:
        return "it reads word vectors that only the run has"

    def training(self, task: Task, run: Workspace) -> "Training":
        from tasks.systems import recurrent_fit

        reader = run.once("task", (self, task), lambda: self._reader(task.kind, run))
        return recurrent_fit.training(self.resolve(task.kind), task, reader)

    def load(self, folder: Path, run: Workspace) -> Fitted:
        from tasks.systems import recurrent_fit

        about, arrays = load_fitted(folder)
        kind = kind_named(about["kind"])
        return recurrent_fit.restored(self.resolve(kind), self._reader(kind, run), about, arrays)

    def _reader(self, kind: Kind, run: Workspace) -> "Reader":
        from tasks.systems.recurrent_fit import Reader

        parts = run.once("model", self, lambda: self.embedders(run.folder))
        if not kind.labels_words:  # the paper pools for tagging only
            parts = [part._replace(pooled=False) for part in parts]
        return Reader(kind, parts, self.length, files.temporary_folder(run.folder))


class BpembSystem(RecurrentSystem):
    summary = (
        "is a BiLSTM on vectors of byte-pair pieces that are learnt from our corpus, after BPEmb"
    )
    packages = ("sentencepiece", "fasttext-community")

    type: Literal["bpemb"]
    pieces: int = Field(10_000, ge=100, le=1_000_000)
    """The most pieces in the vocabulary. A small corpus may give fewer."""
    dim: PositiveInt = Field(100, ge=2, le=4096)
    """The size of a piece's vector."""
    threads: PositiveInt | None = unrecorded(None, le=1024)
    """As for `fasttext`."""

    def needs(self, task: str | None = None) -> tuple[str, ...]:
        return (f"bpemb/{self.pieces}x{self.dim}",)

    def embedders(self, run: Path) -> list[NamedEmbedder]:
        return [NamedEmbedder("pieces", PieceVectors(run / self.needs()[0]))]

    def train_vectors(
        self, corpus: Corpus, folder: Path, seed: int, weights: dict[str, float]
    ) -> None:
        config = piece_settings(corpus, self.dim, self.threads)
        train_piece_vectors(self.pieces, config, corpus, folder, seed=seed, weights=weights)

    def width(self, kind: Kind, sections: Mapping[str, Any]) -> int:
        return self.dim

    def source(self) -> Source:
        return Source(("@heinzerling-strube-2018-bpemb",))


class FastTextPart(Vectors):
    type: Literal["fasttext"]
    model: UserPath | None = unrecorded(None)
    """A .bin or a .vec, compressed or not. The default is what this run trains."""

    def needs(self, task: str | None = None) -> tuple[str, ...]:
        return () if self.model else ("fasttext",)

    def outside_files(self) -> list[Path]:
        return [self.model] if self.model else []

    def check(self) -> None:
        if self.model:
            load_vectors(self.model)
        else:
            extra.require("fasttext")

    def embedders(self, run: Path) -> list[NamedEmbedder]:
        name = self.model.name if self.model else "fasttext"
        return [NamedEmbedder(name, load_vectors(self.model or run / "fasttext" / "vectors.bin"))]

    def width(self, kind: Kind, sections: Mapping[str, Any]) -> int:
        return super().width(kind, sections) if self.model else sections["fasttext"].dim

    def source(self) -> Source:
        return Source(("@bojanowski-etal-2017-enriching",), str(self.model) if self.model else None)


class FastTextSystem(FastTextPart, RecurrentSystem):
    summary = "is a BiLSTM on frozen fastText vectors"
    packages = ("fasttext-community",)


class FlairPart(Vectors):
    type: Literal["flair"]
    model: ModelName | None = None
    """A folder with forward.pt and backward.pt, or a name such as `eu`, for flair's `eu-forward`
    and `eu-backward`. The default is what this run trains."""
    forward: ModelName | None = None
    """Instead of `model`: one model, as a file or by flair's name for it."""
    backward: ModelName | None = None
    """As `forward`."""
    pooled: bool = True
    """For tagging and entities, join each vector to the minimum of the word's vectors so far."""

    @model_validator(mode="after")
    def _one_way_of_naming(self) -> Self:
        if self.model and (self.forward or self.backward):
            raise refusal("model", "give this or else `forward` and `backward`, not both")
        if self.model and self.model.endswith((".pt", "-forward", "-backward")):
            raise refusal("model", "this is one direction: give it as `forward` or `backward`")
        return self

    def needs(self, task: str | None = None) -> tuple[str, ...]:
        return () if self._outside_models() else ("flair",)

    def outside_files(self) -> list[Path]:
        return [model for model in self._outside_models().values() if not isinstance(model, str)]

    def check(self) -> None:
        extra.require("flair", "torch")
        self._load(self._outside_models())

    def embedders(self, run: Path) -> list[NamedEmbedder]:
        return self._load(self._outside_models() or _in_folder(run / "flair"))

    def width(self, kind: Kind, sections: Mapping[str, Any]) -> int:
        flair = sections["flair"] if self.needs() else FlairConfig()
        return 2 * flair.hidden * (2 if self.pooled and kind.labels_words else 1)

    def source(self) -> Source:
        return Source(("@akbik-etal-2018-contextual",), self.model, self.pooled)

    def _outside_models(self) -> dict[str, Path | str]:
        """The file or name of each direction that the config gives. Empty for this run's."""
        if self.model and is_folder(self.model):
            return _in_folder(Path(self.model))
        if self.model:
            return {direction: f"{self.model}-{direction}" for direction in DIRECTIONS}
        given = {"forward": self.forward, "backward": self.backward}
        return {key: Path(name) if is_folder(name) else name for key, name in given.items() if name}

    def _load(self, models: dict[str, Path | str]) -> list[NamedEmbedder]:
        if not models:
            return []  # before flair is imported, which takes seconds
        extra.require("flair", "torch")
        from classic_embeddings.flair.vectors import ContextualVectors

        return [
            NamedEmbedder(direction, ContextualVectors(model, direction), self.pooled)
            for direction, model in models.items()
        ]


class FlairSystem(FlairPart, RecurrentSystem):
    summary = "is a BiLSTM on frozen Flair embeddings"
    packages = ("flair", "torch")


def _in_folder(folder: Path) -> dict[str, Path | str]:
    return {direction: folder / f"{direction}.pt" for direction in DIRECTIONS}


_PARTS = {"fasttext": FastTextPart, "flair": FlairPart}


class StackedSystem(RecurrentSystem):
    summary = "is a BiLSTM on stacked, frozen embeddings"
    packages = ("fasttext-community", "flair", "torch")

    type: Literal["stacked"]
    parts: tuple[Annotated[FastTextPart | FlairPart, by_type("part", _PARTS)], ...] = Field(
        (FastTextPart(type="fasttext"), FlairPart(type="flair")), min_length=1
    )
    """The vectors to join. Each part names its model as a `fasttext` or `flair` system does. The
    default is this run's fastText and Flair."""

    def needs(self, task: str | None = None) -> tuple[str, ...]:
        return tuple(dict.fromkeys(stage for part in self.parts for stage in part.needs()))

    def outside_files(self) -> list[Path]:
        return [path for part in self.parts for path in part.outside_files()]

    def check(self) -> None:
        for part in self.parts:
            part.check()

    def embedders(self, run: Path) -> list[NamedEmbedder]:
        parts = [embedder for part in self.parts for embedder in part.embedders(run)]
        return [
            part._replace(name=f"{number}: {part.name}") for number, part in enumerate(parts, 1)
        ]

    def width(self, kind: Kind, sections: Mapping[str, Any]) -> int:
        return sum(part.width(kind, sections) for part in self.parts)

    def source(self) -> Source:
        sources = [part.source() for part in self.parts]
        papers = dict.fromkeys(paper for source in sources for paper in source.papers)
        return Source(tuple(papers), is_pooled=any(source.is_pooled for source in sources))
