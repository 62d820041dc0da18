"""Where a failed record goes next."""

from collections.abc import Callable
from math import ceil

from msgspec.structs import replace

from siding.core.call import PERMANENT, TRANSIENT, UNSEEN, Cause, Failure, Reason
from siding.core.record import History, Record
from siding.core.retry.forward import Forward
from siding.core.settings import RetrySettings

CRASH_LIMIT = 2


class Policy:
    def __init__(self, settings: RetrySettings, random: Callable[[], float]) -> None:
        self._names = settings.names
        self._ladder = [(delay, settings.names.retry(delay)) for delay in settings.delays]
        self._jitter = settings.jitter
        self._deadline = settings.deadline
        self._random = random

    @property
    def has_tiers(self) -> bool:
        return bool(self._ladder)

    def charge(self, record: Record, failure: Failure, wall_ms: int, crash_as_error: bool = False) -> Forward:
        """Counts a failure against the record, and sends it up the tiers or to the DLQ.

        With `crash_as_error`, a crash goes up the tiers as an error does, and has no limit of its own.
        """
        before = record.origin()
        history = replace(
            before,
            attempts=before.attempts + (failure.cause not in UNSEEN),
            crashes=before.crashes + (failure.cause is Cause.CRASH),
            first_failed_at=min(before.first_failed_at or wall_ms, wall_ms),
            cause=failure.cause,
            error=failure.error,
            ordering="",
        )
        cause = Cause.ERROR if crash_as_error and failure.cause is Cause.CRASH else failure.cause
        if reason := self._reason_to_give_up(history, cause, wall_ms):
            history.reason, history.due_at = reason, 0
            return self._forward(record, self._names.dlq, history)
        tier = 0 if cause is Cause.CRASH else history.attempts - 1
        return self._to_tier(record, history, tier, failure, wall_ms)

    def park(self, record: Record, failure: Failure, wall_ms: int) -> Forward:
        """Moves the record out of the way without counting the failure."""
        history = replace(record.origin(), cause=failure.cause, error=failure.error, ordering="")
        return self._to_tier(record, history, max(history.attempts - 1, 0), failure, wall_ms)

    def _reason_to_give_up(self, history: History, cause: Cause, wall_ms: int) -> Reason | None:
        if cause in PERMANENT:
            return Reason.PERMANENT
        if not self._ladder:
            return Reason.ATTEMPTS
        if cause is Cause.CRASH:
            if history.crashes >= CRASH_LIMIT:
                return Reason.ATTEMPTS
        elif cause not in TRANSIENT and history.attempts > len(self._ladder):
            return Reason.ATTEMPTS
        if wall_ms - history.first_failed_at >= self._deadline * 1000:
            return Reason.DEADLINE
        return None

    def _to_tier(
        self, record: Record, history: History, tier: int, failure: Failure, wall_ms: int
    ) -> Forward:
        delay, topic = self._ladder[min(tier, len(self._ladder) - 1)]
        wait = max(delay * (1 + self._jitter * self._random()), min(failure.retry_after, self._deadline))
        # `wall_ms` is rounded down. Without the extra millisecond, the retry could be that much early.
        history.reason, history.due_at = "", wall_ms + 1 + ceil(wait * 1000)
        return self._forward(record, topic, history)

    def _forward(self, record: Record, topic: str, history: History) -> Forward:
        return Forward(record, topic, self._names, history.partition, history.crashes > 0, history)
