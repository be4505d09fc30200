"""Training flair's `LanguageModel`, by flair's recipe, in a loop that resumes where it stopped."""

import copy
import itertools
import logging
import math
import pathlib
import pickle
import time
from collections.abc import Iterable, Mapping
from typing import Any

import flair
import numpy as np
import torch
from flair.data import Dictionary
from flair.models import LanguageModel

from bert_flax import files
from bert_flax.corpus.stored import Blocks, Corpus
from bert_flax.errors import UserError, working_on
from bert_flax.files import Path
from bert_flax.plateau import count_plateaus
from bert_flax.progress import track
from classic_embeddings.flair.config import DIRECTIONS, FlairConfig
from classic_embeddings.words import words

log = logging.getLogger(__name__)

VERSION = 1
_CLIP_NORM = 0.25
_ANNEALING = 0.25
_LEAST_GAIN = 1e-4
_CODE_POINTS = 0x110000
_LARGEST_SPLIT = 20_000_000  # bytes: all of the text that is ever in memory
_FEWEST_SPLITS = 10  # in an epoch, unless they would be too small
_FEWEST_BATCHES = 10  # in a split
_HELD_OUT_CHARACTERS = 500_000
_CASE_CHANGES = (str.lower, str.upper)  # each for one sentence in a hundred, as flair does


