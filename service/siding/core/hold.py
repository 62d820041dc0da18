"""Tells an outage from poison, by the handler's answers to other records."""

from collections import Counter
from collections.abc import Iterable
from enum import Enum, auto

from siding.core.outcomes import PERMANENT, Cause, Failure
from siding.core.record import Place, Record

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
        self.begun = 0
        self.last_failure: Failure | None = None
        self.next_probe_at = 0.0
        self._patience = patience
        self._count_rejections = count_rejections
        self._streak = 0
        self._probes: Counter[Place] = Counter()
        self._last_hold = (0.0, 0.0)

    def succeeded(self, now: float) -> None:
        self._streak = 0
        if self.since is not None:
            self._last_hold, self.since = (self.since, now), None

    def judge(self, record: Record, failure: Failure, now: float, beside_success: bool) -> Verdict:
        """`beside_success`: it was answered together with a success, so it is no sign of an outage."""
        if self.after is None or (failure.cause in PERMANENT and not self._count_rejections):
            return Verdict.CHARGE
        if self.since is not None:
            return Verdict.PARK if self._out_of_patience(now) else Verdict.STAY
        began, ended = self._last_hold
        # A probe that hangs may outlast its hold. A crash's `sent_at` is not that of its call.
        if began <= record.sent_at < ended and failure.cause is not Cause.CRASH:
            return Verdict.STAY
        if _is_first_attempt(record) and not beside_success:
            self._streak += 1
            if self._streak >= self.after:
                self.since = self.next_probe_at = now
                self.begun += 1
                self.last_failure = failure
                self._probes.clear()
        return Verdict.CHARGE

    def choose_probe(self, candidates: Iterable[Record], now: float) -> Record | None:
        """One record, if it is time for a probe: the one least likely to belong to a run of poison."""
        if now < self.next_probe_at:
            return None
        probe = min(candidates, key=self._rank, default=None)
        if probe is not None:
            self._probes[probe.partition.place] += 1
            interval = IMPATIENT_PROBE_INTERVAL if self._out_of_patience(now) else PROBE_INTERVAL
            self.next_probe_at = max(self.next_probe_at, now - interval / 10) + interval
        return probe

    def _rank(self, record: Record) -> tuple[float, int, bool, int]:
        """Untried first; the partitions in turn; new records before retries; the newest first."""
        return (
            record.sent_at,
            self._probes[record.partition.place],
            record.history is not None,
            -record.timestamp,
        )

    def _out_of_patience(self, now: float) -> bool:
        return self.since is not None and now - self.since >= self._patience


def _is_first_attempt(record: Record) -> bool:
    """A parked record is still at its first: an instance that reads only those must find the outage too."""
    return record.history is None or not (record.history.attempts or record.history.replays)
