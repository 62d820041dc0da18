"""Writes one partition of `waiting`, and reads it back. An entry counts only once it has been read.

A new owner notes where the log ends, and then commits, which Kafka allows only to a member of the group.
It reads up to that end, and writes an `open`. From there on, a former owner's entries no longer count.
Whoever sees another's `open` count has lost the log, and must begin again.
"""

import math
from collections import deque
from itertools import islice

from siding.core import headers
from siding.core.order import entry
from siding.core.order.entry import Entry, Header, Key
from siding.core.order.locks import Locks
from siding.core.progress.offset_tracker import OffsetTracker
from siding.core.progress.partition import Partition, Phase
from siding.core.record import Record
from siding.core.retry.forward import Forward

# One round of entries is under way at a time. If one of them fails, all that follow it are written again.
# A record of this size is written by another client, so it has a round to itself.
_ROUND_BYTES = 1_000_000
_ENTRY_OVERHEAD, _FINISHED_OVERHEAD = 300, 30
_DONE_BYTES = 4000  # it cannot be split once it has its sequence, so it must fit a topic with a low limit
# Rounds start on this grid, so that those of all partitions share a request.
_GATHER_SECONDS = 0.02
_REWRITE_SECONDS, _UNREAD_SECONDS = 1.0, 30.0
# An idle fetch costs time for each partition, so a log is read only this long after its last write.
_FETCH_SECONDS = 5.0


class WaitingOffsets(OffsetTracker):
    """`unfinished` has only the records that are loaded, in no order. The commit follows the locks."""

    def __init__(self, locks: Locks, start: int, committed: int) -> None:
        super().__init__(start)
        self._locks, self._start, self._committed = locks, start, committed

    def is_finished(self, offset: int) -> bool:
        return offset < self.progress()[0]

    def progress(self) -> tuple[int, list[range]]:
        oldest = self._locks.oldest_offset()
        return max(self.next if oldest is None else oldest, self._committed), []

    def first_to_read(self) -> int:
        """With no entry needed, the last one that counts still tells the next reader the sequence."""
        first = (self._locks.oldest_offset(), self._locks.last_offset, self._start)
        return next(offset for offset in first if offset is not None)


