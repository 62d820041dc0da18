"""Which offsets of one partition are finished, when they finish out of order."""

from collections import deque
from collections.abc import Iterable

from siding.core.record import Record


class OffsetTracker:
    """Below `next`, whatever is not held here is finished. That covers gaps in the log too."""

    def __init__(self, start: int, finished: Iterable[range] = ()) -> None:
        """`finished` is what an earlier owner finished beyond `start`, in rising order."""
        self.next = start
        self.unfinished: dict[int, Record] = {}  # in rising order
        self._finished_ahead = deque(finished)
        self.reach(start)

    def unseen(self, records: list[Record]) -> list[Record]:
        """Those of the records, in rising order, that are neither held nor finished."""
        if not records or (records[0].offset >= self.next and not self._finished_ahead):
            return records
        spans = iter(self._finished_ahead)
        span: range | None = range(self.next)
        unseen = []
        for record in records:
            while span is not None and span.stop <= record.offset:
                span = next(spans, None)
            if span is None or record.offset < span.start:
                unseen.append(record)
        return unseen

    def take(self, records: list[Record]) -> None:
        unfinished = self.unfinished
        for record in records:
            unfinished[record.offset] = record
        if records:
            self.reach(records[-1].offset + 1)

    def reach(self, offset: int) -> None:
        """Notes that the log holds nothing more to take below `offset`."""
        self.next = max(self.next, offset)
        while self._finished_ahead and self._finished_ahead[0].start <= self.next:
            self.next = max(self.next, self._finished_ahead.popleft().stop)

    def finish(self, records: Iterable[Record]) -> int:
        """Returns the bytes that this frees."""
        unfinished = self.unfinished
        freed = 0
        for record in records:
            freed += unfinished.pop(record.offset).size
        return freed

    def oldest(self) -> Record | None:
        return next(iter(self.unfinished.values()), None)

    def is_finished(self, offset: int) -> bool:
        return offset < self.next and offset not in self.unfinished

    def first_to_read(self) -> int | None:
        """Where the next owner is to start, if not at the committed offset."""
        return None

    def progress(self) -> tuple[int, list[range]]:
        """The offset to commit, and what is finished beyond it."""
        lowest = expected = next(iter(self.unfinished), self.next)
        finished = []
        for offset in self.unfinished:
            if offset != expected:
                finished.append(range(expected, offset))
            expected = offset + 1
        if expected < self.next:
            finished.append(range(expected, self.next))
        return lowest, [*finished, *self._finished_ahead]
