"""When each record of the tiers leaves, and where to."""

from collections.abc import Iterable
from heapq import heapify, heappop, heappush
from math import ceil
from typing import NamedTuple

from siding.core import headers
from siding.core.names import Names
from siding.core.progress.partition import Partition
from siding.core.record import Record
from siding.core.retry.forward import Forward
from siding.core.settings import RetrySettings

# Covers the time between choosing a due time and stamping the copy.
_SLACK_MS = 1000


class _TierUser(NamedTuple):
    settings: RetrySettings
    longest_stay_ms: int


# A record with its route, its due time, its partition in the source, whether it has crashed the handler, and
# whether a lock waits for it.
_Entry = tuple[Record, RetrySettings, int, int, bool, bool]


class Tier:
    """A retry topic, and the routes that use it."""

    def __init__(self, topic: str) -> None:
        self._topic = topic
        self._users: dict[Names, _TierUser] = {}
        self._by_origin: dict[bytes | None, _TierUser] = {}
        self._shared = False
        self._unclaimed: list[Record] = []  # of routes that do not run here now; they stay uncommitted

    @property
    def has_routes(self) -> bool:
        return bool(self._users)

    def add_route(self, settings: RetrySettings) -> None:
        delay = settings.names.delay_of(self._topic) or 0.0
        self._users[settings.names] = _TierUser(
            settings, ceil(delay * (1 + settings.jitter) * 1000) + _SLACK_MS
        )
        self._shared |= len(self._users) > 1
        self._index()

    def remove_route(self, names: Names) -> None:
        del self._users[names]
        self._index()

    def take_unclaimed(self) -> list[Record]:
        unclaimed, self._unclaimed = self._unclaimed, []
        return unclaimed

    def drop_revoked(self) -> None:
        self._unclaimed = [record for record in self._unclaimed if record.partition.active]

    def entries(self, records: Iterable[Record]) -> list[tuple[int, _Entry]]:
        """Each with the time at which it leaves."""
        entries = []
        for record in records:
            if entry := self._entry(record):
                entries.append(entry)
            else:
                self._unclaimed.append(record)
        return entries

    def leaves_at(self, record: Record) -> int:
        entry = self._entry(record)
        return entry[0] if entry else record.timestamp

    def _entry(self, record: Record) -> tuple[int, _Entry] | None:
        named = dict(headers.unpack(record.headers))
        if (user := self._by_origin.get(named.get("siding-topic") if self._shared else None)) is None:
            return None
        due_at = headers.number(named.get("siding-due-at"))
        ordering, partition, _ = headers.ordered(named.get("siding-ordered"))
        if not ordering:
            partition = headers.number(named.get("siding-partition"), record.partition.number)
        # A record that Retry-After put far off leaves before it is due, so that it does not hold up the tier.
        time = min(due_at, record.timestamp + user.longest_stay_ms) if due_at else record.timestamp
        return time, (record, user.settings, due_at, partition, "siding-crashes" in named, bool(ordering))

    def _index(self) -> None:
        """In a shared tier, a record's origin tells its route. Any other tier has one route for all."""
        self._by_origin = {
            topic.encode() if self._shared else None: user
            for names, user in self._users.items()
            for topic in (names.source, names.due, names.failed)
        }


class DelayQueue:
    """Jitter leaves due times unordered within a partition, so each record waits for its own."""

    def __init__(self) -> None:
        self._waiting: dict[int, list[_Entry]] = {}  # by the millisecond at which they leave
        self._times: list[int] = []  # a heap of those milliseconds

    def add(self, tier: Tier, records: list[Record]) -> None:
        waiting = self._waiting
        for time, entry in tier.entries(records):
            if time in waiting:
                waiting[time].append(entry)
            else:
                waiting[time] = [entry]
                heappush(self._times, time)

    def next_time(self) -> int | None:
        return self._times[0] if self._times else None

    def take_due(self, wall_ms: int) -> list[Forward]:
        forwards = []
        while self._times and self._times[0] <= wall_ms:
            entries = self._waiting.pop(heappop(self._times))
            for record, settings, due_at, partition, crashed, ordered in entries:
                names, is_due = settings.names, due_at <= wall_ms
                topic = names.due if is_due else _next_tier(record, settings, due_at - wall_ms)
                forwards.append(Forward(record, topic, names, partition, crashed, None, ordered and is_due))
        return forwards

    def drop(self, partitions: set[Partition]) -> None:
        kept = (
            (time, [entry for entry in entries if entry[0].partition not in partitions])
            for time, entries in self._waiting.items()
        )
        self._waiting = {time: entries for time, entries in kept if entries}
        self._times = list(self._waiting)
        heapify(self._times)


def _next_tier(record: Record, settings: RetrySettings, remaining_ms: int) -> str:
    """The longest tier that does not make the record late, or else the shortest."""
    if not settings.delays:
        return record.partition.topic
    fitting = [delay for delay in settings.delays if delay * 1000 <= remaining_ms]
    return settings.names.retry(max(fitting, default=min(settings.delays)))
