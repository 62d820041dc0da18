"""One partition, for as long as this process owns it."""

from siding.core.checkpoint import Checkpoint
from siding.core.ledger import Ledger
from siding.core.read_ahead import ReadAhead
from siding.core.record import Place, Record

_NOTHING = Checkpoint(0)


class Marks:
    """What the commits say about records that may kill the handler. See siding.core.quarantine."""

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
        place: Place,
        topic_id: str = "",
        inherited: Checkpoint = _NOTHING,
        read_ahead: ReadAhead | None = None,
    ) -> None:
        """With only a place, it just says where a record was read."""
        self.place = place
        self.topic, self.number = place
        self.topic_id = topic_id
        self.ledger = Ledger(inherited.offset, inherited.finished)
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
        unseen = self.ledger.unseen(records)
        taken, cost = self._read_ahead.admit(unseen, len(self.ledger.unfinished), self.held_bytes, needed)
        self.held_bytes += cost
        self.ledger.take(taken)
        all_fit = len(taken) == len(unseen)
        if all_fit:
            self.ledger.reach(end)
        return taken, all_fit

    def has_room(self, needed: bool) -> bool:
        return self._read_ahead.worth_resuming(len(self.ledger.unfinished), self.held_bytes, needed)

    def finish(self, records: list[Record]) -> None:
        if self.owned:
            self.held_bytes -= self._read_ahead.free(len(records), self.ledger.finish(records))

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
            and committed.offset == self.ledger.next
            and committed.held == self.held
            and not (committed.suspects or committed.crashed)
        )

    def checkpoint(self, closing: bool = False) -> Checkpoint:
        marks = self.marks
        for offsets in (marks.announced, marks.suspects, marks.crashed):
            offsets.difference_update([offset for offset in offsets if self.ledger.is_finished(offset)])
        offset, finished = self.ledger.progress()
        suspects, crashed = frozenset(marks.suspects), frozenset(marks.crashed)
        if not closing:
            # Written for the next owner to read if this one dies: what is under way now is then to blame.
            suspects, crashed = suspects | marks.announced, crashed | marks.alone
        return Checkpoint(offset, finished, not closing, suspects, crashed, self.held)

    def disown(self) -> None:
        self.active = self.owned = False
        self._read_ahead.used -= self.held_bytes
        self._read_ahead.partitions -= 1
        self.ledger.unfinished.clear()