class WaitingLog:
    def __init__(self, partition: Partition, extent: range, owner: str) -> None:
        self.partition = partition
        self.locks = Locks()
        self.is_open = False
        self.is_lost = False
        self._end = extent.stop  # before this owner's first commit
        self._owner = owner
        self._sequence = 0  # of the last entry that was made
        self._unsent: deque[Entry] = deque()
        self._round: deque[Entry] = deque()
        self._write_at = math.inf
        self._fetch_until = 0.0
        self._trimmed = extent.start
        # A commit that another tool has moved may lie beyond entries that are needed.
        if (start := partition.inherited.first_to_read) is None:
            partition.offsets = WaitingOffsets(self.locks, extent.start, 0)
        else:
            partition.offsets = WaitingOffsets(self.locks, start, partition.inherited.offset)

    @property
    def has_unread_entries(self) -> bool:
        return bool(self._round or self._unsent)

    @property
    def may_trim(self) -> bool:
        return (self.partition.committed.first_to_read or 0) > self._trimmed

    def trim(self) -> int:
        """The offset below which no reader needs anything."""
        self._trimmed = self.partition.committed.first_to_read or 0
        return self._trimmed

    def needs_fetching(self, now: float) -> bool:
        """A partition that drains must still read its last entries back."""
        if self.has_unread_entries or not self.is_open:
            self._fetch_until = now + _FETCH_SECONDS
        return now < self._fetch_until and Phase.OPEN <= self.partition.phase <= Phase.DRAINING

    def park(self, key: Key, forward: Forward, topic_id: str, finishes: bool = True) -> int:
        """Returns the entry's sequence. Unless it `finishes` its record, that is still in a call."""
        self._append_record(key, forward, Header(entry.PARK, 0, topic_id=topic_id), finishes)
        return self._sequence

    def lock(self, key: Key, forward: Forward, topic_id: str, replaces: int) -> None:
        self._append_record(key, forward, Header(entry.LOCK, 0, topic_id=topic_id, replaces=replaces), True)

    def done(self, key: Key, sequence: int, reason: str, record: Record) -> None:
        last = self._unsent[-1] if self._unsent else None
        size = _FINISHED_OVERHEAD + (len(key) if isinstance(key, bytes) else 0)
        if not (last and last.finished and last.size + size <= _DONE_BYTES):
            last = self._append(Header(entry.DONE, 0))
        last.finished.append((key, sequence, reason))
        last.size += size
        last.keys.append(key)
        last.records.append(record)

    def take_writes(self, now: float) -> list[Entry]:
        partition = self.partition
        if not self._sequence and partition.phase is Phase.OPEN and partition.offsets.next >= self._end:
            owners = (self.locks.sequence or 0) // entry.SEQUENCES_PER_OWNER + 1
            self._sequence = owners * entry.SEQUENCES_PER_OWNER - 1
            self._append(Header(entry.OPEN, 0, self._owner))
            self._write_at = now
        if self._unsent and not self._round and self._write_at == math.inf:
            self._write_at = (now // _GATHER_SECONDS + 1) * _GATHER_SECONDS
        if now < self._write_at or self.is_lost or not partition.owned:
            return []
        if not self._round:
            size = 0
            while self._unsent and (not size or size + self._unsent[0].size <= _ROUND_BYTES):
                self._round.append(self._unsent.popleft())
                size += self._round[-1].size
        self._write_at = now + _UNREAD_SECONDS
        return list(self._round)

    def wait(self, now: float) -> float | None:
        """Seconds until the next round, unless one is under way."""
        return self._write_at - now if self._unsent and not self._round else None

    def write_failed(self, failed: Entry, too_large: bool, now: float) -> bool:
        """Returns whether that is news: the first failure of a round, unless a stub mends it."""
        is_mended, write_at = too_large and failed.shrink_to_stub(), self._write_at
        self._write_again(now)
        return self._write_at < write_at and not is_mended

    def read(self, records: list[Record], end: int, now: float) -> list[Entry]:
        """Returns those of its own entries that now count."""
        offsets, counted = self.partition.offsets, []
        for record in offsets.unseen(records):
            header, counts = self.locks.read(record)
            if header is None or record.offset < self._end or self.is_lost:
                continue
            if header.type == entry.OPEN and counts != (header.owner == self._owner):
                # An `open` of its own that does not count may just be a second write of the first.
                self.is_lost = counts or not self.is_open
            elif counts and (self.is_open or header.type == entry.OPEN):
                self.is_open = True
                self._round[0].stored = record
                counted.append(self._round.popleft())
            elif self._round and self._round[0].header.sequence < header.sequence <= self._sequence:
                self._write_again(now)  # one before it is missing
        offsets.reach(end)
        if counted and not self._round:
            # A long queue does not wait for the grid.
            is_long = sum(one.size for one in islice(self._unsent, 1000)) >= _ROUND_BYTES // 4
            self._write_at = now if is_long else math.inf
        return counted

    def _write_again(self, now: float) -> None:
        if self._round:
            self._write_at = min(self._write_at, now + _REWRITE_SECONDS)

    def _append_record(self, key: Key, forward: Forward, header: Header, finishes: bool) -> None:
        record, made = forward.record, self._append(header)
        made.forward, made.keys, made.records = forward, [key], [record] if finishes else []
        made.size += record.size
        if record.headers == headers.UNREADABLE:
            made.shrink_to_stub()

    def _append(self, header: Header) -> Entry:
        header.sequence = self._sequence = self._sequence + 1
        self._unsent.append(made := Entry(*self.partition.tp, header, _ENTRY_OVERHEAD))
        return made
