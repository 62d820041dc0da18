"""A route's waiting records, and which of them go next."""

from collections.abc import Callable, Sequence

from siding.core.call import Call
from siding.core.delivery.hold import Hold
from siding.core.delivery.key_queue import KEY_OF, KeyOf, KeyQueue
from siding.core.delivery.limits import Rate, RetryBudget
from siding.core.names import Names
from siding.core.progress.partition import Partition
from siding.core.record import Now, Record
from siding.core.settings import DeliverySettings

# With this many rounds of calls ready, the handler stays busy while more records are fetched.
_READY_ROUNDS = 4

# The partitions that have a ready record, in the order in which they take turns.
_Turns = dict[Partition, KeyQueue]


class Backlog:
    def __init__(self, names: Names, settings: DeliverySettings) -> None:
        self._waiting = names.waiting
        self._of_new_records = (names.source, names.waiting)
        self._ordering = settings.ordering
        self._keeps_order = settings.keeps_order
        self._batch = settings.batch
        self._plenty = settings.concurrency * settings.batch * _READY_ROUNDS
        self._rate = Rate(settings.rate, settings.batch) if settings.rate else None
        self._budget = RetryBudget(settings.retry_budget, settings.concurrency)
        self._queues: dict[Partition, KeyQueue] = {}
        self._by_number: dict[int, list[Partition]] = {}  # the source's partition, and its partners
        self._new: _Turns = {}
        self._due: _Turns = {}

    @property
    def has_ready(self) -> bool:
        return bool(self._new or self._due)

    def runs_low(self, topic: str) -> bool:
        """Whether the handler may soon run out of the topic's records."""
        missing = self._plenty
        for queue in (self._new if topic in self._of_new_records else self._due).values():
            missing -= len(queue.ready)
            if missing <= 0:
                return False
        return True

    def open(self, partition: Partition) -> None:
        partners = self._by_number.setdefault(partition.number, [])
        is_waiting = partition.topic == self._waiting
        key_of: KeyOf = _stored_key if is_waiting else KEY_OF[self._ordering]
        # A handler may go on after a record of a batch has failed, and so let that record be overtaken.
        batches_followers = self._ordering == "partition" if self._keeps_order else not is_waiting
        self._queues[partition] = KeyQueue(key_of, batches_followers, [self._queues[p] for p in partners])
        partners.append(partition)

    def close(self, partition: Partition) -> None:
        self._queues.pop(partition).close()
        self._by_number[partition.number].remove(partition)
        self.update_turns(partition)

    def add(self, partition: Partition, records: list[Record]) -> None:
        self._queues[partition].add(records)
        self.update_turns(partition)

    def release(self, partition: Partition, records: list[Record]) -> None:
        if partition.owned:
            self._queues[partition].release(records)
            self.update_turns(partition)

    def put_back(self, partition: Partition, records: Sequence[Record]) -> None:
        if partition.owned:
            self._queues[partition].put_back(records)
            self.update_turns(partition)

    def remove(self, partition: Partition, unwanted: Callable[[Record], bool]) -> list[Record]:
        removed = self._queues[partition].remove(unwanted)
        self.update_turns(partition)
        return removed

    def ready_in(self, partition: Partition) -> Sequence[Record]:
        return self._queues[partition].ready

    def behind(self, partition: Partition, record: Record) -> Sequence[Record]:
        """The partition's records that wait for one in a call."""
        return self._queues[partition].behind(record)

    def take_behind(self, partition: Partition, record: Record) -> list[Record]:
        return self._queues[partition].take_behind(record)

    def update_turns(self, changed: Partition) -> None:
        """Also those of its partners, whose records may have been waiting for one of its keys."""
        for partition in self._by_number[changed.number]:
            turns, queue = (
                self._new if partition.topic in self._of_new_records else self._due,
                self._queues[partition],
            )
            if queue.ready and partition.active and not (partition.paused or partition.throttled):
                turns[partition] = queue
            else:
                turns.pop(partition, None)

    def take(self, slots: int, now: Now, retries_only: bool = False) -> list[Call]:
        if retries_only:
            retries = self._take_retries(slots, self._batch, now) if self._rate is None else []
            self._budget.count(0, len(retries))
            return retries
        if self._rate is None:
            return self._take(slots, self._batch, now)
        # One call at a time: a batch may come out smaller than the rate allows, and leave room for another.
        calls: list[Call] = []
        while (records := self._rate.allowed(now.steady)) and len(calls) < slots and self.has_ready:
            for call in self._take(1, min(self._batch, records), now):
                self._rate.spend(len(call.records))
                calls.append(call)
        return calls

    def take_probe(self, hold: Hold, now: Now) -> list[Call]:
        if self._rate and not self._rate.allowed(now.steady):
            return []
        newest = (queue.newest() for turns in (self._new, self._due) for queue in turns.values())
        if (record := hold.choose_probe(filter(None, newest), now.steady)) is None:
            return []
        if self._rate:
            self._rate.spend(1)
        calls = self._queues[record.partition].take_newest()
        self.update_turns(record.partition)
        return calls

    def wait(self, hold: Hold, now: Now) -> float | None:
        """Seconds until a ready record may go, if only time keeps it."""
        if not self.has_ready:
            return None
        wait = self._rate.wait() if self._rate else 0.0
        if hold.since is not None:
            wait = max(wait, hold.next_probe_at - now.steady)
        return wait or None

    def _take(self, slots: int, batch: int, now: Now) -> list[Call]:
        """Retries go first, as far as their budget lasts; then new records; then retries in what is left."""
        retries = self._take_retries(slots, batch, now)
        new = self._take_in_turn(self._new, slots - len(retries), batch)
        self._budget.count(len(new), len(retries))
        calls = retries + new
        if self._due:
            calls += self._take_in_turn(self._due, slots - len(calls), batch)
        return calls

    def _take_retries(self, slots: int, batch: int, now: Now) -> list[Call]:
        if not self._due:
            return []
        late_ms = now.wall_ms - next(iter(self._due.values())).ready[0].timestamp
        return self._take_in_turn(self._due, min(slots, self._budget.allowed(late_ms)), batch)

    def _take_in_turn(self, turns: _Turns, most_calls: int, batch: int) -> list[Call]:
        calls: list[Call] = []
        while turns and len(calls) < most_calls:
            partition = next(iter(turns))
            queue = turns.pop(partition)
            calls += queue.take(most_calls - len(calls), batch)
            if queue.ready:
                turns[partition] = queue
        return calls


def _stored_key(record: Record) -> bytes | int | None:
    """A record in `waiting` keeps the ordering under which it was set aside."""
    return KEY_OF[record.origin().ordering or "none"](record)
