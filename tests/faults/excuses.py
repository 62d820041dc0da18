"""Which faults may cause a repeat, and for how long."""

from msgspec.structs import replace

from tests.faults.history import Fault, Sign

QUIET_KILL = "kill in a quiet stretch"
KILLS = {QUIET_KILL, "kill", "kill after a copy", "unasked exit"}
# Not caused, but seen: on an overloaded machine, the cluster may by itself fail to confirm writes in time.
STALL = "cluster stalled"
# After these an instance may go on with a partition that is no longer its own, or write a copy twice.
SEVERING = {"freeze", "connections cut", "leader killed", "coordinator killed", "all brokers down", STALL}
# The Kafka client's threads sleep until a time of the wall clock, so a step back freezes them.
SEVERING.add("clock back")
# For how many seconds after its end a fault can cause a repeat. No other kind of fault excuses any.
AFTERMATH = dict.fromkeys(KILLS, 1) | dict.fromkeys(SEVERING, 20) | {"outage": 5}
DEATH = "application died"
# An answer that was given this long before its process died may not have left that process.
LAST_WORDS = 2
# Commits are a second apart, so in a quiet stretch one has covered whatever ended this long ago.
SURELY_COMMITTED = 5
# An instance that has lost its partitions learns of it within this many seconds.
NOTICE = 30
_STOPS = ("clean restart", "scale down")
# The repeats of a stop would fall this near to it.
_AROUND_A_STOP = 5


def with_starved_sessions(history):
    """Takes a loss of partitions that no fault explains for a stall."""
    excuses = Excuses(history)
    starved = [
        Fault(STALL, seen.at - NOTICE, seen.at, seen.host)
        for seen in history.sightings
        if seen.sign is Sign.LOST and not excuses.between(seen.at, seen.at, SEVERING)
    ]
    return replace(history, stalls=history.stalls + starved)


class Excuses:
    def __init__(self, history):
        self._history = history
        self._faults = [fault for fault in (*history.stalls, *history.faults) if fault.kind in AFTERMATH]
        self._losses = [seen for seen in history.sightings if seen.sign is Sign.LOST]

    def between(self, start, end, kinds=AFTERMATH):
        return [
            fault
            for fault in self._faults
            if fault.kind in kinds and fault.started <= end and start <= fault.ended + AFTERMATH[fault.kind]
        ]

    def died_with_its_process(self, call):
        death = self._history.deaths.get(call.process)
        return death and (call.ended is None or call.ended >= death - LAST_WORDS)

    def for_repeat(self, first, previous, repeat):
        """A copy that was written twice repeats every later attempt, so the record's whole life counts."""
        ended = previous.ended or repeat.started
        faults = [
            fault
            for fault in self.between(first.started, repeat.started, KILLS | SEVERING)
            if fault.kind != QUIET_KILL or ended >= fault.started - SURELY_COMMITTED
        ]
        if previous.outcome == "failed":  # a hold leaves it in place
            faults += self.between(previous.started, ended, {"outage"})
        return faults

    def came_from_a_former_owner(self, call):
        """Its host was frozen, or was cut off so long that it lost its partitions."""
        faults = [
            f for f in self.between(call.started, call.started, SEVERING) if f.host in (None, call.host)
        ]
        if not faults or any(fault.kind == "freeze" for fault in faults):
            return bool(faults)
        noticed = [seen.at for seen in self._losses if seen.host == call.host]
        # One that ends first never says so.
        noticed += [
            f.ended for f in self._history.faults if f.host == call.host and f.kind in (*KILLS, *_STOPS)
        ]
        return any(-LAST_WORDS <= at - call.started <= NOTICE for at in noticed)

    def seconds(self):
        """For how long some excuse applied, and how long the calls went on."""
        starts = [call.started for call in self._history.calls] or [0]
        excused, reached, last = 0, min(starts), max(starts)
        for start, end in sorted(self._spans()):
            excused += max(0, min(end, last) - max(start, reached))
            reached = max(reached, end)
        return excused, last - min(starts)

    def stops_without_any(self):
        spans = self._spans()
        return sum(
            all(
                end < stop.started - _AROUND_A_STOP or stop.ended + _AROUND_A_STOP < start
                for start, end in spans
            )
            for stop in self._history.faults
            if stop.kind in _STOPS
        )

    def _spans(self):
        spans = [(fault.started, fault.ended + AFTERMATH[fault.kind]) for fault in self._faults]
        return spans + [(death - LAST_WORDS, death) for death in self._history.deaths.values()]
