"""How many unfinished records the process may hold."""

from bisect import bisect_left
from itertools import accumulate
from operator import attrgetter
from typing import Protocol, TypeVar

PARTITION_RECORDS = 10_000
PROCESS_BYTES = 64 << 20
RECORD_OVERHEAD = 400  # what Python needs to hold one, beside its own bytes
_FREE_PER_HELD = 4
_FETCH_BYTES = 256 << 10  # about what one fetch of a partition brings

_size = attrgetter("size")


class _HasSize(Protocol):
    @property
    def size(self) -> int: ...


Sized = TypeVar("Sized", bound=_HasSize)


class ReadAhead:
    """One budget of bytes for all partitions.

    Half of it is first come, first served. The rest is for records that are needed now, and no partition
    gets more of that than a quarter of what stays free, so that a stuck one leaves room for the others.
    Whatever the others hold, each partition may use its even share of a half, and one record.
    """

    def __init__(self, limit: int = PROCESS_BYTES, partition_records: int = PARTITION_RECORDS) -> None:
        self.used = 0
        self.partitions = 0
        self.awaited: set[object] = set()  # partitions that were resumed, and whose records are on their way
        self._limit = limit
        self._partition_records = partition_records

    def admit(
        self, records: list[Sized], held: int, held_bytes: int, needed: bool
    ) -> tuple[list[Sized], int]:
        """The first of the records, as far as a partition that holds so much has room, and their cost."""
        room = max(self._share() - held_bytes, self._limit // 2 - self.used)
        if needed:
            room = max(room, (self._limit - self.used - _FREE_PER_HELD * held_bytes) // (_FREE_PER_HELD + 1))
        cost = sum(map(_size, records)) + len(records) * RECORD_OVERHEAD
        if cost <= room and held + len(records) <= self._partition_records:
            self.used += cost
            return records, cost
        costs = list(accumulate([record.size + RECORD_OVERHEAD for record in records], initial=0))
        count = max(min(bisect_left(costs, room), self._partition_records - held, len(records)), 0)
        self.used += costs[count]
        return records[:count], costs[count]

    def free(self, count: int, size: int) -> int:
        cost = size + count * RECORD_OVERHEAD
        self.used -= cost
        return cost

    def worth_resuming(self, held: int, held_bytes: int, needed: bool) -> bool:
        """Each resume fetches anew, so a full partition waits for room to take more than a few records."""
        expected = self.used + len(self.awaited) * _FETCH_BYTES
        most = max(self._share() // 3, (self._limit - self.used) // _FREE_PER_HELD if needed else 0)
        return held <= self._partition_records * 0.75 and (
            held_bytes <= most * 0.75 or expected <= self._limit // 2 * 0.75
        )

    def _share(self) -> int:
        return self._limit // 2 // self.partitions
