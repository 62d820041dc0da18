"""Chooses a route's next calls from its new records and its due retries."""

from itertools import chain

from siding.core.delivery.backlog import Backlog
from siding.core.delivery.hold import Hold
from siding.core.delivery.limits import Rate, RetryBudget
from siding.core.progress.partition import Partition
from siding.core.record import Call, Now

# With this many rounds of calls ready, the handler stays busy while more records are fetched.
_READY_ROUNDS = 4


class Chooser:
    def __init__(
        self,
        source: str,
        ordering: str,
        batch: int,
        concurrency: int,
        rate: float | None,
        retry_budget: float,
    ) -> None:
        self._source = source
        self._new, self._due = Backlog(ordering), Backlog(ordering)
        self._batch = batch
        self._plenty = concurrency * batch * _READY_ROUNDS
        self._rate = Rate(rate, batch) if rate else None
        self._budget = RetryBudget(retry_budget, concurrency)

    def backlog(self, partition: Partition) -> Backlog:
        return self._new if partition.topic == self._source else self._due

    def starving(self, topic: str) -> bool:
        """Whether the handler may soon run out of the topic's records."""
        return not (self._new if topic == self._source else self._due).has_ready(self._plenty)

    def choose(self, slots: int, now: Now) -> list[Call]:
        if self._rate is None:
            return self._take(slots, self._batch, now)
        # One call at a time: a batch may come out smaller than was allowed, and the rest must not lie idle.
        calls: list[Call] = []
        while (records := self._rate.allowed(now.steady)) and len(calls) < slots and (self._new or self._due):
            calls += self._take(1, min(self._batch, records), now)
            self._rate.spend(len(calls[-1]))
        return calls

    def probe(self, hold: Hold, now: Now) -> list[Call]:
        if self._rate and not self._rate.allowed(now.steady):
            return []
        record = hold.choose_probe(chain(self._new.newest(), self._due.newest()), now.steady)
        if record is None:
            return []
        if self._rate:
            self._rate.spend(1)
        return [self.backlog(record.partition).take_newest(record.partition)]

    def wait(self, hold: Hold, now: Now) -> float | None:
        """Seconds until a ready record may go, if only time keeps it."""
        if not (self._new or self._due):
            return None
        wait = self._rate.wait() if self._rate else 0.0
        if hold.since is not None:
            wait = max(wait, hold.next_probe_at - now.steady)
        return wait or None

    def _take(self, slots: int, batch: int, now: Now) -> list[Call]:
        """Retries go first, as far as their budget lasts; then new records; then retries in what is left."""
        retries: list[Call] = []
        if self._due:
            late_ms = now.wall_ms - self._due.next_up().timestamp
            retries = self._due.take(min(slots, self._budget.allowed(late_ms)), batch)
        new = self._new.take(slots - len(retries), batch)
        self._budget.count(len(new), len(retries))
        calls = retries + new
        if self._due:
            calls += self._due.take(slots - len(calls), batch)
        return calls
