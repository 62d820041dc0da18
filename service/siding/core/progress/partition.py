"""One partition, for as long as this process owns it."""

from siding.core.progress.checkpoint import Checkpoint
from siding.core.progress.offset_tracker import OffsetTracker
from siding.core.progress.read_ahead import ReadAhead
from siding.core.record import Record, TopicPartition

_NOTHING = Checkpoint(0)


class Marks:
    """What the commits say about records that may kill the handler. See siding.core.delivery.crash."""

    def __init__(self, inherited: Checkpoint) -> None:
        self.wary = inherited.open
        self.wary_until: float | None = None
        self.announced: set[int] = set()  # sent, or about to be, while wary
        self.suspects = set(inherited.suspects)  # to be delivered alone
        self.alone: set[int] = set()  # being delivered alone
        self.crashed = set(inherited.crashed)  # killed the handler alone; no copy says so yet

    def __bool__(self) -> bool:
        return bool(self.wary or self.suspects or self.crashed)


class Partition:
    def __init__(
        self,
        tp: TopicPartition,
        topic_id: str = "",
        inherited: Checkpoint = _NOTHING,
        read_ahead: ReadAhead | None = None,
    ) -> None:
        """With only a place, it just says where a record was read."""
        self.tp = tp
        self.topic, self.number = tp
        self.topic_id = topic_id
        self.offsets = OffsetTracker(inherited.offset, inherited.finished)
        self.marks = Marks(inherited)
        self.committed = Checkpoint(inherited.offset)  # the last one that the broker confirmed to this owner
        self.active = True  # new work may start; false from the moment it is being given up
        self.owned = True  # work that ends still counts
        self.held = inherited.held  # its route is in a hold
        self.paused = False
        self.skips: list[range] = []  # offsets that an operator wants dead-lettered
        self.busy = 0  # calls and copies under way
        self.held_bytes = 0
        self._read_ahead = read_ahead or ReadAhead()
        self._read_ahead.partitions += 1

    def take(self, records: list[Record], end: int, needed: bool) -> tuple[list[Record], bool]:
        """Takes what is new and fits, of records read up to `end`. Also says whether all of that did fit."""
        unseen = self.offsets.unseen(records)
        taken, cost = self._read_ahead.admit(unseen, len(self.offsets.unfinished), self.held_bytes, needed)
        self.held_bytes += cost
        self.offsets.take(taken)
        all_fit = len(taken) == len(unseen)
        if all_fit:
            self.offsets.reach(end)
        return taken, all_fit

    def has_room(self, needed: bool) -> bool:
        return self._read_ahead.worth_resuming(len(self.offsets.unfinished), self.held_bytes, needed)

    def finish(self, records: list[Record]) -> None:
        if self.owned:
            self.held_bytes -= self._read_ahead.free(len(records), self.offsets.finish(records))

    def resize(self, record: Record, size: int) -> None:
        if self.owned:
            self.held_bytes += size - record.size
            self._read_ahead.used += size - record.size
            record.size = size

    def is_skipped(self, record: Record) -> bool:
        return any(record.offset in skip for skip in self.skips)

    def is_committed(self) -> bool:
        """Whether the last commit surely still says all there is. Cheap, for partitions at rest."""
        committed = self.committed
        return (
            committed.open
            and committed.offset == self.offsets.next
            and committed.held == self.held
            and not (committed.suspects or committed.crashed)
        )

    def checkpoint(self, closing: bool = False) -> Checkpoint:
        marks = self.marks
        for offsets in (marks.announced, marks.suspects, marks.crashed):
            offsets.difference_update([offset for offset in offsets if self.offsets.is_finished(offset)])
        offset, finished = self.offsets.progress()
        suspects, crashed = frozenset(marks.suspects), frozenset(marks.crashed)
        if not closing:
            # Written for the next owner to read if this one dies: what is under way now is then to blame.
            suspects, crashed = suspects | marks.announced, crashed | marks.alone
        return Checkpoint(offset, finished, not closing, suspects, crashed, self.held)

    def disown(self) -> None:
        self.active = self.owned = False
        self._read_ahead.used -= self.held_bytes
        self._read_ahead.partitions -= 1
        self.offsets.unfinished.clear()
