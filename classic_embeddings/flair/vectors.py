"""A word's vector in its sentence, from anyone's character model."""

import contextlib
import io
import itertools
import logging
import pathlib
import pickle
import sys
import types
import warnings
from collections.abc import Iterator, Sequence
from typing import Any
from unittest import mock

import numpy as np
import torch
from flair.embeddings import FlairEmbeddings

from bert_flax import files
from bert_flax.corpus.stored import groups
from bert_flax.errors import UserError, first_line, working_on
from bert_flax.files import Path
from classic_embeddings.words import Sentence

_WORDS_SORTED_TOGETHER = 20_000
_CHARACTERS_AT_ONCE = 16_384


class ContextualVectors:
    """The forward state after a word's last character, or the backward one before its first."""

    def __init__(self, model: Path | str, direction: str) -> None:
        """`model` is a file, or a name that flair knows."""
        embeddings = _load(model)
        self._model, self._lower = embeddings.lm, embeddings.is_lower
        self._is_forward = direction == "forward"
        if self._model.is_forward_lm != self._is_forward:
            other = "backward" if self._is_forward else "forward"
            raise UserError(f"{model} is a {other} model, but is given as the {direction} one.")
        self._alphabet = set(self._model.dictionary.get_items())
        self.width: int = embeddings.embedding_length

    def knows(self, word: str) -> bool:
        return self._alphabet.issuperset(word.lower() if self._lower else word)

    def embed(self, sentences: Sequence[Sentence]) -> Iterator[np.ndarray]:
        """Each word's vector, without flair's `Sentence`, which caches by name and cuts words."""
        for group in groups(sentences, _WORDS_SORTED_TOGETHER):
            if self._lower:
                group = [tuple(word.lower() for word in sentence) for sentence in group]
            vectors: dict[int, np.ndarray] = {}
            for batch in _by_length([len(" ".join(sentence)) + 2 for sentence in group]):
                vectors.update(zip(batch, self._states([group[i] for i in batch]), strict=True))
            yield from (vectors[index] for index in range(len(group)))

    def _states(self, sentences: list[Sentence]) -> Iterator[np.ndarray]:
        opening = self._model.document_delimiter
        with torch.no_grad():
            states = self._model.get_representation([" ".join(s) for s in sentences], opening, " ")
        for row, sentence in enumerate(sentences):
            order = slice(None, None, 1 if self._is_forward else -1)
            spaces = np.cumsum([len(word) + 1 for word in sentence[order]]) + len(opening) - 1
            yield states[spaces, row].cpu().numpy()[order]


def _by_length(lengths: list[int]) -> Iterator[list[int]]:
    longest_first = iter(sorted(range(len(lengths)), key=lambda index: -lengths[index]))
    for first in longest_first:
        yield [first, *itertools.islice(longest_first, _CHARACTERS_AT_ONCE // lengths[first])]


def _load(model: Path | str) -> FlairEmbeddings:
    logging.getLogger("flair").setLevel(logging.ERROR)  # it logs to standard output
    if not (isinstance(model, str) or model.exists()):
        raise UserError(f"There is no file {model}.")
    try:
        with working_on(model), contextlib.redirect_stdout(sys.stderr), _running_no_code():
            return FlairEmbeddings(model if isinstance(model, str) else files.on_disk(model))
    except PermissionError:
        raise
    except Exception as error:  # a pickle or a download can raise anything
        reason = first_line(error)
        if isinstance(model, str):
            raise UserError(f"`{model}` is no file, and flair did not give it: {reason}") from None
        raise UserError(f"{model} is cut short or not a Flair language model: {reason}") from None


# All that a language model is made of. `torch.load` itself looks up the types of storage.
_ALLOWED = {
    ("flair.data", "Dictionary"),
    ("collections", "OrderedDict"),
    ("collections", "defaultdict"),
    ("builtins", "int"),
    ("torch._utils", "_rebuild_tensor"),
    ("torch._utils", "_rebuild_tensor_v2"),
    ("torch._utils", "_rebuild_parameter"),
    # How the protocol of older models spells `int` and bytes.
    ("__builtin__", "long"),
    ("_codecs", "encode"),
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in _ALLOWED:
            raise pickle.UnpicklingError(f"it would run `{module}.{name}`, so it is not loaded.")
        return super().find_class(module, name)


@contextlib.contextmanager
def _running_no_code() -> Iterator[None]:
    """Restrict `torch.load`, which flair calls itself on a file that it has just downloaded.

    PyTorch's `weights_only` cannot read the pickle protocol that flair writes.
    """
    torch_load = torch.load
    restricted_pickle = types.SimpleNamespace(
        __name__="pickle",
        Unpickler=_Unpickler,
        load=lambda file, **options: _Unpickler(file, **options).load(),
    )

    def restricted_load(path: str, map_location: Any = None, **_: Any) -> Any:
        # From memory, where PyTorch does not try to unpack the file as a tar archive.
        content = io.BytesIO(pathlib.Path(path).read_bytes())
        with warnings.catch_warnings():
            # After this warning, PyTorch would load a TorchScript program without the unpickler.
            warnings.filterwarnings("error", ".*TorchScript")
            return torch_load(content, map_location, restricted_pickle, weights_only=False)

    with mock.patch.object(torch, "load", restricted_load):
        yield
