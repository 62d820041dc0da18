"""Judges a history against the promises, once the faults have healed."""

from bisect import bisect_right
from collections import Counter, defaultdict
from itertools import groupby, pairwise
from operator import attrgetter

from tests.faults.history import Fate

KILLS = {"kill", "kill after a copy", "unasked exit"}
# After these an instance may go on with a partition that is no longer its own, or write a copy twice.
SEVERING = {"freeze", "connections cut", "leader killed", "coordinator killed", "all brokers down"}
# The Kafka client's threads sleep until a time of the wall clock, so a step back freezes them.
SEVERING.add("clock back")
# Not caused, but seen: on an overloaded machine, the cluster may by itself fail to confirm writes in time.
STALL = "cluster stalled"
SEVERING.add(STALL)
# For how many seconds after its end a fault can cause a repeat. No other kind of fault excuses any.
AFTERMATH = dict.fromkeys(KILLS, 1) | dict.fromkeys(SEVERING, 20) | {"outage": 5}
# An answer that was given this long before its process died may not have left that process.
LAST_WORDS = 2
# A step of the clock is noted just before it is made.
CLOCK_LAG = 0.5
# Kafka's timestamps are whole milliseconds.
ROUNDING = 0.002

VIOLATIONS = [
    "lost",
    "commits past an unsettled record",
    "commits that fell",
    "early",
    "past the last attempt",
    "healthy dead-lettered",
    "changed",
    "never sent",
    "written to a source",
    "repeats from clean stops",
    "repeats of committed records",
    "mishaps",
]


class Verdict:
    """`violations` has the evidence for each name in VIOLATIONS; the rest are figures."""

    def __init__(self, history):
        self.violations = {name: [] for name in VIOLATIONS}
        self.repeats = Counter()  # by the kind of fault that can explain them
        self.repeats_by_kill = {fault.started: 0 for fault in history.faults if fault.kind in KILLS}
        self.retries = 0
        self.hastened = 0  # retries that came sooner by no more than the wall clock had stepped
        self._history = history
        self._unclean = [f for f in (*history.stalls, *history.faults) if f.kind in AFTERMATH]
        self._commits = _grouped(history.commits, attrgetter("topic", "partition"))
        self._judge()

    @property
    def broken(self):
        return {name: evidence for name, evidence in self.violations.items() if evidence}

    def _judge(self):
        history = self._history
        calls = _grouped(history.calls, attrgetter("origin"))
        copies = _grouped(history.copies, attrgetter("origin"))
        for origin, sent in history.sent.items():
            its_calls, its_copies = calls.pop(origin, []), copies.pop(origin, [])
            self._check_end(origin, sent, its_calls, its_copies)
            self._check_commit(origin, sent, its_calls, its_copies)
            if len(its_calls) > 1 or its_copies:
                self._check_retries(its_calls, crashed=any(copy.crashes for copy in its_copies))
                self._check_repeats(its_calls)
        self.violations["never sent"] += {*calls, *copies}
        self.violations["written to a source"] += range(history.source_records - len(history.sent))
        self.violations["mishaps"] += history.mishaps
        for commits in self._commits.values():
            fell = [(before, after) for before, after in pairwise(commits) if after.offset < before.offset]
            self.violations["commits that fell"] += fell

    def _check_end(self, origin, sent, calls, copies):
        dead = any(copy.dead for copy in copies)
        done = any(call.outcome == "done" for call in calls)
        if dead and sent.fate in (Fate.HEALTHY, Fate.SLOW, Fate.FLAKY):
            self.violations["healthy dead-lettered"].append((origin, sent.fate, calls))
        elif not (dead if sent.fate in (Fate.POISON, Fate.KILLER) else done):
            self.violations["lost"].append((origin, sent.fate, calls))
        self.violations["changed"] += [seen for seen in (*calls, *copies) if seen.digest != sent.digest]

    def _check_commit(self, origin, sent, calls, copies):
        """The first commit past a record comes after its success or its copy, and ends its first attempts."""
        commits = self._commits.get(origin[:2], [])
        index = bisect_right(commits, origin[2], key=attrgetter("offset"))
        if index == len(commits):
            return
        at = commits[index].at + ROUNDING
        done = any(call.outcome == "done" and call.ended <= at for call in calls)
        if not (done or any(self._written_at(copy) <= at for copy in copies)):
            self.violations["commits past an unsettled record"].append((origin, commits[index], calls))
        if sent.fate is not Fate.MENDABLE:
            for call in calls:
                if call.attempt == 1 and call.started > at:
                    faults = self._faults_between(call.started, call.started)
                    if not any(fault.kind in SEVERING for fault in faults):
                        self.violations["repeats of committed records"].append((call, commits[index]))

    def _check_retries(self, calls, crashed):
        """A crash sends a record to the first tier, and gives it one more attempt."""
        delays = self._history.delays
        for call in calls:
            if call.attempt > len(delays) + 1 + crashed:
                self.violations["past the last attempt"].append(call)
            elif before := [earlier for earlier in calls if earlier.attempt == call.attempt - 1]:
                self.retries += 1
                # Without an answer, Siding may have counted the failure at any time after the start.
                failed = min(c.ended if c.outcome == "failed" else c.started for c in before)
                too_soon = failed + delays[0 if crashed else call.attempt - 2] - call.started
                if too_soon > 0:
                    errors = self._clock_errors(failed, call.started)
                    if too_soon > max(errors) - min(errors):
                        self.violations["early"].append((too_soon, call, before))
                    else:
                        self.hastened += 1

    def _check_repeats(self, calls):
        """A repeat is a second delivery of one attempt. What follows a rejection is its replay."""
        unrejected = sorted((call for call in calls if call.outcome != "rejected"), key=attrgetter("attempt"))
        for _, same in groupby(unrejected, attrgetter("attempt")):
            for previous, repeat in pairwise(same):
                if cause := self._cause_of(calls[0], previous, repeat):
                    self.repeats[cause] += 1
                else:
                    self.violations["repeats from clean stops"].append((previous, repeat))

    def _cause_of(self, first, previous, repeat):
        death = self._history.deaths.get(previous.process)
        if death and (previous.ended is None or previous.ended >= death - LAST_WORDS):
            return "application died"
        # A copy that was written twice repeats every later attempt, so the record's whole life counts.
        faults = self._faults_between(first.started, repeat.started)
        # Where several faults could be the cause, a kill gets the blame: its figure is an upper bound.
        if kills := [fault for fault in faults if fault.kind in KILLS]:
            kill = next((kill for kill in kills if kill.ended >= previous.started), kills[-1])
            self.repeats_by_kill[kill.started] += 1
            return "kill"
        return faults[-1].kind if faults else None

    def _faults_between(self, start, end):
        return [f for f in self._unclean if f.started <= end and start <= f.ended + AFTERMATH[f.kind]]

    def _written_at(self, copy):
        """The earliest true time at which its writer's wall clock can have shown its timestamp."""
        stamp = copy.written
        if not copy.by_siding:
            return stamp
        errors = {0.0, *(error for _, error in self._history.clock)}
        return min(
            (stamp - e for e in errors if e in self._clock_errors(stamp - e, stamp - e)), default=stamp
        )

    def _clock_errors(self, start, end):
        """Every amount by which the wall clock of an instance may have been ahead between these times."""
        steps = self._history.clock
        before = [0.0, *(error for at, error in steps if at < start - CLOCK_LAG)]
        return [before[-1], *(error for at, error in steps if start - CLOCK_LAG <= at <= end)]


def _grouped(items, key):
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups
