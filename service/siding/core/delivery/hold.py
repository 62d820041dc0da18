"""Tells an outage from poison, by the handler's answers to other records. See docs/failures.md."""

import math
from collections import Counter
from collections.abc import Iterable
from enum import Enum, auto

from siding.core.actions import Actions
from siding.core.call import PERMANENT, Cause, Failure
from siding.core.record import Record, TopicPartition

# A success this recent outweighs what another instance has seen.
_RECENT_SUCCESS_SECONDS = 2.0
PROBE_INTERVAL = 1.0
IMPATIENT_PROBE_INTERVAL = 0.01
_WORTH_LOGGING = 0.5


class Verdict(Enum):
    CHARGE = auto()  # count the failure and move the record aside
    STAY = auto()  # leave the record where it is, uncounted
    PARK = auto()  # move the record aside, uncounted


class Hold:
    def __init__(self, after: int | None, patience: float = 0.0, count_rejections: bool = False) -> None:
        """With `after` None the route never holds."""
        self._after = after
        self.since: float | None = None
        self.borrowed = False  # it holds only because another instance does
        self._last_failure: Failure | None = None
        self.next_probe_at = 0.0
        self._patience = patience
        self._count_rejections = count_rejections
        self._streak = 0
        self._probes: Counter[TopicPartition] = Counter()
        self._last_hold = (0.0, 0.0)
        self._succeeded_at = -math.inf
        self._held_elsewhere = False
        self._announced_since: float | None = None

    def succeeded(self, now: float) -> None:
        self._streak = 0
        self._succeeded_at = now
        self._end(now)

    def inherit(self, now: float) -> None:
        """A partition's last owner was holding. Only a success ends that, not a restart or a rebalance."""
        if self._after is not None and self._lacks_success(now):
            self._begin(now)

    def _lacks_success(self, now: float) -> bool:
        return now - self._succeeded_at > _RECENT_SUCCESS_SECONDS

    def hear(self, held_elsewhere: bool, now: float) -> None:
        """An instance with few new records cannot see an outage itself, so it follows the other instances."""
        self._held_elsewhere = held_elsewhere
        if self.borrowed and not held_elsewhere:
            self._end(now)

    def judge(
        self, record: Record, failure: Failure, sent_at: float, now: float, beside_success: bool
    ) -> Verdict:
        """A failure that was answered `beside_success`, in the same moment, is no sign of an outage."""
        if self._after is None or (failure.cause in PERMANENT and not self._count_rejections):
            return Verdict.CHARGE
        if self.since is None and self._held_elsewhere and self._lacks_success(now):
            self._begin(now, failure, borrowed=True)
        if self.since is not None:
            return Verdict.PARK if self._out_of_patience(now) else Verdict.STAY
        began, ended = self._last_hold
        # The call was a probe of a hold that has ended since, so its failure is still the outage's.
        if began <= sent_at < ended and failure.cause is not Cause.CRASH:
            return Verdict.STAY
        if _is_first_attempt(record) and not beside_success:
            self._streak += 1
            if self._streak >= self._after:
                self._begin(now, failure)
        return Verdict.CHARGE

    def choose_probe(self, candidates: Iterable[Record], now: float) -> Record | None:
        """One record, if it is time for a probe: the one least likely to belong to a run of poison."""
        if now < self.next_probe_at:
            return None
        parking = self._out_of_patience(now)
        probe = min(candidates, key=lambda record: self._rank(record, parking), default=None)
        if probe is not None:
            self._probes[probe.partition.tp] += 1
            interval = IMPATIENT_PROBE_INTERVAL if parking else PROBE_INTERVAL
            self.next_probe_at = max(self.next_probe_at, now - interval / 10) + interval
        return probe

    def announce(self, actions: Actions, now: float) -> None:
        """Logs a hold that has lasted a while. One that its first probe ends was only a run of poison."""
        lasting = self.since if self.since is not None and now - self.since >= _WORTH_LOGGING else None
        if self.since is not None and lasting is None:
            actions.wait_at_most(self.since + _WORTH_LOGGING - now)
        if lasting == self._announced_since:
            return
        if self._announced_since is not None:
            actions.log("info", "the hold has ended", seconds=round(now - self._announced_since, 1))
        if lasting is not None:
            failure = self._last_failure
            seen = {"cause": failure.cause, "status": failure.status} if failure else {}
            actions.log(
                "warning",
                f"the route holds: {self._after} records in a row failed, which looks like an outage",
                seen_by="this instance" if failure and not self.borrowed else "another instance",
                **{name: value for name, value in seen.items() if value},
                until="the handler succeeds with a record; one is tried about every second",
                to_turn_off="set `outage: false` on the route",
            )
        self._announced_since = lasting

    def _begin(self, now: float, failure: Failure | None = None, borrowed: bool = False) -> None:
        self.borrowed = borrowed
        if self.since is None:
            self.since = self.next_probe_at = now
            self._last_failure = failure
            self._probes.clear()

    def _end(self, now: float) -> None:
        if self.since is not None:
            self._last_hold, self.since, self.borrowed = (self.since, now), None, False

    def _rank(self, record: Record, parking: bool) -> tuple[float, int, bool, int]:
        """Untried first; the partitions in turn; new records before retries; the newest first."""
        return (
            # A parked record comes back as untried, and would always go ahead of one that has stayed.
            0.0 if parking else record.tried_at,
            self._probes[record.partition.tp],
            record.history is not None,
            -record.timestamp,
        )

    def _out_of_patience(self, now: float) -> bool:
        return self.since is not None and now - self.since >= self._patience


def _is_first_attempt(record: Record) -> bool:
    """A parked record counts as new, so that an instance that reads only those finds the outage too."""
    return record.history is None or not (record.history.attempts or record.history.replays)
