"""Adds `waiting` to a route: what arrives and what leaves passes each partition's `KeyOrder`."""

import math
from collections.abc import Callable, Sequence
from itertools import groupby
from operator import attrgetter

from siding.core import headers
from siding.core.call import Failure
from siding.core.delivery.endpoint import Endpoint
from siding.core.delivery.route import Route, RouteActions
from siding.core.errors import SidingError
from siding.core.order.cache import ParkedCache
from siding.core.order.entry import Entry
from siding.core.order.key_order import KeyOrder
from siding.core.order.locks import Locks, Parked, UnknownEntry
from siding.core.order.memory import LockMemory
from siding.core.order.waiting_log import WaitingLog
from siding.core.progress.group import Group
from siding.core.progress.partition import Partition
from siding.core.progress.reader import WriteError
from siding.core.record import Now, Record, Topic, TopicPartition
from siding.core.retry.forward import Forward
from siding.core.settings import DeliverySettings, RetrySettings
from siding.core.state import State
from siding.core.stats import RouteStats

_WATCH_SECONDS, _REVIEW_SECONDS, _TRIM_SECONDS = 0.25, 10.0, 30.0
# A call hangs if it takes this long while its partition is full, and has nothing else to deliver.
_HANG_SECONDS = 1.0

TOO_MANY_LOCKS = "too many keys are locked or records wait, so new records of the source wait too"

_partition = attrgetter("partition")


class OrderedActions(RouteActions):
    write_entries: list[Entry] = []  # in this order; answer only a failure, with `entry_refused`
    load: dict[Partition, list[Parked]] = {}  # of `waiting`; answer with `loaded`
    trim: dict[TopicPartition, int] = {}  # delete what lies below these offsets of `waiting`
    fault: SidingError | None = None  # stop the route


class OrderedRoute(Route[OrderedActions]):
    """Without a `waiting` topic it is a plain route."""

    def __init__(
        self,
        retries: RetrySettings,
        settings: DeliverySettings,
        group: Group,
        endpoint: Endpoint,
        stats: RouteStats,
        random: Callable[[], float],
        memory: LockMemory,
    ) -> None:
        super().__init__(retries, settings, group, endpoint, stats, random, OrderedActions)
        self._ordering = settings.ordering if settings.keeps_order else "none"
        self._deadline_ms = retries.deadline * 1000
        self._random = random
        self._memory = memory
        self._waiting_count = 0
        self._orders: dict[int, KeyOrder] = {}  # by the partition's number
        self._order_of: dict[Partition, KeyOrder] = {}  # for those of the source, `due` and `waiting`
        self._early: dict[Partition, list[Record]] = {}  # read before their log was open
        self._in_calls: set[Record] = set()  # their keys stay taken until their copies are confirmed
        self._changed: dict[KeyOrder, None] = {}
        self._watched: dict[KeyOrder, None] = {}  # those for which time alone may bring work
        self._gathering: dict[KeyOrder, None] = {}  # those with entries for the next round
        self._next_round_at = math.inf
        self._watch_at = self._review_at = self._trim_at = 0.0

    # Events from the driver.

    def waiting_described(self, waiting: Topic) -> None:
        if waiting.partitions != self._waiting_count:
            self._waiting_count = waiting.partitions
            self.group.reconsider()
            self._actions.wake.append(self.group)

    def state_changed(self, state: State, own_report: bytes, now: Now) -> None:
        super().state_changed(state, own_report, now)
        for order in self._watched:
            if order.log.is_open and order.log.partition.skips:
                order.review_locks(now.wall_ms)
                self._changed[order] = None

    def records_read(self, partition: Partition, records: list[Record], end: int, now: Now) -> None:
        if partition.topic != self.names.waiting:
            super().records_read(partition, records, end, now)
        elif self.is_fetching(partition):
            try:
                self._entries_read(self._order_of[partition], records, end, now)
            except UnknownEntry as error:
                self._stop_fetching(partition)
                self._order_of[partition].log.is_lost, self._actions.fault = True, error

    def out_of_range(self, partition: Partition) -> None:
        if partition.topic == self.names.waiting and self.is_fetching(partition):
            self._begin_again(partition, "entries of `waiting` were deleted")
        else:
            super().out_of_range(partition)

    def entry_refused(self, entry: Entry, error: WriteError, now: Now) -> None:
        if order := self._orders.get(entry.partition):
            self._stats.forward_errors[error.name] += 1
            if order.log.write_failed(entry, error.too_large, now.steady):
                event = "an entry was refused; its records stay uncommitted and it is tried again"
                self._actions.log("error", event, to=entry.topic, error=f"{error.name}: {error.text}")

    def loaded(self, partition: Partition, records: list[Record], now: Now) -> None:
        if not partition.active:
            return
        self._changed[order := self._order_of[partition]] = None
        if (in_order := order.loaded(records)) is None:
            self._begin_again(partition, "entries of `waiting` were deleted")
        else:
            super()._arrived(partition, in_order, now)

    @property
    def wants_records(self) -> bool:
        """Until a log is open, they would only fill the read-ahead."""
        is_opening = bool(self._early) and not any(order.log.is_open for order in self._orders.values())
        return super().wants_records and not is_opening

    @property
    def has_too_many_locks(self) -> bool:
        return not all(order.may_grow for order in self._watched)

    def locks(self) -> dict[int, Locks]:
        """By partition, of those that are read to their end."""
        return {number: order.log.locks for number, order in self._orders.items() if order.log.is_open}

    # Events and questions from the group.

    def partitions_with(self, assigned: TopicPartition) -> list[TopicPartition]:
        """A partition of `waiting` is of use only with the same one of `due`."""
        partitions = super().partitions_with(assigned)
        numbers = [tp.partition for tp in partitions[1:] if tp.partition < self._waiting_count]
        return [*partitions, *(TopicPartition(self.names.waiting, number) for number in numbers)]

    def located(self, partition: Partition, extent: range, now: Now) -> None:
        number = partition.number
        if partition.topic == self.names.waiting:
            log = WaitingLog(partition, extent, owner=f"{int(self._random() * 2**53):x}")
            self._orders[number] = KeyOrder(
                self.names, self._ordering, self._source_id, log, ParkedCache(self._memory), now.wall_ms
            )
        super().located(partition, extent, now)
        if order := self._orders.get(number):
            self._not_fetching.pop(order.log.partition, None)  # it is fetched when its log says so
            self._order_of |= dict.fromkeys(self._numbered(number), order)
            source = self._source(number)
            order.repeats_work = source is not None and source.inherited.open

    def committed(self, partition: Partition) -> bool:
        if partition.topic == self.names.waiting:
            order = self._order_of[partition]
            if not order.log.is_open or order.log.may_trim:
                self._changed[order] = None
                return True
        return super().committed(partition)

    def revoked(self, partitions: list[Partition], now: Now) -> None:
        super().revoked(partitions, now)
        self._changed |= {self._order_of[p]: None for p in partitions if p in self._order_of}

    def closed(self, partition: Partition) -> None:
        super().closed(partition)
        if self.is_fetching(partition):
            self._stop_fetching(partition)
        self._early.pop(partition, None)
        self._in_calls = {record for record in self._in_calls if record.partition.owned}
        if (order := self._order_of.pop(partition, None)) is None:
            return
        if partition is order.log.partition:
            del self._orders[partition.number]
            self._memory.update(order, 0)
            order.loader.cache.clear()
        # The three share one `KeyOrder`, so none goes on without the others.
        order.log.is_lost = True
        self.group.reopen([other for other in self._numbered(partition.number) if other.active])

    def busy_partitions(self) -> set[Partition]:
        busy = super().busy_partitions()
        orders = {self._order_of[partition] for partition in busy if partition in self._order_of}
        orders |= {
            order for order in self._orders.values() if order.log.is_open and order.log.has_unread_entries
        }
        return busy | {partition for partition, order in self._order_of.items() if order in orders}

    # From a record's arrival to its call.

    def _arrived(self, partition: Partition, records: list[Record], now: Now) -> None:
        order = self._order_of.get(partition)
        is_source = partition.topic == self.names.source
        may_go = self._ordering == "none" or (order is not None and order.log.is_open)
        if not self._waiting_count or (is_source and may_go):
            super()._arrived(partition, records, now)
        elif is_source:
            self._early.setdefault(partition, []).extend(records)
        else:
            headers.recall(records, self.names.source, self.names.group)
            self._came_due(partition, [record for record in records if record.origin().ordering])
            if replays := [record for record in records if not record.origin().ordering]:
                self._check(partition, replays, now)

    def _came_due(self, partition: Partition, copies: list[Record]) -> None:
        order = self._order_of.get(partition)
        if order and order.log.is_open:
            self._changed[order] = None
            for copy in copies:
                order.came_due(copy)
        elif copies:
            self._early.setdefault(partition, []).extend(copies)

    def _enqueue(self, partition: Partition, records: list[Record]) -> None:
        if order := self._order_of.get(partition):
            count = len(records)
            if partition.topic == self.names.source:
                records = order.admit(records)
            elif partition is order.log.partition:
                records = order.admit_loaded(records)
            if len(records) < count:
                self._changed[order] = None
        super()._enqueue(partition, records)

    def _refuse(self, record: Record, failure: Failure, now: Now) -> None:
        if (order := self._order_of.get(record.partition)) and (key := order.key_of(record)) is not None:
            order.refusing(record, key)
        super()._refuse(record, failure, now)

    # From a call's end to the record's finish.

    def _handled(self, partition: Partition, records: list[Record]) -> None:
        order = self._order_of.get(partition)
        if order and (finished := order.succeeded(records)) is not records:
            self._changed[order], records = None, finished
        partition.finish(records)

    def _step_aside(
        self, record: Record, failure: Failure, sent_at: float, now: Now, beside_success: bool
    ) -> bool:
        # Otherwise each of a sick key's records would take the whole ladder, one after the other.
        order, history = self._order_of.get(record.partition), record.history
        is_late = now.wall_ms - record.timestamp >= self._deadline_ms
        if order and history and not history.cause and is_late and order.has_given_up_on(record):
            history.first_failed_at = record.timestamp
        return super()._step_aside(record, failure, sent_at, now, beside_success)

    def _move_aside(self, forward: Forward, now: Now) -> None:
        record = forward.record
        if (order := self._order_of.get(record.partition)) is None or (key := order.key_of(record)) is None:
            super()._move_aside(forward, now)
            return
        order.copying(record, key)
        self._in_calls.add(record)
        if forward.topic != self.names.dlq:
            order.mark(forward)
            self._write_soon(forward, now)
        elif record.partition is order.log.partition or self._backlog.behind(record.partition, record):
            self._write_now([forward])
            self._actions.hurry = True
        else:
            self._write_soon(forward, now)

    def _copied(self, confirmed: list[Forward]) -> None:
        finished = []
        for forward in confirmed:
            partition, history = forward.record.partition, forward.history
            order = self._order_of.get(partition)
            # A stub's record is a bare twin of the one that was read.
            record = partition.offsets.unfinished.get(forward.record.offset)
            if not (order and record and history and order.is_copying(record)):
                finished.append(forward)
                continue
            self._changed[order] = None
            if not history.reason:
                # Behind a copy in `due` stand only replays, which do not wait for a lock.
                is_copy = partition.topic == self.names.due
                order.failed(forward, [] if is_copy else self._backlog.take_behind(partition, record))
            elif order.dead_lettered(record, history.reason):
                finished.append(forward)
            if record in self._in_calls:
                self._in_calls.remove(record)
                self._backlog.release(partition, [record])
        super()._copied(finished)

    def _entries_read(self, order: KeyOrder, records: list[Record], end: int, now: Now) -> None:
        log, was_open = order.log, order.log.is_open
        entries = log.read(records, end, now.steady)
        self._memory.update(order, log.locks.memory)
        self._changed[order] = None
        order.counted(entries)
        self._finish_records([record for entry in entries for record in entry.records])
        if log.is_lost:
            self._begin_again(log.partition, "another instance has written to `waiting`")
        elif log.is_open and not was_open:
            self._opened(order, now)

    def _finish_records(self, records: list[Record]) -> None:
        for partition, group in groupby(records, _partition):
            partition.finish(finished := list(group))
            for record in finished if partition.suspicions else ():
                if partition.suspicions.pop(record.offset, None):
                    self._commit_now()  # the last commit names it, and the next suspect waits for that to end

    def _opened(self, order: KeyOrder, now: Now) -> None:
        order.due_read_since = now.wall_ms
        order.review_locks(now.wall_ms)
        for partition in self._numbered(order.log.partition.number):
            if (records := self._early.pop(partition, None)) and partition.active:
                if partition.topic == self.names.source:
                    super()._arrived(partition, records, now)
                else:
                    self._came_due(partition, records)

    def _begin_again(self, partition: Partition, why: str) -> None:
        self._order_of[partition].log.is_lost = True
        self._actions.log("warning", f"{why}, so the partition is opened again", partition=partition.number)
        self.group.reopen(self._numbered(partition.number))
        self._actions.wake.append(self.group)

    # Each step.

    def _work(self, now: Now) -> None:
        if now.steady >= self._watch_at and self._orders:
            self._watch_at = now.steady + _WATCH_SECONDS
            self._park_behind_hung_calls(now)
            self._look_after_logs(now)
        self._advance_orders(now)
        super()._work(now)
        self._advance_orders(now)
        if self._watched:
            self._actions.wait_at_most(min(self._watch_at, self._next_round_at) - now.steady)

    def _advance_orders(self, now: Now) -> None:
        changed, self._changed = self._changed, {}
        if now.steady >= self._next_round_at:
            changed, self._gathering, self._next_round_at = changed | self._gathering, {}, math.inf
        for order in changed:
            log, partition = order.log, order.log.partition
            if log.is_lost:
                self._watched.pop(order, None)
                continue
            if log.is_open and partition.active:
                self._carry_out_decisions(order, now)
            self._actions.write_entries += log.take_writes(now.steady)
            if (wait := log.wait(now.steady)) is not None:
                self._gathering[order] = None
                self._next_round_at = min(self._next_round_at, now.steady + wait)
            if (fetches := log.needs_fetching(now.steady)) != self.is_fetching(partition):
                (self._start_fetching if fetches else self._stop_fetching)(partition)
            if fetches or log.may_trim or not order.is_idle:
                self._watched[order] = None
            else:
                self._watched.pop(order, None)

    def _carry_out_decisions(self, order: KeyOrder, now: Now) -> None:
        deliver, retry, drop = order.decide(now.wall_ms)
        self._finish_records(drop)
        if deliver:
            super()._enqueue(deliver[0].partition, deliver)
            self._skip(deliver[0].partition, now)
        if retry:
            self._check(retry[0].partition, retry, now)
        if cached := order.take_cached():
            self._admit(order.log.partition, (cached, []), now)
            self._skip(order.log.partition, now)
        if load := order.take_load():
            self._actions.load[order.log.partition] = load

    def _start_fetching(self, partition: Partition) -> None:
        self._fetching.add(partition)
        self._actions.start_fetching.append(partition)

    def _park_behind_hung_calls(self, now: Now) -> None:
        full = {
            partition.number: partition
            for partition in self._not_fetching
            if partition.topic == self.names.source and partition in self._order_of
            if not (partition.paused or self._backlog.ready_in(partition))
        }
        for source in full.values():
            self._order_of[source].make_room()
            self._changed[self._order_of[source]] = None
        for call in self._in_flight if full and self._ordering == "key" else ():
            partition = call.records[0].partition
            if partition.number in full and partition.active and call.sent_at + _HANG_SECONDS <= now.steady:
                self._park_behind(call.records, full[partition.number])

    def _park_behind(self, hung: Sequence[Record], source: Partition) -> None:
        order = self._order_of[source]
        for record in filter(order.may_park_behind, hung):
            if followers := self._backlog.take_behind(source, record):
                order.hangs(record, followers)

    def _look_after_logs(self, now: Now) -> None:
        reviews, trims = now.steady >= self._review_at, now.steady >= self._trim_at
        if reviews:
            self._review_at = now.steady + _REVIEW_SECONDS
        self._changed |= self._watched
        for order in self._watched:
            log, number = order.log, order.log.partition.number
            if log.is_lost or not log.is_open:
                continue
            self._limit_growth(order)
            order.loader.expire_cache(now.steady)
            if self.partitions.get(TopicPartition(self.names.due, number)) not in self._fetching:
                order.due_read_since = now.wall_ms
            if reviews and (overdue := order.review_locks(now.wall_ms)):
                event = "retries have not come back through `due`, so they are delivered from `waiting`"
                self._actions.log("warning", event, partition=number, records=overdue)
            if trims and log.may_trim:
                self._trim_at = now.steady + _TRIM_SECONDS
                self._actions.trim[log.partition.tp] = log.trim()

    def _limit_growth(self, order: KeyOrder) -> None:
        if (source := self._source(order.log.partition.number)) is None:
            return
        if order.may_grow != (may_grow := self._memory.may_grow(order)):
            order.may_grow = may_grow
            order.make_room()
            if not may_grow:
                self._actions.log("warning", TOO_MANY_LOCKS, partition=source.number)
        # A call that hung may have come back to the source's queue. Only it can free its followers.
        source.throttled = not (may_grow or any(map(order.is_in_log, self._backlog.ready_in(source))))
        self._backlog.update_turns(source)

    def _source(self, number: int) -> Partition | None:
        return self.partitions.get(TopicPartition(self.names.source, number))

    def _numbered(self, number: int) -> list[Partition]:
        topics = (self.names.source, self.names.due, self.names.waiting)
        return [p for topic in topics if (p := self.partitions.get(TopicPartition(topic, number)))]
