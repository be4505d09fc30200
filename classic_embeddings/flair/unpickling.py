"""Reading a Flair language model, which is a pickle, without running any code that it holds.

PyTorch's `weights_only` cannot read the pickle protocol that flair writes. So this module takes
the place of `pickle` in `torch.load`.
"""

import contextlib
import io
import pathlib
import pickle
import sys
import warnings
from collections.abc import Iterator
from typing import IO, Any
from unittest import mock

import torch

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


class Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in _ALLOWED:
            raise pickle.UnpicklingError(f"it would run `{module}.{name}`, so it is not loaded.")
        return super().find_class(module, name)


def load(file: IO[bytes], **options: Any) -> Any:
    return Unpickler(file, **options).load()


@contextlib.contextmanager
def running_no_code() -> Iterator[None]:
    """Restrict `torch.load`, which flair calls itself on a file that it has just downloaded."""
    torch_load = torch.load

    def restricted_load(path: str, map_location: Any = None, **_: Any) -> Any:
        # From memory, where PyTorch does not try to unpack the file as a tar archive.
        content = io.BytesIO(pathlib.Path(path).read_bytes())
        with warnings.catch_warnings():
            # After this warning, PyTorch would load a TorchScript program without the unpickler.
            warnings.filterwarnings("error", ".*TorchScript")
            return torch_load(content, map_location, sys.modules[__name__], weights_only=False)

    with mock.patch.object(torch, "load", restricted_load):
        yield
