"""One partition, for as long as this process owns it."""

from enum import Enum, IntEnum, auto

from siding.core.progress.checkpoint import Checkpoint
from siding.core.progress.offset_tracker import OffsetTracker
from siding.core.progress.read_ahead import ReadAhead, Sized
from siding.core.record import Record, TopicPartition

_NOTHING = Checkpoint(0)


class Phase(IntEnum):
    """A partition's life, in order. Only its group moves it on."""

    # Not read until a commit marks it open, so that the next owner can tell if this one died.
    OPENING = auto()
    OPEN = auto()
    DRAINING = auto()  # being given up: nothing new starts, and calls and copies under way are waited for
    CLOSING = auto()  # waits for its last commit
    CLOSED = auto()  # whatever still ends for it is ignored


class Suspicion(Enum):
    """How far a record is suspected of killing the handler. siding.core.delivery.crash has the rules."""

    CLEAR = auto()
    NAMED = auto()
    SUSPECT = auto()
    ALONE = auto()
    CRASHED = auto()


class Partition:
    def __init__(
        self,
        tp: TopicPartition,
        topic_id: str = "",
        inherited: Checkpoint = _NOTHING,
        read_ahead: ReadAhead | None = None,
    ) -> None:
        """With only `tp`, it just says where a record was read."""
        self.tp = tp
        self.topic, self.number = tp
        self.topic_id = topic_id
        self.inherited = inherited
        self.offsets = OffsetTracker(inherited.offset, inherited.finished)
        self.held_bytes = 0
        # The group writes these.
        self.phase = Phase.OPENING
        self.committed = Checkpoint(inherited.offset)  # the last one that the broker confirmed to this owner
        self.committed_at = 0.0
        # The route writes these.
        self.paused = False
        self.throttled = False  # its locks take too much memory
        self.skips: list[range] = []  # offsets of the source that an operator wants dead-lettered
        self.holds_copies = False  # so its own offsets are not the source's
        # Crash isolation writes this. It has no entry for a record that is CLEAR.
        self.suspicions: dict[int, Suspicion] = {}
        self._read_ahead = read_ahead or ReadAhead()
        self._read_ahead.partitions += 1

    @property
    def active(self) -> bool:
        """Whether new work may start."""
        return self.phase <= Phase.OPEN

    @property
    def owned(self) -> bool:
        """Whether work that ends still counts."""
        return self.phase is not Phase.CLOSED

    def take(self, records: list[Record], end: int, needed: bool) -> tuple[list[Record], bool]:
        """Takes what is new and fits, of records read up to `end`. Also says whether all of that did fit."""
        self._read_ahead.awaited.discard(self)
        unseen = self.offsets.unseen(records)
        taken, cost = self._read_ahead.admit(unseen, len(self.offsets.unfinished), self.held_bytes, needed)
        self.held_bytes += cost
        self.offsets.take(taken)
        all_fit = len(taken) == len(unseen)
        if all_fit:
            self.offsets.reach(end)
        return taken, all_fit

    def reserve(self, wanted: list[Sized]) -> int:
        """For records that are read by their offsets. Returns how many of them have room."""
        taken, cost = self._read_ahead.admit(wanted, len(self.offsets.unfinished), self.held_bytes, True)
        self.held_bytes += cost
        return len(taken)

    def has_room(self, needed: bool) -> bool:
        return self._read_ahead.worth_resuming(len(self.offsets.unfinished), self.held_bytes, needed)

    def expect_records(self) -> None:
        self._read_ahead.awaited.add(self)

    def finish(self, records: list[Record]) -> None:
        """The records were handled, or the broker has confirmed their copies."""
        if self.owned:
            self.held_bytes -= self._read_ahead.free(len(records), self.offsets.finish(records))

    def resize(self, record: Record, size: int) -> None:
        if self.owned:
            self.held_bytes += size - record.size
            self._read_ahead.used += size - record.size
            record.size = size

    def is_skipped(self, record: Record) -> bool:
        offset = record.origin().source_offset if self.holds_copies else record.offset
        return any(offset in skip for skip in self.skips)

    def is_at_rest(self, held: bool) -> bool:
        """Whether the last commit surely still says all there is. Much cheaper than a checkpoint."""
        committed = self.committed
        return (
            committed.offset == self.offsets.next
            and committed.first_to_read == self.offsets.first_to_read()
            and self.phase is Phase.OPEN
            and committed.held == held
            and not (committed.suspects or committed.crashed)
        )

    def checkpoint(self, held: bool = False) -> Checkpoint:
        """What the next owner is to know. `held` says whether the route is in a hold."""
        offset, finished = self.offsets.progress()
        self.suspicions = {
            n: state for n, state in self.suspicions.items() if not self.offsets.is_finished(n)
        }
        # Only a last commit is followed by a clean release. Any other is read only if this process dies,
        # and then the calls that are under way now may be what killed it.
        is_open = self.phase is not Phase.CLOSING
        suspects = [n for n, state in self.suspicions.items() if is_open or state is not Suspicion.NAMED]
        blamed = (Suspicion.CRASHED, Suspicion.ALONE) if is_open else (Suspicion.CRASHED,)
        crashed = [n for n, state in self.suspicions.items() if state in blamed]
        first = self.offsets.first_to_read()
        return Checkpoint(offset, finished, is_open, frozenset(suspects), frozenset(crashed), held, first)

    def close(self) -> None:
        self.phase = Phase.CLOSED
        self._read_ahead.used -= self.held_bytes
        self._read_ahead.partitions -= 1
        self._read_ahead.awaited.discard(self)
        self.offsets.unfinished.clear()
