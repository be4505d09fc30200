"""The paper's Flair system (section 3.2): a BiLSTM tagger or classifier on frozen word vectors."""

import abc
import functools
import math
import os
import pathlib
import tempfile
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from bert_flax.errors import working_on
from bert_flax.files import Path
from bert_flax.progress import track
from bert_flax.settings import ModelName, UserPath, by_type, is_folder, refusal, unrecorded
from classic_embeddings import extra
from classic_embeddings.embedder import Embedder, Sentence
from classic_embeddings.fasttext.pieces import PieceVectors
from classic_embeddings.fasttext.vectors import load_vectors
from classic_embeddings.flair.config import DIRECTIONS
from tasks.data.task import Task
from tasks.kinds import Kind
from tasks.systems.neural import NeuralSystem, Rates
from tasks.systems.system import ModelUser, Workspace

if TYPE_CHECKING:
    from tasks.systems.recurrent_fit import FittedRecurrent
    from tasks.systems.training import Problem

LARGEST_IN_MEMORY = 1 << 29  # bytes
_ROWS_AT_ONCE = 4096  # since the table may be on disk


class NamedEmbedder(NamedTuple):
    name: str
    embedder: Embedder
    pooled: bool = False


class VectorTable:
    """A row for each word, with the parts side by side and those that are pooled first."""

    def __init__(
        self, parts: Sequence[NamedEmbedder], sentences: Sequence[Sentence], disk: pathlib.Path
    ) -> None:
        parts = sorted(parts, key=lambda part: not part.pooled)
        self.sentences, self._disk = sentences, disk
        self.pooled = sum(part.embedder.width for part in parts if part.pooled)
        self._starts = np.cumsum([0, *map(len, sentences)])
        self._rows = self._allocate(sum(part.embedder.width for part in parts))
        self.width = self._rows.shape[1] + self.pooled  # of the network's input
        streams = zip(*(part.embedder.embed(sentences) for part in parts), strict=True)
        for number, vectors in enumerate(track(streams, "vectors", len(sentences), "sentences")):
            np.concatenate(vectors, axis=1, out=self[number])

    def __getitem__(self, sentence: int) -> np.ndarray:
        return self._rows[self._starts[sentence] : self._starts[sentence + 1]]

    def read(self, sentence: int, memory: "Memory") -> np.ndarray:
        """Update the memory with a sentence, and return its vectors joined to the pooled ones."""
        if not self.pooled:
            return self[sentence]
        recalled = memory.update_with(self.sentences[sentence], self[sentence][:, : self.pooled])
        return np.concatenate([self[sentence], recalled], axis=1)

    @functools.cached_property
    def memory(self) -> "Memory":
        """The memory after all the sentences. It is a minimum, so their order does not matter."""
        memory = Memory()
        for sentence in range(len(self.sentences) if self.pooled else 0):
            self.read(sentence, memory)
        return memory

    @functools.cached_property
    def moments(self) -> dict[str, np.ndarray]:
        """Each feature's mean and deviation over the words. A constant one has a deviation of 1."""
        from sklearn.preprocessing import StandardScaler

        scaler = StandardScaler()
        for start in range(0, len(self._rows), _ROWS_AT_ONCE):
            scaler.partial_fit(self._rows[start : start + _ROWS_AT_ONCE])
        return {"mean": scaler.mean_.astype("f4"), "deviation": scaler.scale_.astype("f4")}

    def in_order(self, earlier: "Memory") -> list[np.ndarray]:
        """Each sentence's vectors, pooled over `earlier` and the sentences up to it.

        `earlier` is not changed.
        """
        if not self.pooled:
            return np.split(self._rows, self._starts[1:-1])
        memory = Memory(earlier)
        read = np.split(self._allocate(self.width), self._starts[1:-1])
        for sentence, rows in enumerate(read):
            rows[:] = self.read(sentence, memory)
        return read

    def _allocate(self, width: int) -> np.ndarray:
        shape = (int(self._starts[-1]), width)
        if 4 * math.prod(shape) <= LARGEST_IN_MEMORY:
            return np.empty(shape, np.float32)
        self._disk.mkdir(parents=True, exist_ok=True)
        # The file lasts as long as the mapping.
        with working_on(self._disk), tempfile.TemporaryFile(dir=self._disk) as file:
            # Reserve the space, so that a full disk raises an error here and not a crash later.
            if hasattr(os, "posix_fallocate"):
                os.posix_fallocate(file.fileno(), 0, 4 * math.prod(shape))
            return np.asarray(np.memmap(file, np.float32, "w+", shape=shape))


