"""Keeping a step's buffers for the next one, on a CPU."""

import ctypes
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8  # from malloc.h
_LARGEST_KEPT = 2**30  # each shape of batch can leave a hole this large in the heap


def keep_freed_memory() -> None:
    """glibc hands each large buffer back to the system, which must then clear it anew."""
    settings = {_ARENA_MAX: 1, _MMAP_THRESHOLD: _LARGEST_KEPT, _TRIM_THRESHOLD: 2**31 - 1}
    if platform.libc_ver()[0] == "glibc":
        for setting, value in settings.items():
            ctypes.CDLL(None).mallopt(setting, value)