class Characters:
    """The alphabet, the held-out text, and the training text in splits.

    As in flair, a split is the text that is trained on between two evaluations.
    """

    def __init__(
        self, config: FlairConfig, corpus: Corpus, weights: Mapping[str, float], seed: int
    ) -> None:
        self._blocks = Blocks(corpus, weights)
        self._seed = seed
        self.alphabet = _alphabet(self._blocks, config.character_coverage)
        self._ids = np.zeros(_CODE_POINTS, np.int32)  # 0 is flair's <unk>
        self._ids[_code_points("".join(self.alphabet))] = 1 + np.arange(len(self.alphabet))

        size = int(self._blocks.sizes @ self._blocks.weights)
        if size < 20 * config.batch_size:
            raise UserError(f"flair.batch_size: too many rows for a corpus of {size:,} bytes.")
        batches = size // (config.batch_size * config.length)
        fewest = min(_FEWEST_SPLITS, batches // _FEWEST_BATCHES)
        self.splits = max(-(-size // _LARGEST_SPLIT), fewest)

        # From all over the held-out text, and little enough to cost a fraction of a split.
        wanted = min(_HELD_OUT_CHARACTERS, max(50_000, size // self.splits // 4))
        stride = -(-sum(files.size(corpus.path("valid", s)) for s in corpus.sources) // wanted)
        sentences = itertools.chain.from_iterable(corpus.documents("valid"))
        self.held_out = self._encode(map(_spaced, itertools.islice(sentences, 0, None, stride)))

    def split(self, number: int) -> np.ndarray:
        """The text of one split. Splits are numbered through all epochs."""
        epoch, place = divmod(number, self.splits)
        blocks = np.array_split(self._blocks.epoch(self._seed, epoch), self.splits)[place]
        sentences = list(map(_spaced, self._blocks.sentences(blocks)))
        random = np.random.default_rng([self._seed, epoch, place])
        changes = random.integers(100, size=len(sentences))
        for index in np.flatnonzero(changes < len(_CASE_CHANGES)):
            sentences[index] = _CASE_CHANGES[changes[index]](sentences[index])
        return self._encode(sentences[index] for index in random.permutation(len(sentences)))

    def _encode(self, sentences: Iterable[str]) -> np.ndarray:
        return self._ids[_code_points("\n".join(["", *sentences, ""]))]


def _spaced(sentence: str) -> str:
    """The sentence with a space between words, as `FlairEmbeddings` will show it."""
    return " ".join(words(sentence))


def _code_points(text: str) -> np.ndarray:
    return np.frombuffer(text.encode("utf-32-le"), "<u4")


def _alphabet(blocks: Blocks, coverage: float) -> list[str]:
    counts = np.zeros(_CODE_POINTS, np.int64)
    for sentences in blocks.read_all("flair, counting"):
        in_block = np.bincount(_code_points("".join(sentences)))
        counts[: len(in_block)] += in_block
    order = np.argsort(-counts, kind="stable")
    kept = order[: 1 + np.searchsorted(np.cumsum(counts[order]), coverage * counts.sum())]
    return list(dict.fromkeys(["\n", " ", *map(chr, kept)]))


def train_language_models(
    config: FlairConfig, corpus: Corpus, folder: Path, *, seed: int, weights: Mapping[str, float]
) -> None:
    characters = Characters(config, corpus, weights, seed)
    log.info("flair: %d characters, training on %s", len(characters.alphabet), flair.device)
    for direction in DIRECTIONS:
        if not all((folder / f"{direction}.{kind}").exists() for kind in ("pt", "json")):
            with working_on(folder):
                LanguageModelTrainer(config, characters, direction, folder, seed).run()


def held_out_loss(model: LanguageModel, ids: np.ndarray, config: FlairConfig) -> float:
    """The loss in nats per character. Rows are kept long, since each starts from an empty state."""
    rows = max(1, min(config.batch_size, len(ids) // 1000))
    state = model.init_hidden(rows)
    total = 0.0
    count = 0
    model.eval()
    with torch.no_grad():
        for text in _batches(model, ids, rows, config.length):
            loss, state = _loss(model, text, state)
            total, count = total + loss.item() * text[1:].numel(), count + text[1:].numel()
    return total / count


class LanguageModelTrainer:
    def __init__(
        self, config: FlairConfig, characters: Characters, direction: str, folder: Path, seed: int
    ) -> None:
        self._config, self._characters, self._seed = config, characters, seed
        self._title = f"flair, {direction}"
        self._stem = folder / direction
        self._checkpoint = folder / f"{direction}.checkpoint"
        dictionary = Dictionary()
        for character in characters.alphabet:
            dictionary.add_item(character)
        torch.manual_seed(seed)
        sizes = config.hidden, config.layers, config.embedding
        is_forward = direction == "forward"
        self._model = LanguageModel(dictionary, is_forward, *sizes, dropout=config.dropout)
        self._optimizer = torch.optim.SGD(self._model.parameters(), config.learning_rate)
        self._losses: list[float] = []  # held out, after each finished split
        self._best = self._model.state_dict()
        self._step, self._state = 0, self._model.init_hidden(config.batch_size)
        self._saved_at = time.monotonic()

    def run(self) -> None:
        if self._checkpoint.exists():
            self._restore()
        splits = self._config.epochs * self._characters.splits
        while len(self._losses) < splits:
            self._train_split()
            loss = held_out_loss(self._model, self._characters.held_out, self._config)
            self._check(loss)
            if loss < min(self._losses, default=math.inf):
                self._best = copy.deepcopy(self._model.state_dict())
            self._losses.append(loss)
            message = "%s: split %d of %d, held-out perplexity %.3f"
            log.info(message, self._title, len(self._losses), splits, math.exp(loss))
        guessing = math.log(len(self._model.dictionary))
        self._check(min(self._losses), guessing + 0.1)
        self._finish()

    def _train_split(self) -> None:
        config = self._config
        model = self._model
        split = len(self._losses)
        ids = self._characters.split(split)
        batches = _batches(model, ids, config.batch_size, config.length)[self._step :]
        plateaus = count_plateaus([-loss for loss in self._losses], config.patience, _LEAST_GAIN)
        self._optimizer.param_groups[0]["lr"] = config.learning_rate * _ANNEALING**plateaus
        model.train()
        for text in track(batches, f"{self._title}, split {split + 1}", len(batches), "steps"):
            # Dropout depends on the step alone, so a checkpoint needs no random state.
            torch.manual_seed(hash((self._seed, split, self._step)) % 2**32)
            self._optimizer.zero_grad()
            loss, self._state = _loss(model, text, self._state)
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), _CLIP_NORM)
            self._optimizer.step()
            self._step += 1
            if time.monotonic() - self._saved_at > 60 * config.checkpoint_minutes:
                self._check(loss.item())
                self._save()
        self._step, self._state = 0, model.init_hidden(config.batch_size)

    def _check(self, loss: float, limit: float = 100) -> None:
        if not loss < limit:
            raise UserError("flair.learning_rate: the training has diverged. Lower the rate.")

    def _save(self) -> None:
        saved = {"model": self._model.state_dict(), "optimizer": self._optimizer.state_dict()}
        saved |= {"version": VERSION, "place": (self._losses, self._best, self._step, self._state)}
        with working_on(self._checkpoint), files.writing(self._checkpoint) as file:
            torch.save(saved, file)
        self._saved_at = time.monotonic()

    def _restore(self) -> None:
        try:
            with self._checkpoint.open("rb") as file:
                saved = torch.load(file, flair.device, weights_only=True)
        except (RuntimeError, EOFError, pickle.UnpicklingError):
            raise UserError(f"{self._checkpoint} is damaged. Remove it to start anew.") from None
        files.check_version(self._checkpoint, saved["version"], VERSION)
        self._model.load_state_dict(saved["model"])
        self._optimizer.load_state_dict(saved["optimizer"])
        self._losses, self._best, self._step, self._state = saved["place"]
        log.info("%s: resuming split %d at step %d", self._title, len(self._losses) + 1, self._step)

    def _finish(self) -> None:
        self._model.load_state_dict(self._best)
        self._model.cpu()  # so that the file loads without a GPU
        with files.scratch(self._stem.parent) as scratch:
            with working_on(self._stem.with_suffix(".pt")):
                _save_model(self._model, scratch / "model.pt")
            files.copy(Path(scratch / "model.pt"), self._stem.with_suffix(".pt"))
        curve = [math.exp(loss) for loss in self._losses]
        stats = {"perplexity": min(curve), "perplexity_by_split": curve}
        files.write_json(self._stem.with_suffix(".json"), stats, version=VERSION)
        self._checkpoint.unlink(missing_ok=True)


def _save_model(model: LanguageModel, path: pathlib.Path) -> None:
    try:
        model.save(path)
    except RuntimeError:
        # PyTorch does not say why a write failed. Writing on raises the system's own error.
        with path.open("ab") as file:
            file.write(bytes(1 << 20))
        raise


def _batches(model: LanguageModel, ids: np.ndarray, rows: int, length: int) -> list[torch.Tensor]:
    """Each row reads on through its own stretch of the text. A batch ends where the next starts."""
    ids = ids if model.is_forward_lm else ids[::-1]
    table = torch.from_numpy(ids[: len(ids) // rows * rows].reshape(rows, -1).T.copy())
    return [table[start : start + length + 1] for start in range(0, len(table) - 1, length)]


def _loss(model: LanguageModel, text: torch.Tensor, state: Any) -> tuple[torch.Tensor, Any]:
    text = text.to(flair.device, torch.long)
    logits, _, state = model(text[:-1], state)
    loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), text[1:].flatten())
    return loss, tuple(part.detach() for part in state)
