"""Reads the tiers of a group's routes, and writes each record to its route's `due` when it is due."""

from collections.abc import Collection

from siding.core.names import Names
from siding.core.progress.group import Group
from siding.core.progress.partition import Partition
from siding.core.progress.reader import Reader, ReaderActions
from siding.core.record import Now, Record
from siding.core.retry.delay_queue import DelayQueue, Tier
from siding.core.settings import RetrySettings
from siding.core.stats import RouteStats

# Records that fall due within a tick leave together. The wall clock may step, so no wait is long.
_TICK, _LONGEST_WAIT = 0.01, 1.0
_LEAD_MS = 10_000  # time enough to fetch a record again


class Scheduler(Reader[ReaderActions]):
    def __init__(self, group: Group) -> None:
        super().__init__(group, ReaderActions)
        self._tiers: dict[str, Tier] = {}
        self._queue = DelayQueue()
        self._next_tick = 0.0

    def add_route(self, settings: RetrySettings, topics: Collection[str], stats: RouteStats) -> None:
        self.stats[settings.names] = stats
        for topic in topics:
            tier = self._tiers.setdefault(topic, Tier(topic))
            tier.add_route(settings)
            self._queue.add(tier, tier.take_unclaimed())
            self.group.subscribe(topic, self)
        self._actions.wake.append(self.group)

    def remove_route(self, names: Names, topics: Collection[str], drain_timeout: float) -> list[str]:
        """Returns the topics that no other route needs, and that are therefore given up."""
        for topic in topics:
            self._tiers[topic].remove_route(names)
        unused = [topic for topic in topics if not self._tiers[topic].has_routes]
        for topic in unused:
            self.group.unsubscribe(topic, drain_timeout)
        self._actions.wake.append(self.group)
        return unused

    def leaves_at(self, record: Record) -> int:
        return self._tiers[record.partition.topic].leaves_at(record)

    def revoked(self, partitions: list[Partition], now: Now) -> None:
        super().revoked(partitions, now)
        self._queue.drop(set(partitions))
        for topic in {partition.topic for partition in partitions}:
            self._tiers[topic].drop_revoked()

    def _needed_from(self, record: Record) -> int:
        return self.leaves_at(record) - _LEAD_MS

    def _arrived(self, partition: Partition, records: list[Record], now: Now) -> None:
        self._queue.add(self._tiers[partition.topic], records)

    def _work(self, now: Now) -> None:
        if now.steady >= self._next_tick and (forwards := self._queue.take_due(now.wall_ms)):
            self._write_now(forwards)
            self._next_tick = now.steady + _TICK
        if (time := self._queue.next_time()) is not None:
            wait = max((time - now.wall_ms) / 1000, self._next_tick - now.steady)
            self._actions.wait_at_most(min(wait, _LONGEST_WAIT))
