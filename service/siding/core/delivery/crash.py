"""Finds the record that kills its handler, without blaming the records that were beside it.

Calls that are lost together are suspects. Each is then delivered alone, and only a record whose lone call
is lost as well is charged with a crash.

Siding may die with the handler, so the commits keep the evidence. A lone call is sent only once a commit
names it. An owner that inherits a partition that was not closed cleanly is wary for a while: it names every
call in a commit before sending it, so that a second death leaves its suspects on record.
"""

from collections import deque

from siding.core.progress.partition import Partition
from siding.core.record import Call, Record

# Wariness lasts for both: with time alone, one slow call ahead of the killer would use it up.
WARY_SECONDS, WARY_CALLS = 10.0, 1000
# Lets the scheduler commit a crashed record before it kills again, or it would be emitted twice.
CRASHED_RECORD_WAIT = 0.5
_IMPLAUSIBLE_KILLERS = 3


class Floor:
    """Shared by all routes that call one handler. While one of them holds it, the others start nothing."""

    def __init__(self) -> None:
        self.in_flight = 0
        self.holder: object | None = None


class Quarantine:
    def __init__(self, floor: Floor) -> None:
        # Those with marks, each with the calls it has announced. The others' calls are not looked at.
        self.watched: dict[Partition, int] = {}
        self.announced: list[Call] = []  # waiting for the commit that names them
        self.lone: Call | None = None  # in flight
        self._floor = floor
        self._killers_in_a_row = 0
        self._line: deque[tuple[float, Call]] = deque()  # to go alone, each with its earliest time
        self._crash_copies: list[Record] = []

    def __bool__(self) -> bool:
        """Whether it holds calls back, or waits for something."""
        return bool(self._line or self.announced or self._crash_copies or self._floor.holder is self)

    @property
    def dies_of_anything(self) -> bool:
        """Several records have each killed the handler with no success between: more likely an outage."""
        return self._killers_in_a_row >= _IMPLAUSIBLE_KILLERS

    def succeeded(self) -> None:
        self._killers_in_a_row = 0

    def recognise(self, partition: Partition, records: list[Record]) -> None:
        """Notes the records, just read, that are known to need a call of their own."""
        marks = partition.marks
        marks.suspects.update([r.offset for r in records if r.history is not None and r.history.crashes])
        if marks:
            self.watched.setdefault(partition, 0)
            for record in records:
                if record.offset in marks.suspects or record.offset in marks.crashed:
                    record.batch_limit = 1

    def suspect(self, call: Call, now: float) -> None:
        partition = call[0].partition
        partition.marks.suspects.update(record.offset for record in call)
        if partition.active:
            self.watched.setdefault(partition, 0)
            self._line.append((now + (CRASHED_RECORD_WAIT if _has_crashed(call[0]) else 0), call))

    def screen(self, calls: list[Call], now: float) -> tuple[list[Call], list[Record]]:
        """Keeps what may not simply be sent. Returns what may, and the records to charge with a crash."""
        self.watched = {p: announced for p, announced in self.watched.items() if p.active and p.marks}
        free, crashed = [], []
        for call in calls:
            marks = call[0].partition.marks
            if call[0].partition not in self.watched:
                free.append(call)
            elif call[0].offset in marks.crashed:
                crashed.append(call[0])
            elif any(record.offset in marks.suspects for record in call):
                self.suspect(call, now)
            elif marks.wary:
                marks.announced.update(record.offset for record in call)
                self.announced.append(call)
                marks.wary_until = marks.wary_until or now + WARY_SECONDS
                self.watched[call[0].partition] += 1
                marks.wary = now < marks.wary_until or self.watched[call[0].partition] < WARY_CALLS
            else:
                free.append(call)
        return free, crashed

    def claim_floor(self, now: float) -> None:
        """Holds the floor while a lone call is in flight or next in line."""
        # Until a crash's copy is committed, another death would make the next owner copy it again.
        self._crash_copies = [r for r in self._crash_copies if _may_be_charged_again(r)]
        if self.lone is None and (not self._line or self._line[0][0] > now or self._crash_copies):
            self._leave_floor()
        elif self._floor.holder is None:
            self._floor.holder = self

    def cleared(self) -> list[Call]:
        """The calls that may be sent now."""
        if self._floor.holder is self:
            return self._next_lone_call()
        if self._floor.holder is not None or self._crash_copies:
            return []
        named, waiting = [], []
        for call in self.announced:
            if _named_as_suspect(call):
                named.append(call)
            else:
                waiting.append(call)
        self.announced = waiting
        return named

    def needs_commit(self) -> bool:
        if self._line and (first := self._line[0][1][0]).offset in first.partition.marks.alone:
            return not _named_as_alone(first)
        return bool(self.announced) and not _named_as_suspect(self.announced[-1])

    def lone_call_lost(self, call: Call) -> None:
        """It is charged once the handler is back, so that a Siding that dies with it leaves no twin copy."""
        if len(call) == 1:
            call[0].partition.marks.crashed.add(call[0].offset)
            self._killers_in_a_row += not _has_crashed(call[0])
        for record in call:
            record.batch_limit = 1

    def lone_call_ended(self, call: Call, answered: bool) -> None:
        marks = call[0].partition.marks
        marks.alone.clear()
        if answered:
            marks.suspects.difference_update(record.offset for record in call if not _has_crashed(record))
        self.lone = None

    def await_copy(self, record: Record) -> None:
        self._crash_copies.append(record)

    def give_back(self, partition: Partition | None = None) -> list[Call]:
        """Gives up the calls that it holds back, for one partition or for all."""

        def leaves(call: Call) -> bool:
            return partition is None or call[0].partition is partition

        calls = [call for call in (*self.announced, *(call for _, call in self._line)) if leaves(call)]
        self.announced = [call for call in self.announced if not leaves(call)]
        self._line = deque(entry for entry in self._line if not leaves(entry[1]))
        for call in calls:
            call[0].partition.marks.alone.discard(call[0].offset)
        if self.lone is None:
            self._leave_floor()
        return calls

    def _next_lone_call(self) -> list[Call]:
        if self._floor.in_flight:
            return []
        call = self._line[0][1]
        # A batch that dies alone is only narrowed down, so no commit needs to name it.
        if len(call) == 1:
            call[0].partition.marks.alone.add(call[0].offset)
            if not _named_as_alone(call[0]):
                return []
        self._line.popleft()
        self.lone = call
        # A kept-alive connection may close for being idle, which must not look like a crash.
        call[0].needs_new_connection = True
        return [call]

    def _leave_floor(self) -> None:
        if self._floor.holder is self:
            self._floor.holder = None


def _has_crashed(record: Record) -> bool:
    return record.history is not None and record.history.crashes > 0


def _named_as_suspect(call: Call) -> bool:
    return call[0].partition.committed.suspects.issuperset(record.offset for record in call)


def _named_as_alone(record: Record) -> bool:
    return record.offset in record.partition.committed.crashed


def _may_be_charged_again(record: Record) -> bool:
    partition = record.partition
    return partition.owned and (record.offset in partition.offsets.unfinished or _named_as_alone(record))
