"""When each record of the retry topics leaves, and where to."""

from collections.abc import Iterator, Sequence
from heapq import heapify, heappop, heappush
from math import ceil

from siding.core import headers
from siding.core.names import Names
from siding.core.progress.partition import Partition
from siding.core.record import Record
from siding.core.retry.policy import Forward

# Covers the time between choosing a due time and stamping the copy.
_SLACK_MS = 1000

_Entry = tuple[Record, int, int, bool]  # with its due time, its origin's partition, and whether it crashed


class DelayQueue:
    """Jitter leaves due times unordered within a partition, so each record waits for its own."""

    def __init__(self, names: Names, delays: Sequence[float], jitter: float) -> None:
        self._names = names
        self._delays = sorted(set(delays))
        self._jitter = jitter
        self._longest_stays: dict[str, int] = {}
        self._waiting: dict[int, list[_Entry]] = {}  # by the millisecond at which they leave
        self._times: list[int] = []  # a heap of those milliseconds

    def add(self, records: list[Record]) -> None:
        """Takes records of one partition."""
        waiting = self._waiting
        for time, entry in self._entries(records):
            if time in waiting:
                waiting[time].append(entry)
            else:
                waiting[time] = [entry]
                heappush(self._times, time)

    def leaves_at(self, record: Record) -> int:
        return next(self._entries([record]))[0]

    def next_time(self) -> int | None:
        return self._times[0] if self._times else None

    def take_due(self, wall_ms: int) -> list[Forward]:
        moves, due = [], self._names.due
        while self._times and self._times[0] <= wall_ms:
            for record, due_at, partition, crashed in self._waiting.pop(heappop(self._times)):
                topic = due if due_at <= wall_ms else self._next_hop(record, due_at - wall_ms)
                moves.append(Forward(record, topic, partition, crashed))
        return moves

    def drop(self, partitions: set[Partition]) -> None:
        kept = (
            (time, [entry for entry in entries if entry[0].partition not in partitions])
            for time, entries in self._waiting.items()
        )
        self._waiting = {time: entries for time, entries in kept if entries}
        self._times = list(self._waiting)
        heapify(self._times)

    def _entries(self, records: list[Record]) -> Iterator[tuple[int, _Entry]]:
        """A record leaves when it is due. One that Retry-After put far off hops on, to keep the tier free."""
        stay = self._longest_stay(records[0].partition.topic) if records else 0
        for record in records:
            named = dict(headers.unpack(record.headers))
            due_at = headers.number(named.get("siding-due-at"))
            partition = headers.number(named.get("siding-partition"), record.partition.number)
            time = min(due_at, record.timestamp + stay) if due_at else record.timestamp
            yield time, (record, due_at, partition, "siding-crashes" in named)

    def _next_hop(self, record: Record, remaining_ms: int) -> str:
        if not self._delays:
            return record.partition.topic
        fitting = [delay for delay in self._delays if delay * 1000 <= remaining_ms]
        return self._names.retry(max(fitting, default=self._delays[0]))

    def _longest_stay(self, topic: str) -> int:
        if topic not in self._longest_stays:
            delay = self._names.delay_of(topic) or 0.0
            self._longest_stays[topic] = ceil(delay * (1 + self._jitter) * 1000) + _SLACK_MS
        return self._longest_stays[topic]
