"""Tells an outage from poison, by the handler's answers to other records."""

import math
from collections import Counter
from collections.abc import Iterable
from enum import Enum, auto

from siding.core.outcomes import PERMANENT, Cause, Failure
from siding.core.record import Record, TopicPartition

# A success this recent outweighs what another instance has seen.
EVIDENCE_SECONDS = 2.0
PROBE_INTERVAL = 1.0
IMPATIENT_PROBE_INTERVAL = 0.01


class Verdict(Enum):
    CHARGE = auto()  # count the failure and move the record aside
    STAY = auto()  # leave the record where it is, uncounted
    PARK = auto()  # move the record aside, uncounted


class Hold:
    def __init__(self, after: int | None, patience: float = 0.0, count_rejections: bool = False) -> None:
        """With `after` None the route never holds."""
        self.after = after
        self.since: float | None = None
        self.borrowed = False  # it holds only because another instance does
        self.last_failure: Failure | None = None
        self.next_probe_at = 0.0
        self._patience = patience
        self._count_rejections = count_rejections
        self._streak = 0
        self._probes: Counter[TopicPartition] = Counter()
        self._last_hold = (0.0, 0.0)
        self._succeeded_at = -math.inf
        self._held_elsewhere = False

    def succeeded(self, now: float) -> None:
        self._streak = 0
        self._succeeded_at = now
        self._end(now)

    def inherit(self, now: float) -> None:
        """A partition's last owner was holding. Only a success ends that, not a restart or a rebalance."""
        if self.after is not None and self.lacks_evidence(now):
            self._begin(now)

    def lacks_evidence(self, now: float) -> bool:
        return now - self._succeeded_at > EVIDENCE_SECONDS

    def hear(self, held_elsewhere: bool, now: float) -> None:
        """An instance with few new records, or none, cannot see an outage. It goes by the others."""
        self._held_elsewhere = held_elsewhere
        if self.borrowed and not held_elsewhere:
            self._end(now)

    def judge(self, record: Record, failure: Failure, now: float, beside_success: bool) -> Verdict:
        """`beside_success`: it was answered together with a success, so it is no sign of an outage."""
        if self.after is None or (failure.cause in PERMANENT and not self._count_rejections):
            return Verdict.CHARGE
        if self.since is None and self._held_elsewhere and self.lacks_evidence(now):
            self._begin(now, failure, borrowed=True)
        if self.since is not None:
            return Verdict.PARK if self._out_of_patience(now) else Verdict.STAY
        began, ended = self._last_hold
        # A probe that hangs may outlast its hold. A crash's `sent_at` is not that of its call.
        if began <= record.sent_at < ended and failure.cause is not Cause.CRASH:
            return Verdict.STAY
        if _is_first_attempt(record) and not beside_success:
            self._streak += 1
            if self._streak >= self.after:
                self._begin(now, failure)
        return Verdict.CHARGE

    def choose_probe(self, candidates: Iterable[Record], now: float) -> Record | None:
        """One record, if it is time for a probe: the one least likely to belong to a run of poison."""
        if now < self.next_probe_at:
            return None
        probe = min(candidates, key=self._rank, default=None)
        if probe is not None:
            self._probes[probe.partition.tp] += 1
            interval = IMPATIENT_PROBE_INTERVAL if self._out_of_patience(now) else PROBE_INTERVAL
            self.next_probe_at = max(self.next_probe_at, now - interval / 10) + interval
        return probe

    def _begin(self, now: float, failure: Failure | None = None, borrowed: bool = False) -> None:
        self.borrowed = borrowed
        if self.since is None:
            self.since = self.next_probe_at = now
            self.last_failure = failure
            self._probes.clear()

    def _end(self, now: float) -> None:
        if self.since is not None:
            self._last_hold, self.since, self.borrowed = (self.since, now), None, False

    def _rank(self, record: Record) -> tuple[float, int, bool, int]:
        """Untried first; the partitions in turn; new records before retries; the newest first."""
        return (
            record.sent_at,
            self._probes[record.partition.tp],
            record.history is not None,
            -record.timestamp,
        )

    def _out_of_patience(self, now: float) -> bool:
        return self.since is not None and now - self.since >= self._patience


def _is_first_attempt(record: Record) -> bool:
    """A parked record is still at its first: an instance that reads only those must find the outage too."""
    return record.history is None or not (record.history.attempts or record.history.replays)
