"""Keeping a step's buffers for the next one, on a CPU, without letting them pile up."""

import ctypes
import platform

import psutil

_IS_GLIBC = platform.libc_ver()[0] == "glibc"
_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8  # from malloc.h
_LARGEST_KEPT = 2**30  # each shape of batch can leave a hole this large in the heap
_KEPT_IN_A_FIT = 750 * 2**20  # room for the buffers of one step of fine-tuning BERT-base


def keep_freed_memory() -> None:
    """Stop glibc from returning large buffers to the system, which would zero them each step."""
    settings = {_ARENA_MAX: 1, _MMAP_THRESHOLD: _LARGEST_KEPT, _TRIM_THRESHOLD: 2**31 - 1}
    if _IS_GLIBC:
        for setting, value in settings.items():
            ctypes.CDLL(None).mallopt(setting, value)


def release_freed_memory() -> None:
    if _IS_GLIBC:
        ctypes.CDLL(None).malloc_trim(0)


class HeapTrimmer:
    """Limits the freed memory that a fit keeps.

    An aligned buffer does not fit in the hole that one of the same size has left. So even steps of
    one shape can each take new memory.
    """

    def __init__(self) -> None:
        self._limit = 0

    def trim_if_grown(self) -> None:
        if _IS_GLIBC and _resident_bytes() > self._limit:
            if not self._limit:  # a large model's buffers must stay out of the heap
                ctypes.CDLL(None).mallopt(_MMAP_THRESHOLD, _KEPT_IN_A_FIT)
            release_freed_memory()
            self._limit = _resident_bytes() + _KEPT_IN_A_FIT


def _resident_bytes() -> int:
    return psutil.Process().memory_info().rss
