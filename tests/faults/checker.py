"""Judges a history against the promises, once the faults have healed."""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from itertools import accumulate, pairwise
from operator import attrgetter

from tests.faults.excuses import DEATH, KILLS, QUIET_KILL, SEVERING, STALL, Excuses
from tests.faults.history import OUTAGE_AFTER, Copy, Fate, Stop
from tests.faults.key_order import KeyOrder

# A step of the clock is noted just before it is made.
CLOCK_LAG = 0.5
# Kafka's timestamps are whole milliseconds.
ROUNDING = 0.002
# In a batch, with its neighbours, and twice alone.
MOST_DEATHS = 4
CRASH_LIMIT = 2
# Seconds by which a late commit follows the one that overtook it, and within which it is mended.
LATE_COMMIT, MENDING = 5, 30
BROKER_FAULTS = {"leader killed", "coordinator killed", "all brokers down", STALL}

VIOLATIONS = [
    "lost",
    "commits past an unsettled record",
    "commits that fell",
    "out of order",
    "early",
    "past the last attempt",
    "too many deaths",
    "healthy dead-lettered",
    "dead-lettered before the last attempt",
    "rejected but not dead-lettered",
    "dead-lettered twice without a fault",
    "changed",
    "never sent",
    "written to a source",
    "repeats without an excuse",
    "repeats of committed records",
    "mishaps",
]


