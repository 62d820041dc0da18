"""The loop that re-emits each record of a route's retry topics at its own due time."""

import asyncio

from siding import clock
from siding.config.models import Route
from siding.core.progress.partition import Partition
from siding.core.record import Record
from siding.core.retry.delay_queue import DelayQueue
from siding.core.stats import RouteStats
from siding.kafka.clients import KafkaClients
from siding.kafka.feed import Feed, Listener
from siding.kafka.forwarder import Forwarder

# Records that fall due within a tick leave together. The wall clock may step, so no sleep is long.
_TICK, _LONGEST_SLEEP = 0.012, 1.0
_LEAD_MS = 10_000  # time enough to fetch a record again


class Scheduler(Listener):
    looks_per_wait = 5  # its records are going to wait anyway

    def __init__(
        self, kafka: KafkaClients, route: Route, topics: list[str], stats: RouteStats, drain_timeout: float
    ) -> None:
        names = route.names
        self.timetable = DelayQueue(names, [tier.delay for tier in route.tiers], route.jitter)
        self.feed = Feed(kafka, names, names.own_group("scheduler"), topics, self, stats, drain_timeout)
        self._forwarder = Forwarder(kafka, names, stats, self.feed.commit_soon)
        self._timer: asyncio.TimerHandle | None = None
        self._timer_for: int | None = None

    async def start(self) -> None:
        self.feed.join()

    async def close(self) -> None:
        await self.feed.close()

    def arrived(self, partition: Partition, records: list[Record]) -> None:
        self.timetable.add(records)
        if self.timetable.next_time() != self._timer_for:
            self._emit()

    def needed_from(self, record: Record) -> int:
        return self.timetable.leaves_at(record) - _LEAD_MS

    def closing(self, partitions: list[Partition]) -> None:
        self.timetable.drop(set(partitions))

    def _emit(self) -> None:
        if self._timer:
            self._timer.cancel()
        wall_ms = clock.now().wall_ms
        self._forwarder.forward(self.timetable.take_due(wall_ms))
        self._timer_for = self.timetable.next_time()
        if self._timer_for is not None:
            sleep = min(max((self._timer_for - wall_ms) / 1000, _TICK), _LONGEST_SLEEP)
            self._timer = asyncio.get_running_loop().call_later(sleep, self._emit)
