"""The calls that one worker has, and how each of them ends.

A call past its timeout is cancelled. If that does not stop it, the worker is replaced: it serves on
until its successor has loaded, its other calls get a moment to finish, and it is killed. A worker that does
not even answer the cancellation is blocked, and is killed at once. A call ends only when it no longer runs,
so that its retry never overlaps it.
"""

import asyncio
from collections.abc import Callable, Collection
from itertools import count, takewhile

import structlog

from siding import clock, tasks
from siding.config import models
from siding.core.call import Call, CallResult, Cause, Failure, NoResponse
from siding.core.errors import SetupError
from siding.core.record import Record
from siding.core.units import format_duration
from siding.handlers.interface import Answers
from siding.handlers.python.channel import Cancel, Done, Failed, Heard, Loaded, Report
from siding.handlers.python.delivery import delivery
from siding.handlers.python.process import Process

log = structlog.get_logger()

# For a cancelled call to end, for a retired worker's other calls to finish, and for exit hooks to run.
_GRACE = 1.0
_TIMEOUT_TICK = 0.05
# How long a call that cannot be stopped may run on because the next worker is still importing.
_SUCCESSOR_PATIENCE = 30.0
_SLOW_IMPORT = 5.0


class Worker:
    def __init__(self, config: models.Handler, answers: Answers, on_exit: Callable[["Worker"], None]) -> None:
        assert config.python
        self.taking = False
        self.needs_successor = asyncio.Event()
        self._function = config.python
        self._timeout = config.timeout
        self._timed_out = Failure(Cause.TIMEOUT, f"did not return within {format_duration(config.timeout)}")
        self._answers = answers
        self._process = Process(config.python, config.concurrency, self._take)
        self._log = log.bind(handler=config.python, worker=self._process.pid)
        self._loop = asyncio.get_running_loop()
        self._loaded: asyncio.Future[str | None] = self._loop.create_future()  # why it cannot work
        self._calls: dict[int, Call] = {}  # by number, oldest first
        self._next_number = 1
        self._schemas: dict[str, int] = {}
        self._unheard: set[int] = set()  # cancelled, but the worker has yet to answer
        self._verdicts: dict[int, CallResult] = {}  # how cancelled calls end, whatever they go on to do
        self._loss: CallResult = NoResponse.DIED  # how the other calls end if the process does
        self._exit_expected = False
        self._timer: asyncio.TimerHandle | None = None
        self._life = tasks.spawn(self._live(on_exit))

    @property
    def load(self) -> int:
        return len(self._calls)

    @property
    def was_called(self) -> bool:
        return self._next_number > 1

    async def start(self) -> None:
        await asyncio.wait([self._loaded], timeout=_SLOW_IMPORT)
        if not self._loaded.done():
            self._log.warning("a worker is still importing the handler", seconds=_SLOW_IMPORT)
        if error := await self._loaded:
            raise SetupError(f"cannot use the handler {self._function}: {error}")

    def send(self, calls: list[Call]) -> None:
        first = self._next_number
        self._next_number += len(calls)
        self._process.send(delivery(first, calls, self._schemas))
        self._calls.update(zip(count(first), calls))
        if self._timer is None:
            self._timer = self._loop.call_later(self._timeout, self._expire)

    def abort(self, calls: Collection[Call]) -> None:
        numbers = [n for n, call in self._calls.items() if n not in self._verdicts and call in calls]
        self._verdicts.update(dict.fromkeys(numbers, NoResponse.ABORTED))
        self._cancel(numbers)

    def retire(self) -> None:
        """Takes no more calls, and ends once those that it has had a moment to finish."""
        if self.taking:
            self.taking = False
            self._loop.call_later(_GRACE, self._kill, NoResponse.ABORTED)
            self._kill_if_finished()

    async def close(self) -> None:
        self.taking, self._exit_expected, self._loss = False, True, NoResponse.ABORTED
        self.abort(set(self._calls.values()))
        self._process.hang_up()
        await asyncio.wait([self._life], timeout=_GRACE)
        self._kill(NoResponse.ABORTED)
        await self._life

    def _take(self, report: Report) -> None:
        match report:
            case Done(numbers) if not (self._verdicts or self._unheard):
                done, pop = self._answers.end, self._calls.pop
                for number in numbers:
                    done(pop(number))
            case Done(numbers):
                for number in numbers:
                    self._end(number, None)
            case Failed(number, failure, traceback):
                if traceback and number not in self._verdicts:
                    self._log_traceback(self._calls[number].records[0], traceback)
                self._end(number, failure)
            case Heard(numbers, unstoppable):
                # Only now is it their own fault: until here, another call may have blocked them.
                for number in self._unheard.intersection(numbers):
                    self._unheard.remove(number)
                    self._verdicts.setdefault(number, self._timed_out)
                self._replace_if_running(unstoppable)
            case Loaded(error) if not self._loaded.done():
                self.taking = error is None and not self._exit_expected
                self._exit_expected = not self.taking
                self._loaded.set_result(error)
        self._kill_if_finished()

    def _kill_if_finished(self) -> None:
        if not (self.taking or self._exit_expected) and len(self._calls) == len(self._verdicts):
            self._kill(NoResponse.ABORTED)

    def _end(self, number: int, result: CallResult | None) -> None:
        call, result = self._calls.pop(number), self._verdicts.pop(number, result)
        self._unheard.discard(number)
        self._answers.end(call, result)

    def _log_traceback(self, record: Record, traceback: str) -> None:
        origin = record.origin()
        self._log.warning(
            "the handler raised an exception",
            topic=origin.topic,
            partition=origin.partition,
            offset=origin.offset,
            attempt=origin.attempts + 1,
            exception=traceback,
        )

    def _expire(self) -> None:
        """One timer serves all calls: it is set for the earliest deadline."""
        self._process.read()
        sent_before = clock.now().steady - self._timeout
        cancelled = self._unheard.union(self._verdicts)
        sent = [(call.sent_at, n) for n, call in self._calls.items() if n not in cancelled]
        late = [number for _, number in takewhile(lambda entry: entry[0] <= sent_before, sent)]
        self._cancel(late)
        self._timer = None
        if len(late) < len(sent):
            wait = sent[len(late)][0] - sent_before
            self._timer = self._loop.call_later(max(wait, _TIMEOUT_TICK), self._expire)

    def _cancel(self, numbers: list[int]) -> None:
        if numbers:
            self._unheard.update(numbers)
            self._process.send(Cancel(numbers))
            self._loop.call_later(_GRACE, self._follow_up, numbers)

    def _follow_up(self, cancelled: list[int]) -> None:
        self._process.read()
        if self._unheard.intersection(cancelled):
            self._kill_as_blocked()
        else:
            self._replace_if_running(cancelled)

    def _replace_if_running(self, cancelled: list[int]) -> None:
        if self.taking and not self.needs_successor.is_set() and self._calls.keys() & cancelled:
            self._log.warning("a call cannot be stopped, so its worker is replaced")
            self.needs_successor.set()
            self._loop.call_later(_SUCCESSOR_PATIENCE, self.retire)

    def _kill_as_blocked(self) -> None:
        if self._exit_expected:
            return
        self._log.warning("a worker does not respond, so it is replaced")
        running = [number for number in self._calls if not self._process.succeeded(number)]
        # Among several, any may be the one that blocks the others, so being late proves nothing.
        alone = len(running) == 1 and running[0] in self._unheard
        self._kill(self._timed_out if alone else NoResponse.DIED)

    def _drop_out(self) -> None:
        self.taking = False
        self.needs_successor.set()

    def _kill(self, loss: CallResult) -> None:
        if not self._life.done():
            if not self._exit_expected:
                self._exit_expected, self._loss = True, loss
            self._drop_out()
            self._process.kill()

    async def _live(self, on_exit: Callable[["Worker"], None]) -> None:
        ending = await self._process.run()
        if not self._loaded.done():
            self._loaded.set_result(f"its worker ended with {ending} while importing it")
        elif not self._exit_expected:
            self._log.error("a worker died", ending=ending, calls=len(self._calls))
        self._exit_expected = True
        self._drop_out()
        if self._timer:
            self._timer.cancel()
        for number in list(self._calls):
            self._end(number, None if self._process.succeeded(number) else self._loss)
        on_exit(self)
