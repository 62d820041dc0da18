"""Finds the record that kills its handler, without blaming the records that were beside it.

When a handler dies, all its calls are lost, and any of their records may be the cause. So none is charged.
Each is delivered again alone, as the only call to that endpoint from any route. Only a record whose lone call
is lost too is charged with a crash.

Siding may die together with the handler, as in a pod that runs out of memory. So the commits keep the
evidence, and a call that matters is sent only once a commit names it. A partition whose last owner did not
close it is *recovering* for a while: all its calls are named first, so that a second death leaves suspects.

A record is in one of five states. An event that the table does not list leaves it where it is.

    State     Meaning                                  The next owner, if this one dies, takes it as
    CLEAR     No suspicion                             CLEAR
    NAMED     Sent while its partition is recovering   SUSPECT
    SUSPECT   Must go alone                            SUSPECT
    ALONE     Its lone call is next, or in flight      CRASHED
    CRASHED   Its lone call was lost                   CRASHED
"""

from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from enum import Enum, auto

from siding.core.call import Call, NoResponse
from siding.core.progress.checkpoint import Checkpoint
from siding.core.progress.partition import Partition, Suspicion
from siding.core.record import Record


class Event(Enum):
    SENT_IN_RECOVERY = auto()
    # It was in a call when the handler died, or its headers say that it has crashed before.
    SUSPECTED = auto()
    NEXT_IN_LINE = auto()  # no other call is in flight
    ANSWERED = auto()  # the handler survived its lone call, whatever the answer
    LOST_ALONE = auto()
    CALLED_OFF = auto()  # its lone call was not sent after all, or its crash was not charged


TRANSITIONS = {
    (Suspicion.CLEAR, Event.SENT_IN_RECOVERY): Suspicion.NAMED,
    (Suspicion.CLEAR, Event.SUSPECTED): Suspicion.SUSPECT,
    (Suspicion.NAMED, Event.SUSPECTED): Suspicion.SUSPECT,
    (Suspicion.SUSPECT, Event.NEXT_IN_LINE): Suspicion.ALONE,
    (Suspicion.SUSPECT, Event.ANSWERED): Suspicion.CLEAR,  # a batch, which is never ALONE
    (Suspicion.ALONE, Event.ANSWERED): Suspicion.CLEAR,
    (Suspicion.ALONE, Event.LOST_ALONE): Suspicion.CRASHED,
    (Suspicion.ALONE, Event.CALLED_OFF): Suspicion.SUSPECT,
    (Suspicion.CRASHED, Event.CALLED_OFF): Suspicion.SUSPECT,
}

# Recovery lasts for both. With the time alone, one slow call ahead of the killer would use it up.
RECOVERY_SECONDS, RECOVERY_CALLS = 10.0, 1000
# A retry of a crashed record waits this long, so that the scheduler can commit it before it kills again.
# Otherwise the next scheduler would emit it a second time.
_CRASHED_RECORD_WAIT = 0.5
_IMPLAUSIBLE_KILLERS = 3


class Loss(Enum):
    """What a lost call turns out to be."""

    CRASH = auto()  # it was alone with the handler
    SUSPECT = auto()  # the handler died, with this call among others
    STALE_CONNECTION = auto()  # a kept-alive connection closed, so the call is sent again on a new one
    ERROR = auto()  # the handler lives, and hung up on this call


@dataclass
class _Recovery:
    calls: int = 0
    until: float | None = None  # set by the first call


