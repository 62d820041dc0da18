"""When each record of the retry topics leaves, and where to."""

from collections.abc import Sequence
from heapq import heapify, heappop, heappush
from math import ceil

from siding.core import headers
from siding.core.names import Names
from siding.core.partition import Partition
from siding.core.policy import Move
from siding.core.record import Record

# Covers the time between choosing a due time and stamping the copy.
_SLACK_MS = 1000


class Timetable:
    """Jitter leaves due times unordered within a partition, so each record waits for its own."""

    def __init__(self, names: Names, delays: Sequence[float], jitter: float) -> None:
        self._names = names
        self._delays = sorted(set(delays))
        self._jitter = jitter
        self._longest_stays: dict[str, int] = {}
        self._waiting: dict[int, list[Record]] = {}  # by the millisecond at which they leave
        self._times: list[int] = []  # a heap of those milliseconds

    def add(self, records: list[Record]) -> None:
        waiting = self._waiting
        for record in records:
            time = self.leaves_at(record)
            if time in waiting:
                waiting[time].append(record)
            else:
                waiting[time] = [record]
                heappush(self._times, time)

    def leaves_at(self, record: Record) -> int:
        """Its due time. One that Retry-After put far off leaves earlier, so as not to hold up the tier."""
        due_at = headers.number(dict(headers.unpack(record.headers)).get("siding-due-at"))
        stay = self._longest_stay(record.partition.topic)
        return min(due_at, record.timestamp + stay) if due_at else record.timestamp

    def next_time(self) -> int | None:
        return self._times[0] if self._times else None

    def take_due(self, wall_ms: int) -> list[Move]:
        moves: list[Move] = []
        while self._times and self._times[0] <= wall_ms:
            moves += [self._move(record, wall_ms) for record in self._waiting.pop(heappop(self._times))]
        return moves

    def drop(self, partitions: set[Partition]) -> None:
        kept = (
            (time, [record for record in records if record.partition not in partitions])
            for time, records in self._waiting.items()
        )
        self._waiting = {time: records for time, records in kept if records}
        self._times = list(self._waiting)
        heapify(self._times)

    def _move(self, record: Record, wall_ms: int) -> Move:
        carried = headers.unpack(record.headers)
        named = dict(carried)
        remaining = headers.number(named.get("siding-due-at")) - wall_ms
        topic = self._names.due if remaining <= 0 else self._next_hop(record, remaining)
        partition = headers.number(named.get("siding-partition"), record.partition.number)
        return Move(record, topic, partition, carried, None, "siding-crashes" in named)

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
