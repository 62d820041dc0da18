"""Runs calls on as many threads as they turn out to need."""

from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from siding.api import Record
from siding.handlers.python.child.reporter import Reporter


class Threads:
    """One thread works through the waiting calls, with a second summoned behind it.

    The second gets the interpreter only once the first blocks, and then summons a third. So quick calls
    share one hand-over between threads, and calls that block get a thread each.
    """

    def __init__(self, call: Callable[[int, Record], None], most: int, reporter: Reporter) -> None:
        self._call = call
        self._reporter = reporter
        self._pool = ThreadPoolExecutor(most, "handler")
        self._waiting: deque[tuple[int, Record]] = deque()
        self._summoned = False

    def add(self, calls: Iterable[tuple[int, Record]]) -> None:
        self._waiting.extend(calls)
        if not self._summoned:
            self._summon()

    def _summon(self) -> None:
        self._summoned = True
        # With no thread to be had, the work is queued all the same, for one of those that exist.
        with suppress(RuntimeError):
            self._pool.submit(self._work)

    def _work(self) -> None:
        self._summoned = False
        waiting, call, unsent = self._waiting, self._call, self._reporter.unsent
        while waiting:
            try:
                number, record = waiting.popleft()
            except IndexError:
                break
            if not self._summoned and (waiting or unsent):
                self._summon()
            call(number, record)
        self._reporter.flush()
