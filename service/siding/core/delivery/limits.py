"""How much a route may ask of its handler."""

import math
import sys

BUDGET_LAPSES_AFTER_MS = 5 * 60 * 1000
_SUCCESSES_PER_TIMEOUT = 4
_BURST_SECONDS = 0.05


class Concurrency:
    """Halves under overload, once for each round of calls, and climbs back as calls succeed."""

    def __init__(self, most: int) -> None:
        self.most = most
        self._limit = self._known_good = float(most)
        self._lowered_at = -math.inf
        self._succeeded_since_lowered = True
        self._recent_successes = 0

    @property
    def limit(self) -> int:
        return int(self._limit)

    def succeeded(self, calls: int) -> None:
        self._succeeded_since_lowered = True
        self._recent_successes = min(self._recent_successes + calls, self.most * _SUCCESSES_PER_TIMEOUT)
        if self._limit < self._known_good:
            self._limit = min(self._limit + calls, self._known_good)
        elif self._limit < self.most:
            self._limit = min(self._limit + calls / self._limit, self.most)

    def throttled(self, sent_at: float, now: float) -> None:
        if sent_at < self._lowered_at:
            return
        self._limit = max(self._limit / 2, 1.0)
        # Two drops with no success between are an outage, which says nothing about the handler's capacity.
        if self._succeeded_since_lowered:
            self._known_good = self._limit
        self._lowered_at, self._succeeded_since_lowered = now, False

    def timed_out(self, sent_at: float, now: float) -> None:
        """A few timeouts among many successes are no overload, but records that hang.

        Lowering the limit then would only leave the healthy records fewer slots.
        """
        if self._recent_successes >= _SUCCESSES_PER_TIMEOUT:
            self._recent_successes -= _SUCCESSES_PER_TIMEOUT
        else:
            self.throttled(sent_at, now)


class Rate:
    """Records a second, evenly spread."""

    def __init__(self, per_second: float, batch: int) -> None:
        self._per_second = per_second
        self._burst = 1 + max(per_second * _BURST_SECONDS, min(batch, per_second) - 1)
        self._allowed = 1.0
        self._counted_at: float | None = None

    def allowed(self, now: float) -> int:
        if self._counted_at is not None:
            self._allowed = min(self._allowed + (now - self._counted_at) * self._per_second, self._burst)
        self._counted_at = now
        return max(int(self._allowed), 0)

    def spend(self, records: int) -> None:
        self._allowed -= records

    def wait(self) -> float:
        return max(1 - self._allowed, 0) / self._per_second


class RetryBudget:
    """While new records wait, each call for them earns the retries a part of a call."""

    def __init__(self, share: float, concurrency: int) -> None:
        self._earned_per_call = share / (1 - share) if share < 1 else None
        # What one round of calls leaves unspent is kept for the next, since retries fall due in bursts.
        self._most = 1 + 2 * concurrency * (self._earned_per_call or 0)
        self._earned = 0.0

    def allowed(self, late_ms: int) -> int:
        if self._earned_per_call is None or late_ms > BUDGET_LAPSES_AFTER_MS:
            return sys.maxsize
        return int(self._earned)

    def count(self, new_calls: int, retry_calls: int) -> None:
        earned = max(self._earned - retry_calls, 0) + new_calls * (self._earned_per_call or 0)
        self._earned = min(earned, self._most)