class Memory(dict[str, np.ndarray]):
    """Each word's element-wise minimum over its vectors so far (Akbik et al. 2019)."""

    def update_with(self, words: Sentence, vectors: np.ndarray) -> list[np.ndarray]:
        for word, vector in zip(words, vectors, strict=True):
            self[word] = np.minimum(self.get(word, vector), vector)
        return [self[word] for word in words]


Pooling = Literal["ends", "mean", "max"]


class RecurrentSystem(NeuralSystem):
    reloads_needs: ClassVar[bool] = True
    # The keys of `RECURRENT_HEADS`, which would import JAX. A test checks that the two agree.
    kinds: ClassVar[tuple[str, ...]] = ("classification", "stance", "tagging", "entities")

    hidden: PositiveInt | None = Field(None, le=8192)
    """The LSTM's size in each direction. The default is 128 for classification and 256
    otherwise."""
    epochs: PositiveInt | None = None
    """The most passes through the training set. The default is 50 for classification and 150
    otherwise."""
    batch_size: PositiveInt | None = None
    """The default is 64 for classification and 32 otherwise."""
    optimizer: Literal["sgd", "adam"] = "sgd"
    """The paper has plain SGD."""
    learning_rate: Rates | None = None
    """One rate, or a list from which the best on dev is kept. The default is 0.1 for `sgd` and
    0.003 for `adam`."""
    patience: NonNegativeInt = 3
    """The learning rate halves after more epochs than this without a gain on dev. Training ends
    after ten halvings."""
    length: PositiveInt = 512
    """The most words in a window. A longer text is read in several, and gets their mean logits."""
    pooling: Pooling = "ends"
    """What a classifier reads: the states at the first and last word, as in the paper, or the mean
    or maximum over all words."""
    standardise: bool = False
    """Whether a classifier scales each feature to mean 0 and deviation 1 on the training words."""

    @abc.abstractmethod
    def embedders(self, run: Path) -> list[NamedEmbedder]: ...

    def defaults(self, kind: Kind) -> dict[str, Any]:
        rate = 0.003 if self.optimizer == "adam" else 0.1
        if kind.labels_words:
            return {"hidden": 256, "epochs": 150, "batch_size": 32, "learning_rate": [rate]}
        return {"hidden": 128, "epochs": 50, "batch_size": 64, "learning_rate": [rate]}

    def why_no_bundle(self) -> str:
        return "it reads word vectors that only the run has"

    def problem(self, task: Task, run: Workspace) -> "Problem":
        from tasks.systems import recurrent_fit

        return recurrent_fit.problem(self, task, run)

    def load(self, folder: Path, run: Workspace) -> "FittedRecurrent":
        from tasks.systems import recurrent_fit

        return recurrent_fit.load(self, folder, run)


class BpembSystem(RecurrentSystem):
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


class FastTextPart(ModelUser):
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


class FastTextSystem(FastTextPart, RecurrentSystem):
    pass


# Character language models under the Flair system: this run's, or anyone's.


class FlairPart(ModelUser):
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

    def _outside_models(self) -> dict[str, Path | str]:
        """The file or name of each direction that the config gives. Empty for this run's."""
        if self.model and is_folder(self.model):
            return _in_folder(Path(self.model))
        if self.model:
            return {direction: f"{self.model}-{direction}" for direction in DIRECTIONS}
        given = {direction: name for direction in DIRECTIONS if (name := getattr(self, direction))}
        return {key: Path(name) if is_folder(name) else name for key, name in given.items()}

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
    pass


def _in_folder(folder: Path) -> dict[str, Path | str]:
    return {direction: folder / f"{direction}.pt" for direction in DIRECTIONS}


_PARTS = {"fasttext": FastTextPart, "flair": FlairPart}


class StackedSystem(RecurrentSystem):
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
        found = [embedder for part in self.parts for embedder in part.embedders(run)]
        return [one._replace(name=f"{number}: {one.name}") for number, one in enumerate(found, 1)]