class CrashIsolation:
    """One for each endpoint. Routes pass themselves as `route`, and get back only their own calls."""

    def __init__(self) -> None:
        self.lone: Call | None = None  # in flight
        self._line: deque[tuple[float, Hashable, Call]] = deque()  # to go alone, each with its earliest time
        self._unnamed: dict[Hashable, list[Call]] = {}  # waiting for the commit that names them
        self._recovering: dict[Partition, _Recovery] = {}
        self._charged: list[Record] = []  # until a commit has their copies as finished
        self._killers_in_a_row: Counter[Hashable] = Counter()
        self._crashed_in_outage: dict[Partition, set[int]] = {}  # and not yet charged when it ended

    def inherit(self, partition: Partition, inherited: Checkpoint) -> None:
        partition.suspicions |= dict.fromkeys(inherited.suspects, Suspicion.SUSPECT)
        partition.suspicions |= dict.fromkeys(inherited.crashed, Suspicion.CRASHED)
        if inherited.open:
            self._recovering[partition] = _Recovery()

    def forget(self, partition: Partition) -> None:
        self._recovering.pop(partition, None)
        self._crashed_in_outage.pop(partition, None)

    def recognise(self, partition: Partition, records: list[Record]) -> bool:
        """Notes the records, just read, that need a call of their own. Returns `needs_screening`."""
        _apply(Event.SUSPECTED, [r for r in records if r.history is not None and r.history.crashes])
        for record in records if partition.suspicions else ():
            if record.offset in partition.suspicions:
                record.batch_limit = 1
        return self.needs_screening([partition])

    def is_isolating(self, now: float) -> bool:
        """While it is, no route may start an ordinary call."""
        return self.lone is not None or (
            bool(self._line) and self._line[0][0] <= now and not self._awaits_copy()
        )

    def held_back(self, route: Hashable) -> int:
        """How many of the route's calls wait for a commit. They take slots."""
        return len(self._unnamed.get(route, ()))

    def has_calls_of(self, route: Hashable) -> bool:
        return route in self._unnamed or any(owner is route for _, owner, _ in self._line)

    def screen(self, route: Hashable, calls: list[Call], now: float) -> tuple[list[Call], list[Record]]:
        """Keeps the calls that may not simply be sent. Returns the rest, and the records that crashed."""
        free, crashed = [], []
        for call in calls:
            partition = call.records[0].partition
            states = {partition.suspicions.get(record.offset) for record in call.records}
            if Suspicion.CRASHED in states:
                crashed.append(call.records[0])
            elif Suspicion.SUSPECT in states:
                self.suspect(route, call, now)
            elif partition in self._recovering:
                _apply(Event.SENT_IN_RECOVERY, call.records)
                self._unnamed.setdefault(route, []).append(call)
                self._count_recovery_call(partition, now)
            else:
                free.append(call)
        return free, crashed

    def needs_screening(self, partitions: Iterable[Partition]) -> bool:
        return any(partition.suspicions or partition in self._recovering for partition in partitions)

    def suspect(self, route: Hashable, call: Call, now: float) -> None:
        first = call.records[0]
        _apply(Event.SUSPECTED, call.records)
        if first.partition.active:
            self._line.append((now + (_CRASHED_RECORD_WAIT if _has_crashed(first) else 0), route, call))

    def cleared(self, route: Hashable, endpoint_is_idle: bool, now: float) -> tuple[list[Call], bool]:
        """The route's calls that may be sent now, and whether others wait for a commit."""
        if self.is_isolating(now):
            is_next = self.lone is None and endpoint_is_idle and self._line[0][1] is route
            return self._next_lone_call() if is_next else ([], False)
        if route not in self._unnamed or self._awaits_copy():
            return [], False
        calls = self._unnamed.pop(route)
        if unnamed := [call for call in calls if not _is_named(call)]:
            self._unnamed[route] = unnamed
        return [call for call in calls if _is_named(call)], bool(unnamed)

    def give_back(self, route: Hashable, leaves: Callable[[Partition], bool]) -> list[Call]:
        """Gives up the route's calls that it has kept, for some of its partitions."""
        unnamed = self._unnamed.pop(route, [])
        kept = [*unnamed, *(call for _, owner, call in self._line if owner is route)]
        given = dict.fromkeys(call for call in kept if leaves(call.records[0].partition))
        if staying := [call for call in unnamed if call not in given]:
            self._unnamed[route] = staying
        self._line = deque(entry for entry in self._line if entry[2] not in given)
        for call in given:
            _apply(Event.CALLED_OFF, call.records)
        return list(given)

    def judge(self, lost: dict[Call, NoResponse], reachable: bool) -> dict[Call, Loss]:
        """Takes the calls of all routes that were lost together, and whether the handler is up now."""
        if self.lone in lost:
            return dict.fromkeys(lost, Loss.CRASH)
        if len(lost) > 1 or not reachable or NoResponse.DIED in lost.values():
            return dict.fromkeys(lost, Loss.SUSPECT)
        return dict.fromkeys(
            lost, Loss.ERROR if NoResponse.DROPPED in lost.values() else Loss.STALE_CONNECTION
        )

    def lone_call_lost(self, route: Hashable, call: Call) -> None:
        """A record is charged only when it next comes up, which is once the handler is back.

        A Siding that is about to die with the handler might write the copy and not live to commit it.
        A batch is not charged at all, but split into single records.
        """
        _apply(Event.LOST_ALONE, call.records)
        self._killers_in_a_row[route] += len(call.records) == 1 and not _has_crashed(call.records[0])
        for record in call.records:
            record.batch_limit = 1

    def lone_call_ended(self, call: Call, answered: bool) -> None:
        self.lone = None
        for record in call.records:
            if answered and not _has_crashed(record):
                _apply(Event.ANSWERED, [record])
            elif record.partition.suspicions.get(record.offset) is Suspicion.ALONE:
                _apply(Event.CALLED_OFF, [record])

    def crash_handled(self, record: Record, charged: bool) -> None:
        if charged:
            self._charged.append(record)
        else:
            _apply(Event.CALLED_OFF, [record])

    def succeeded(self, route: Hashable, partitions: Iterable[Partition]) -> None:
        if self._killers_in_a_row.pop(route, 0) >= _IMPLAUSIBLE_KILLERS:
            for partition in partitions:
                crashed = (n for n, state in partition.suspicions.items() if state is Suspicion.CRASHED)
                self._crashed_in_outage.setdefault(partition, set()).update(crashed)

    def died_of_anything(self, route: Hashable, record: Record) -> bool:
        """Whether the record is one of several that each killed the handler with no success between.

        That looks like an outage. It is counted for each route: behind a proxy, one route's application may
        be down and another's well.
        """
        in_past_outage = record.offset in self._crashed_in_outage.get(record.partition, ())
        return in_past_outage or self._killers_in_a_row[route] >= _IMPLAUSIBLE_KILLERS

    def _next_lone_call(self) -> tuple[list[Call], bool]:
        call = self._line[0][2]
        # A batch that is lost alone is only split, so no commit needs to name it.
        if len(call.records) == 1:
            _apply(Event.NEXT_IN_LINE, call.records)
            if not _is_named_as_crashed(call.records[0]):
                return [], True
        self._line.popleft()
        self.lone = call
        # A kept-alive connection may close for being idle, which must not look like a crash.
        call.needs_new_connection = True
        return [call], False

    def _count_recovery_call(self, partition: Partition, now: float) -> None:
        recovery = self._recovering[partition]
        recovery.calls += 1
        recovery.until = recovery.until or now + RECOVERY_SECONDS
        if now >= recovery.until and recovery.calls >= RECOVERY_CALLS:
            del self._recovering[partition]

    def _awaits_copy(self) -> bool:
        """Until a crash's copy is committed, another death would make the next owner charge it again."""
        self._charged = [
            record
            for record in self._charged
            if record.partition.owned
            and (record.offset in record.partition.offsets.unfinished or _is_named_as_crashed(record))
        ]
        return bool(self._charged)


def _apply(event: Event, records: Iterable[Record]) -> None:
    for record in records:
        states = record.partition.suspicions
        state = states.get(record.offset, Suspicion.CLEAR)
        if (state := TRANSITIONS.get((state, event), state)) is Suspicion.CLEAR:
            states.pop(record.offset, None)
        else:
            states[record.offset] = state


def _has_crashed(record: Record) -> bool:
    return record.history is not None and record.history.crashes > 0


def _is_named(call: Call) -> bool:
    return call.records[0].partition.committed.suspects.issuperset(record.offset for record in call.records)


def _is_named_as_crashed(record: Record) -> bool:
    return record.offset in record.partition.committed.crashed
