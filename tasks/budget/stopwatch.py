"""How long some work would have taken if no other program had wanted the cores."""

import time


class Stopwatch:
    """For work that keeps at least `threads` busy. Give 0 for work that waits on a device."""

    def __init__(self, threads: float = 1) -> None:
        self._threads, self._wall, self._cpu = threads, time.perf_counter(), time.process_time()

    @property
    def seconds(self) -> float:
        """On an idle machine this is the wall time. On a busy one, the CPU time bounds it."""
        wall, cpu = time.perf_counter() - self._wall, time.process_time() - self._cpu
        return min(wall, cpu / self._threads) if self._threads else wall