class Verdict:
    """`violations` has the evidence for each name in VIOLATIONS; the rest are figures.

    With `slow_holds`, a record may use up its attempts while an outage has failed too few others to show.
    """

    def __init__(self, history, slow_holds=False):
        self.violations = {name: [] for name in VIOLATIONS}
        self.excuses = Excuses(history)
        self.repeats = Counter()  # by the kind of fault that can explain them
        self.repeats_by_quiet_kill = {f.started: 0 for f in history.faults if f.kind == QUIET_KILL}
        self.late_calls = 0  # of committed records, by their partitions' former owners
        self.late_commits = 0  # that fell, because a recovering broker stored them out of turn
        self.letters = Counter()  # how many records have each number of dead letters
        self.retries = 0
        self.hastened = 0  # retries that came sooner by no more than the wall clock had stepped forward
        self._history = history
        self._slow_holds = slow_holds
        self._commits = _grouped(history.commits, attrgetter("topic", "partition"))
        self._errors = {0.0, *(error for _, error in history.clock)}
        self._judge()

    @property
    def broken(self):
        return {name: evidence for name, evidence in self.violations.items() if evidence}

    def _judge(self):
        history = self._history
        calls = _grouped(history.calls, attrgetter("origin"))
        copies = _grouped(history.copies, attrgetter("origin"))
        dead_at = self._first_times(copy for copy in history.copies if copy.stop is Stop.DLQ)
        replayed_at = self._first_times(copy for copy in history.copies if copy.replays)
        self.order = KeyOrder(history, self.excuses, calls, dead_at, replayed_at)
        self.violations["out of order"] += self.order.violations
        for origin, sent in history.sent.items():
            its_calls, its_copies = calls.pop(origin, []), copies.pop(origin, [])
            source = Copy(origin, sent.digest, 0, origin, Stop.SOURCE)
            self._check_end(origin, sent, its_calls, its_copies)
            for record in (source, *its_copies):
                self._check_commit(record, its_calls, its_copies)
            if len(its_calls) > 1 or (its_calls and its_copies):
                self._check_letters(sent, its_calls, its_copies)
                self._check_deaths(sent, its_calls, its_copies)
                self._check_retries(its_calls, its_copies)
                self._check_repeats(its_calls, its_copies)
                self._check_not_committed(its_calls, [source, *its_copies])
        self.violations["never sent"] += {*calls, *copies}
        self.violations["written to a source"] += range(history.source_records - len(history.sent))
        self.violations["mishaps"] += history.mishaps
        for commits in self._commits.values():
            for index, (before, after) in enumerate(pairwise(commits)):
                if after.offset < before.offset and self._was_stored_late(
                    before, after, commits[index + 2 :]
                ):
                    self.late_commits += 1
                elif after.offset < before.offset:
                    self.violations["commits that fell"].append((before, after))

    def _first_times(self, copies):
        by_origin = _grouped(copies, attrgetter("origin"))
        return {origin: min(map(self._true_time, its_copies)) for origin, its_copies in by_origin.items()}

    def _needs_no_call(self, record, calls, copies):
        """A record that waits behind its key is committed at once. So is a copy that no lock names."""
        if record.stop is Stop.SOURCE:
            return record.origin in self.order.may_have_waited
        if not (record.stop is Stop.DUE and record.ordered):
            return False
        twins = sum(copy.stop is Stop.DUE and copy.attempts == record.attempts for copy in copies)
        return twins > 1 or len({call.attempt for call in calls}) < len(calls) or bool(record.crashes)

    def _was_stored_late(self, before, after, later):
        """A broker that recovers may store a commit from a connection that the client gave up on, after
        the next one. No client can prevent that, but Siding has to mend it."""
        return (
            after.at - before.at <= LATE_COMMIT
            and self.excuses.between(after.at, after.at, BROKER_FAULTS)
            and any(commit.offset >= before.offset and commit.at <= after.at + MENDING for commit in later)
        )

    def _check_end(self, origin, sent, calls, copies):
        dead = any(copy.stop is Stop.DLQ for copy in copies)
        done = any(call.outcome == "done" for call in calls)
        if dead and sent.fate in (Fate.HEALTHY, Fate.SLOW, Fate.FLAKY):
            if not (self._slow_holds and calls and self._failed_before_a_hold(calls[-1])):
                self.violations["healthy dead-lettered"].append((origin, sent.fate, calls))
        elif not (dead if sent.fate in (Fate.POISON, Fate.KILLER) else done):
            self.violations["lost"].append((origin, sent.fate, calls))
        self.violations["changed"] += [seen for seen in (*calls, *copies) if seen.digest != sent.digest]

    def _failed_before_a_hold(self, last):
        if last.outcome != "failed" or not self.excuses.between(last.started, last.ended, {"outage"}):
            return False
        others = [
            call
            for call in self._history.calls
            if (call.host, call.origin[0]) == (last.host, last.origin[0])
            and call.ended
            and call.ended <= last.ended
        ]
        success = max((call.ended for call in others if call.outcome == "done"), default=0)
        # Twice, because Siding may read answers in another order than they were given.
        return sum(call.attempt == 1 and call.ended > success for call in others) < 2 * OUTAGE_AFTER

    def _check_commit(self, record, calls, copies):
        """In any topic, the first commit that has a record as finished follows its success or next copy."""
        commits, offset = self._commits.get(record.place[:2], []), record.place[2]
        index = bisect_right(commits, offset, key=attrgetter("offset"))
        if index and commits[index - 1].covers(offset):
            index = bisect_left(commits, True, hi=index, key=lambda commit: commit.covers(offset))
        if index == len(commits) or self._needs_no_call(record, calls, copies):
            return
        at = commits[index].at + ROUNDING
        done = any(call.outcome == "done" and call.ended <= at for call in calls)
        if not (done or any(copy.follows(record) and self._true_time(copy) <= at for copy in copies)):
            self.violations["commits past an unsettled record"].append((record, commits[index], calls))

    def _check_not_committed(self, calls, records):
        """Each call needs a record of that attempt which its partition's latest commit leaves unfinished."""
        for call in calls:
            carriers = [
                record
                for record in records
                if record.stop in (Stop.SOURCE, Stop.DUE) and record.attempts == call.attempt - 1
                if record.stop is Stop.SOURCE or self._true_time(record) <= call.started
            ]
            if call.attempt == 1 and call.origin in self.order.may_have_waited:
                continue
            if carriers and all(self._was_committed(record, call.started) for record in carriers):
                if self.excuses.came_from_a_former_owner(call):
                    self.late_calls += 1
                else:
                    self.violations["repeats of committed records"].append((call, carriers))

    def _was_committed(self, record, at):
        commits = self._commits.get(record.place[:2], [])
        index = bisect_left(commits, at - ROUNDING, key=attrgetter("at"))
        return index and commits[index - 1].covers(record.place[2])

    def _check_letters(self, sent, calls, copies):
        letters = [copy for copy in copies if copy.stop is Stop.DLQ]
        if not letters:
            # A rejection is forgotten only if a fault swallows it. The record then passes at its next call.
            for call, after in pairwise(calls):
                if call.outcome == "rejected" and not self._cause_of(calls[0], call, after)[0]:
                    self.violations["rejected but not dead-lettered"].append(call)
            return
        self.letters[len(letters)] += 1
        last = len(self._history.delays) + 1
        for letter in letters if sent.fate is Fate.POISON else ():
            tried = letter.crashed or any(call.attempt >= last for call in calls)
            if not ((tried and letter.attempts >= last) or letter.crashes >= CRASH_LIMIT):
                self.violations["dead-lettered before the last attempt"].append((letter, calls))
        if len(letters) > 1:
            latest = max(letter.written for letter in letters) - min(self._errors)
            if not self.excuses.between(calls[0].started, latest, KILLS | SEVERING):
                self.violations["dead-lettered twice without a fault"].append(letters)

    def _check_deaths(self, sent, calls, copies):
        """A death that passed for an error costs one more. A fault may undo the count of two."""
        if sent.fate is Fate.KILLER:
            errors = {copy.attempts for copy in copies if not copy.crashed}
            faults = self.excuses.between(calls[0].started, calls[-1].started, KILLS | SEVERING)
            deaths = sum(call.outcome == "died" for call in calls)
            if deaths > MOST_DEATHS + len(errors) + CRASH_LIMIT * len(faults):
                self.violations["too many deaths"].append((calls[0].origin, deaths))

    def _check_retries(self, calls, copies):
        """A crash gives a record one more attempt, and its next wait is the first tier's."""
        delays = self._history.delays
        for call in calls:
            if call.attempt > len(delays) + 1 + any(copy.crashes for copy in copies):
                self.violations["past the last attempt"].append(call)
            elif before := [earlier for earlier in calls if earlier.attempt == call.attempt - 1]:
                self.retries += 1
                # A crash may be charged without a call, to a record that was about to go alone.
                crashes = [self._true_time(c) for c in copies if c.crashed and c.attempts == call.attempt - 1]
                # Without an answer, Siding may have counted the failure at any time after the start.
                failed = min(crashes + [c.ended if c.outcome == "failed" else c.started for c in before])
                too_soon = (
                    failed + delays[0 if crashes else min(call.attempt - 2, len(delays) - 1)] - call.started
                )
                if too_soon > 0:
                    errors = self._clock_errors(failed, call.started)
                    if too_soon > max(
                        e - low for e, low in zip(errors, accumulate(errors, min), strict=True)
                    ):
                        self.violations["early"].append((too_soon, call, before))
                    else:
                        self.hastened += 1

    def _check_repeats(self, calls, copies):
        """A repeat is a second delivery of one attempt. The attempts begin anew at a record's replay."""
        replayed = min((self._true_time(copy) for copy in copies if copy.replays), default=float("inf"))
        for same in _grouped(calls, lambda call: (call.started > replayed, call.attempt)).values():
            for previous, repeat in pairwise(same):
                cause, fault = self._cause_of(calls[0], previous, repeat)
                if not cause:
                    self.violations["repeats without an excuse"].append((previous, repeat))
                    continue
                self.repeats[cause] += 1
                if cause == QUIET_KILL:
                    self.repeats_by_quiet_kill[fault.started] += 1

    def _cause_of(self, first, previous, repeat):
        """Its name, and the fault. Where several could be the cause, the earliest kill gets the blame."""
        if self.excuses.died_with_its_process(previous):
            return DEATH, None
        faults = self.excuses.for_repeat(first, previous, repeat)
        blamed = [fault for fault in faults if fault.kind in KILLS] or faults[-1:]
        return (blamed[0].kind, blamed[0]) if blamed else (None, None)

    def _true_time(self, copy):
        """The earliest at which its writer's wall clock can have shown its timestamp."""
        stamp = copy.written
        # The consumer beside Siding and the replay command have the machine's own clock.
        if copy.stop is Stop.FAILED or (copy.replays and not copy.attempts):
            return stamp
        times = [stamp - e for e in self._errors if e in self._clock_errors(stamp - e, stamp - e + ROUNDING)]
        return min(times, default=stamp)

    def _clock_errors(self, start, end):
        """By how much the wall clock of an instance may have been ahead between these times, in order."""
        steps = self._history.clock
        before = [0.0, *(error for at, error in steps if at < start - CLOCK_LAG)]
        return [before[-1], *(error for at, error in steps if start - CLOCK_LAG <= at <= end)]


def _grouped(items, key):
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups
