"""What a route has done so far, counted without locks or label look-ups."""

from bisect import bisect_left
from collections import Counter
from copy import copy
from itertools import groupby
from operator import attrgetter

from siding.core.call import Call, Cause
from siding.core.record import History, Record

RECENT_SECONDS = 300.0

_progress = attrgetter("attempts", "replays", "cause")


class Histogram:
    def __init__(self, *bounds: float) -> None:
        self.bounds = bounds
        self.counts = [0] * (len(bounds) + 1)
        self.sum = 0.0

    def copy(self) -> "Histogram":
        twin = copy(self)
        twin.counts = self.counts.copy()
        return twin

    def observe(self, value: float, times: int = 1) -> None:
        self.counts[bisect_left(self.bounds, value)] += times
        self.sum += value * times


class RouteStats:
    def __init__(self) -> None:
        self.deliveries: Counter[tuple[str, str]] = Counter()  # by kind and outcome
        self.dead_letters: Counter[tuple[str, str]] = Counter()  # by cause and reason
        self.forward_errors: Counter[str] = Counter()
        self.lost: Counter[str] = Counter()  # by queue
        self.attempts = Histogram(1, 2, 3, 4, 5, 10, 20, 50, 100)
        self.handler_seconds = Histogram(
            0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60
        )
        self._most_attempts = 0
        self._most_attempts_at = 0.0

    def copy(self) -> "RouteStats":
        twin = copy(self)
        for name in ("deliveries", "dead_letters", "forward_errors", "lost"):
            setattr(twin, name, getattr(self, name).copy())
        twin.attempts, twin.handler_seconds = self.attempts.copy(), self.handler_seconds.copy()
        return twin

    @property
    def crashes(self) -> int:
        return sum(count for (_, outcome), count in self.deliveries.items() if outcome == Cause.CRASH)

    def answered(self, calls: list[Call], now: float) -> None:
        # Calls that start together share their time, so there are few distinct ones.
        for sent_at, together in groupby([call.sent_at for call in calls]):
            self.handler_seconds.observe(now - sent_at, len(list(together)))

    def done(self, records: list[Record], now: float) -> None:
        histories = [record.history for record in records if record.history is not None]
        if firsts := len(records) - len(histories):
            self._count_done("first", 1, firsts, now)
        # Retries that end together are mostly at the same attempt.
        for (attempts, replays, cause), alike in groupby(histories, _progress):
            self._count_done(_kind(attempts, replays, cause), attempts + 1, len(list(alike)), now)

    def failed(self, record: Record, cause: Cause, now: float) -> None:
        history = record.history
        self.deliveries["first" if history is None else _kind(*_progress(history)), cause] += 1
        self._note_attempt(1 if history is None else history.attempts + 1, now)

    def dead(self, history: History) -> None:
        self.dead_letters[history.cause, history.reason] += 1
        self.attempts.observe(history.attempts)

    def most_attempts(self, now: float) -> int:
        """The highest attempt of the last few minutes, so that an alert on it ends by itself."""
        return self._most_attempts if now - self._most_attempts_at < RECENT_SECONDS else 0

    def _count_done(self, kind: str, attempt: int, records: int, now: float) -> None:
        self.deliveries[kind, "done"] += records
        self.attempts.observe(attempt, records)
        self._note_attempt(attempt, now)

    def _note_attempt(self, attempt: int, now: float) -> None:
        if attempt >= self.most_attempts(now):
            self._most_attempts, self._most_attempts_at = attempt, now


def _kind(attempts: int, replays: int, cause: str) -> str:
    """A record that has only waited behind its key has a history, but has never failed."""
    if replays and not attempts:
        return "replay"
    return "retry" if attempts or cause else "first"
