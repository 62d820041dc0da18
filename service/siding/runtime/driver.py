"""Joins one object of the core to the event loop. A driver carries out actions, and decides nothing."""

import asyncio
import math
from collections import deque
from collections.abc import Callable
from time import monotonic
from typing import Any, Generic, TypeVar

from structlog.typing import FilteringBoundLogger

from siding import clock
from siding.core.actions import Actions, Actor
from siding.core.errors import SidingError
from siding.core.progress.partition import Partition
from siding.core.progress.reader import Reader, ReaderActions, WriteError
from siding.core.record import Now, Record
from siding.core.retry.forward import Copy, Forward
from siding.kafka.clients import KafkaClients
from siding.kafka.fetcher_pool import FetcherPool
from siding.kafka.producer import as_error
from siding.runtime.faults import Faults

A = TypeVar("A", bound=Actions)
R = TypeVar("R", bound=ReaderActions)

_ROUND_SECONDS = 0.001
_LATE = 0.001  # a timer may fire just before its time


class Turns:
    """Lets the routes take turns, a short while in each round of the event loop.

    A retry needs several rounds, from its timer through Kafka to its call. If every busy route had its
    turn in every round, each of those rounds would be long.
    """

    def __init__(self) -> None:
        self._waiting: deque[Callable[[], None]] = deque()
        self._call_soon = asyncio.get_running_loop().call_soon

    @property
    def is_crowded(self) -> bool:
        return len(self._waiting) > 2

    def take(self, step: Callable[[], None]) -> None:
        if not self._waiting:
            self._call_soon(self._run)
        self._waiting.append(step)

    def _run(self) -> None:
        until = monotonic() + _ROUND_SECONDS
        # A step stays in the queue while it runs, so that what it wakes does not start a second round.
        while self._waiting and monotonic() < until:
            self._waiting[0]()
            self._waiting.popleft()
        if self._waiting:
            self._call_soon(self._run)


class Context:
    """What all drivers of a process share."""

    def __init__(self, kafka: KafkaClients) -> None:
        self.kafka = kafka
        self.started_at = monotonic()
        self.faults = Faults()
        self.turns = Turns()
        self.drivers: dict[Actor, Driver[Any]] = {}


class Driver(Generic[A]):
    def __init__(self, context: Context, actor: Actor, log: FilteringBoundLogger) -> None:
        self._context = context
        self._actor: Any = actor
        self._log = log
        self._loop = asyncio.get_running_loop()
        self._schedule: Callable[[Callable[[], None]], object] = self._loop.call_soon
        self._woken = False
        self._timer: asyncio.TimerHandle | None = None
        self._timer_at = math.inf
        context.drivers[actor] = self

    def wake(self) -> None:
        """Events that come in the same turn of the event loop share one step."""
        if not self._woken:
            self._woken = True
            self._schedule(self._step)

    def detach(self) -> None:
        """Takes a last step, for the actions that are still waiting."""
        self._step()
        del self._context.drivers[self._actor]

    def _tell(self, now: Now) -> None:
        """Passes on the events that were gathered since the last step."""

    def _carry_out(self, actions: A, now: Now) -> None:
        raise NotImplementedError

    def _step(self) -> None:
        self._woken = False
        self._perform(self._actor.step)

    def _perform(self, step: Callable[[Now], A]) -> None:
        now, drivers = clock.now(), self._context.drivers
        if self._actor not in drivers:
            return
        self._tell(now)
        actions = step(now)
        self._carry_out(actions, now)
        for level, event, fields in actions.logs:
            getattr(self._log, level)(event, **fields)
        for other in actions.wake:
            if other in drivers:
                drivers[other].wake()
        # A timer that is set too early is left alone: one step too many does no harm.
        if actions.wait is not None and now.steady + actions.wait < self._timer_at - _LATE:
            if self._timer:
                self._timer.cancel()
            self._timer_at = now.steady + actions.wait
            self._timer = self._loop.call_later(self._timer_at - clock.now().steady + _LATE, self._time_is_up)

    def _time_is_up(self) -> None:
        self._timer, self._timer_at = None, math.inf
        self.wake()


class ReaderDriver(Driver[R]):
    """Fetches and writes for a scheduler or a failure router. A route's driver adds the handler."""

    def __init__(
        self, context: Context, reader: Reader[R], fetchers: FetcherPool, log: FilteringBoundLogger
    ) -> None:
        super().__init__(context, reader, log)
        self._reader = reader
        self._fetchers = fetchers
        self._kafka = context.kafka
        self._confirmed: list[Forward] = []
        self._refused: list[tuple[Forward, WriteError]] = []

    @property
    def wants_records(self) -> bool:
        return True

    def records_read(self, partition: Partition, records: list[Record], end: int) -> None:
        self._reader.records_read(partition, records, end, clock.now())
        if not self._reader.is_fetching(partition):
            self._fetchers_for(partition).stop(partition)  # now, since the next step may be a while
        self.wake()

    def out_of_range(self, partition: Partition) -> None:
        self._reader.out_of_range(partition)
        self.wake()

    def fetch_failed(self, partition: Partition, error: SidingError) -> None:
        self._context.faults.failed("Read", partition.topic, error)

    def _fetchers_for(self, partition: Partition) -> FetcherPool:
        return self._fetchers

    def _tell(self, now: Now) -> None:
        if self._confirmed or self._refused:
            self._reader.writes_ended(self._confirmed, self._refused, now)
            self._confirmed, self._refused = [], []

    def _carry_out(self, actions: R, now: Now) -> None:
        for partition in actions.stop_fetching:
            self._fetchers_for(partition).stop(partition)
        for partition in actions.start_fetching:
            self._fetchers_for(partition).start(partition, self)
        if actions.write:
            self._kafka.producer.write(actions.write, self._content, self._written)
        if actions.hurry:
            self._kafka.producer.hurry()

    def _content(self, forward: Forward) -> tuple[str, Copy]:
        return forward.topic, forward.copy(self._kafka.cluster.known[forward.topic].partitions)

    def _written(self, forward: Forward, error: WriteError | None) -> None:
        if error is None:
            self._confirmed.append(forward)
        else:
            self._refused.append((forward, error))
            self._context.faults.failed("Write", forward.topic, as_error(forward.topic, error))
        if not self._woken:
            self.wake()
