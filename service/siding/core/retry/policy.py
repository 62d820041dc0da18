"""Where a failed record goes next."""

from collections.abc import Callable, Sequence
from math import ceil

from msgspec import Struct
from msgspec.structs import replace

from siding.core import headers
from siding.core.headers import Headers
from siding.core.names import Names
from siding.core.outcomes import PERMANENT, TRANSIENT, UNSEEN, Cause, Failure, Reason
from siding.core.record import History, Record

CRASH_LIMIT = 2

# Partition, key, value and headers.
Copy = tuple[int, bytes | None, bytes | None, Headers]


class Forward(Struct, eq=False):
    """A copy to write. Its record is finished once the broker confirms it."""

    record: Record
    topic: str
    origin_partition: int
    commit_at_once: bool  # a repeat of this copy would kill the handler once more
    history: History | None = None  # None: the record's headers already tell it
    group: str = ""

    def copy(self, partitions: int) -> Copy:
        """For a topic with so many partitions. Made late, since a move may wait long and this is large."""
        record = self.record
        carried = headers.unpack(record.headers)
        written = carried + headers.write(self.history, self.group) if self.history else carried
        return self.origin_partition % partitions, record.key, record.value, written

    @property
    def headers(self) -> Headers:
        return self.copy(1)[-1]

    @property
    def dead(self) -> History | None:
        return self.history if self.history and self.history.reason else None


class Policy:
    def __init__(
        self,
        names: Names,
        delays: Sequence[float],
        jitter: float,
        deadline: float,
        random: Callable[[], float],
    ) -> None:
        """`delays` has one entry for each retry: a tier with three attempts stands in it three times."""
        self._names = names
        self._rungs = [(delay, names.retry(delay)) for delay in delays]
        self._jitter = jitter
        self._deadline = deadline
        self._random = random

    @property
    def has_tiers(self) -> bool:
        return bool(self._rungs)

    def charge(
        self, record: Record, failure: Failure, wall_ms: int, dies_of_anything: bool = False
    ) -> Forward:
        """Counts a failure against the record, and sends it up the tiers or to the DLQ.

        Where the handler `dies_of_anything`, a crash says no more of its record than an error does.
        """
        before = record.origin()
        history = replace(
            before,
            attempts=before.attempts + (failure.cause not in UNSEEN),
            crashes=before.crashes + (failure.cause is Cause.CRASH),
            first_failed_at=min(before.first_failed_at or wall_ms, wall_ms),
            cause=failure.cause,
            error=failure.error,
        )
        cause = Cause.ERROR if dies_of_anything and failure.cause is Cause.CRASH else failure.cause
        if reason := self._reason_to_give_up(history, cause, wall_ms):
            history.reason, history.due_at = reason, 0
            return self._move(record, self._names.dlq, history)
        rung = 0 if cause is Cause.CRASH else history.attempts - 1
        return self._to_tier(record, history, rung, failure, wall_ms)

    def park(self, record: Record, failure: Failure, wall_ms: int) -> Forward:
        """Moves the record out of the way without counting the failure."""
        history = replace(record.origin(), cause=failure.cause, error=failure.error)
        return self._to_tier(record, history, max(history.attempts - 1, 0), failure, wall_ms)

    def _reason_to_give_up(self, history: History, cause: Cause, wall_ms: int) -> Reason | None:
        if cause in PERMANENT:
            return Reason.PERMANENT
        if not self._rungs:
            return Reason.ATTEMPTS
        if cause is Cause.CRASH:
            if history.crashes >= CRASH_LIMIT:
                return Reason.ATTEMPTS
        elif cause not in TRANSIENT and history.attempts > len(self._rungs):
            return Reason.ATTEMPTS
        if wall_ms - history.first_failed_at >= self._deadline * 1000:
            return Reason.DEADLINE
        return None

    def _to_tier(
        self, record: Record, history: History, rung: int, failure: Failure, wall_ms: int
    ) -> Forward:
        delay, topic = self._rungs[min(rung, len(self._rungs) - 1)]
        wait = max(delay * (1 + self._jitter * self._random()), min(failure.retry_after, self._deadline))
        # `wall_ms` is rounded down, so one more keeps the wait whole.
        history.reason, history.due_at = "", wall_ms + 1 + ceil(wait * 1000)
        return self._move(record, topic, history)

    def _move(self, record: Record, topic: str, history: History) -> Forward:
        return Forward(record, topic, history.partition, history.crashes > 0, history, self._names.group)
