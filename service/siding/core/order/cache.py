"""Records that were parked a moment ago. Most are needed again after the first tier's few seconds.

To read each from Kafka would mean a jump to its place in the log, which costs far more than its call.
"""

from siding.core.order.memory import LockMemory
from siding.core.record import Record

_KEEP_SECONDS = 30.0  # and up to twice as long
_OVERHEAD = 500  # beside its size in the log


class ParkedCache:
    def __init__(self, memory: LockMemory) -> None:
        self._memory = memory
        self._newer: dict[int, Record] = {}  # by offset
        self._older: dict[int, Record] = {}
        self._expire_at = 0.0

    def __contains__(self, offset: int) -> bool:
        return offset in self._newer or offset in self._older

    def add(self, record: Record) -> None:
        if self._memory.may_cache:
            self._memory.cached += record.size + _OVERHEAD
            self._newer[record.offset] = record

    def take(self, offset: int) -> Record:
        record = self._newer.pop(offset, None) or self._older.pop(offset)
        self._memory.cached -= record.size + _OVERHEAD
        return record

    def expire(self, now: float) -> None:
        if now >= self._expire_at:
            self._expire_at = now + _KEEP_SECONDS
            self._drop_older()

    def clear(self) -> None:
        self._drop_older()
        self._drop_older()

    def _drop_older(self) -> None:
        self._memory.cached -= sum(record.size + _OVERHEAD for record in self._older.values())
        self._older, self._newer = self._newer, {}
