"""The threads that share one call's work. The caller's own thread is the first of them."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from threading import Barrier, BrokenBarrierError, Lock
from typing import TypeVar

Outcome = TypeVar("Outcome")


class Crew:
    def __init__(self, cores: int) -> None:
        self._threads = ThreadPoolExecutor(cores, "netc-stream")
        self._in_step = Lock()

    def each(self, tasks: Sequence[Callable[[], Outcome]]) -> list[Outcome]:
        first, *others = tasks
        running = [self._threads.submit(task) for task in others]
        return [first(), *(task.result() for task in running)]

    def in_step(self, phases: Sequence[Callable[[int], None]], cores: int) -> None:
        """Call each phase with each core's number. None starts before the last is done on all."""
        meeting = Barrier(cores)

        def work(core: int) -> None:
            try:
                with suppress(BrokenBarrierError):  # the core that broke it raises the cause
                    for phase in phases:
                        phase(core)
                        meeting.wait()
            except BaseException:
                meeting.abort()
                raise

        with self._in_step:  # or two calls could each hold some threads, and wait for the rest
            self.each([partial(work, core) for core in range(cores)])
