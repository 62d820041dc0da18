"""A route with a handler: everything that is decided between reading a record and finishing it.

A record comes in through `records_read` and `_arrived`, passes the intake, and waits in the backlog.
`_start_calls` sends it, and its result comes back through `calls_ended`. It is then finished, or returns to
the backlog, or is copied to a tier or the DLQ and finished in `writes_ended`.
The group commits what is finished. siding.core.order.route adds what keeps a key in order across retries.
"""

from collections.abc import Callable, Mapping, Sequence
from itertools import chain, groupby
from operator import attrgetter
from typing import TypeVar

from siding.core import headers
from siding.core.call import Call, CallResult, Cause, Failure, NoResponse
from siding.core.delivery.backlog import Backlog
from siding.core.delivery.crash import Loss
from siding.core.delivery.endpoint import Endpoint
from siding.core.delivery.hold import Hold, Verdict
from siding.core.delivery.intake import Checked, Intake
from siding.core.delivery.limits import Concurrency
from siding.core.progress.checkpoint import Checkpoint
from siding.core.progress.group import Group
from siding.core.progress.partition import Partition
from siding.core.progress.reader import Reader, ReaderActions
from siding.core.record import Now, Record, Topic, TopicPartition
from siding.core.retry.forward import Forward
from siding.core.retry.policy import Policy
from siding.core.settings import DeliverySettings, RetrySettings
from siding.core.state import State
from siding.core.stats import RouteStats

# A failed batch is tried again in parts of a tenth: 100 records are single after two rounds.
_NARROWING = 10
# How often to look again while another route's lone call, or room for a stub's origin, is waited for.
_POLL_SECONDS = 0.02
_DROPPED = Failure(Cause.ERROR, "the connection closed before the answer")
_CRASHED = Failure(Cause.CRASH, "the handler died while this record was alone with it")
_SKIPPED = Failure(Cause.SKIPPED, "skipped by an operator")

_partition, _records = attrgetter("partition"), attrgetter("records")


class RouteActions(ReaderActions):
    abort: list[Call] = []  # they still end through `calls_ended`
    send: list[Call] = []  # answer with `calls_ended`
    # Comes before the next two, which take one list of a partition at a time.
    cancel_checks: list[Partition] = []
    fetch_origin: list[Record] = []  # of these stubs; answer with `origin_fetched`
    validate: list[list[Record]] = []  # against the schema; answer with `validated`


A = TypeVar("A", bound=RouteActions)


class Route(Reader[A]):
    def __init__(
        self,
        retries: RetrySettings,
        settings: DeliverySettings,
        group: Group,
        endpoint: Endpoint,
        stats: RouteStats,
        random: Callable[[], float],
        actions: type[A],
    ) -> None:
        super().__init__(group, actions, retries.gather_seconds)
        self.names = retries.names
        self.endpoint = endpoint
        self.hold = Hold(settings.hold_after, settings.hold_patience, settings.count_rejections)
        self.stats[self.names] = self._stats = stats
        self._release_after = settings.release_after
        self._stops_at_a_failure = settings.keeps_order and settings.ordering == "partition"
        self._crashes = endpoint.crashes
        self._policy = Policy(retries, random)
        self._intake = Intake(settings)
        self._backlog = Backlog(self.names, settings)
        self._concurrency = Concurrency(settings.concurrency)
        self._in_flight: set[Call] = set()
        self._lost: list[Call] = []  # still in flight, until the endpoint has judged them
        self._needs_screening = False
        self._refused_while_paused: dict[Partition, list[tuple[Record, Failure]]] = {}
        self._state = State()
        self._held_elsewhere_until = 0
        self._source_id, self._source_count, self._due_count = "", 0, 0
        self._first_offsets: Mapping[int, int] = {}
        self._running = False
        self._retries_only = False

    # Events from the driver.

    def start(self, first_offsets: Mapping[int, int]) -> None:
        """`first_offsets` says where source partitions without a commit start. The default is 0."""
        self._first_offsets, self._running = first_offsets, True
        self.endpoint.routes.append(self)
        self._actions.wake.append(self.endpoint)

    def stop(self, drain_timeout: float) -> None:
        """Call `close` once it has no partitions left. It is not started again."""
        self._running = False
        self._leave_group(drain_timeout)

    def close(self) -> None:
        """Gives up the calls that have outlasted the stop. It takes no event after this."""
        self.endpoint.routes.remove(self)
        for call in list(self._in_flight):
            self.endpoint.forget(call)
            self._end([call])

    def step_out_of_turn(self, now: Now) -> A:
        """A step that starts only retries, which should not wait while other routes take their turns."""
        self._retries_only = True
        actions = self.step(now)
        self._retries_only = False
        return actions

    def topics_described(self, source: Topic, due: Topic) -> None:
        self._source_id = source.id
        if (self._source_count, self._due_count) != (source.partitions, due.partitions):
            self._source_count, self._due_count = source.partitions, due.partitions
            self.group.reconsider()
            self._actions.wake.append(self.group)

    def state_changed(self, state: State, own_report: bytes, now: Now) -> None:
        self._state = state
        others = (report for key, report in state.reports(now.wall_ms).items() if key != own_report)
        self._held_elsewhere_until = max((r.until for r in others if r.state == "held"), default=0)
        for partition in self.partitions.values():
            self._obey_operators(partition, now)

    def origin_fetched(self, stub: Record, origin: Record | None, now: Now) -> None:
        self._admit(stub.partition, self._intake.origin_fetched(stub, origin), now)

    def validated(self, partition: Partition, faults: Mapping[Record, str], now: Now) -> None:
        self._admit(partition, self._intake.validated(partition, faults), now)

    def calls_ended(self, done: list[Call], others: list[tuple[Call, CallResult]], now: Now) -> None:
        succeeded, answered = list(chain.from_iterable(map(_records, done))), done.copy()
        for call, result in others:
            if not isinstance(result, NoResponse):
                answered.append(call)
            if isinstance(result, dict):
                handled = call.records[: min(result)] if self._stops_at_a_failure else call.records
                succeeded += [record for index, record in enumerate(handled) if index not in result]
        self._end(answered, answered=True)
        self._stats.answered(answered, now.steady)
        if succeeded:
            self.hold.succeeded(now.steady)
            self._crashes.succeeded(self, self.partitions.values())
            self._concurrency.succeeded(len(done) or 1)
            self._finish(succeeded, now)
        for call, result in others:
            if isinstance(result, NoResponse):
                self._unanswered(call, result, now)
            else:
                failed_at = Now(now.steady, call.failed_at or now.wall_ms)
                self._failed(call, result, failed_at, beside_success=bool(succeeded))

    # What the driver may ask.

    @property
    def state(self) -> str:
        if None in self._state.pauses():
            return "paused"
        if not self.endpoint.reachable:
            return "unreachable"
        return "running" if self.hold.since is None else "held"

    @property
    def wants_records(self) -> bool:
        """Whether more of the source should be read at once. A hold looks as far as it can for a probe."""
        return self._backlog.runs_low(self.names.source) or self.hold.since is not None

    # Events and questions from the group.

    def partitions_with(self, assigned: TopicPartition) -> list[TopicPartition]:
        """A source partition comes with the same partition of `due`, and its share of any extra ones."""
        if self.names.due == self.names.source:
            return [assigned]
        numbers = range(assigned.partition, self._due_count, max(self._source_count, assigned.partition + 1))
        return [assigned, *(TopicPartition(self.names.due, number) for number in numbers)]

    def first_offset(self, tp: TopicPartition) -> int:
        return self._first_offsets.get(tp.partition, 0) if tp.topic == self.names.source else 0

    def assigned(self, partition: Partition, inherited: Checkpoint, now: Now) -> None:
        super().assigned(partition, inherited, now)
        partition.holds_copies = partition.topic != self.names.source
        self._backlog.open(partition)
        self._crashes.inherit(partition, inherited)
        if inherited.held:
            self.hold.inherit(now.steady)
        self._obey_operators(partition, now)

    def committed(self, partition: Partition) -> bool:
        return super().committed(partition) or bool(partition.suspicions)

    def revoked(self, partitions: list[Partition], now: Now) -> None:
        super().revoked(partitions, now)
        self._take_back_calls(set(partitions).__contains__, now)
        for partition in partitions:
            self._cancel_checks(partition)
            self._backlog.update_turns(partition)
            self._refused_while_paused.pop(partition, None)

    def closed(self, partition: Partition) -> None:
        super().closed(partition)
        self._backlog.close(partition)
        self._crashes.forget(partition)

    def busy_partitions(self) -> set[Partition]:
        return super().busy_partitions() | {call.records[0].partition for call in self._in_flight}

    @property
    def commits_hold(self) -> bool:
        # A borrowed hold is not passed on, or two instances would keep each other in it.
        # Nor is that of an instance without partitions, where no success could ever end it.
        return self.hold.since is not None and not self.hold.borrowed and bool(self.partitions)

    # From a record's arrival to its call.

    def _is_needed(self, partition: Partition, needed_from: int, now: Now) -> bool:
        return not partition.paused and self._backlog.runs_low(partition.topic)

    def _arrived(self, partition: Partition, records: list[Record], now: Now) -> None:
        headers.recall(records, self.names.source, self.names.group)
        self._check(partition, records, now)

    def _check(self, partition: Partition, records: list[Record], now: Now) -> None:
        if partition.skips:
            for record in filter(partition.is_skipped, records):
                self._refuse(record, _SKIPPED, now)
            records = [record for record in records if not partition.is_skipped(record)]
        self._admit(partition, self._intake.put(partition, records), now)

    def _admit(self, partition: Partition, checked: Checked, now: Now) -> None:
        records, refused = checked
        for record, failure in refused:
            self._refuse(record, failure, now)
        if records:
            self._needs_screening |= self._crashes.recognise(partition, records)
            self._enqueue(partition, records)

    def _enqueue(self, partition: Partition, records: list[Record]) -> None:
        self._backlog.add(partition, records)

    def _refuse(self, record: Record, failure: Failure, now: Now) -> None:
        """Dead-letters a record that the handler is not to see."""
        partition = record.partition
        if partition.paused and not partition.is_skipped(record):
            self._refused_while_paused.setdefault(partition, []).append((record, failure))
        else:
            self._stats.failed(record, failure.cause, now.steady)
            self._write_soon(self._policy.charge(record, failure, now.wall_ms), now)

    def _work(self, now: Now) -> None:
        actions = self._actions
        self.hold.hear(now.wall_ms < self._held_elsewhere_until, now.steady)
        if self.hold.borrowed:
            actions.wait_at_most((self._held_elsewhere_until - now.wall_ms) / 1000)
        if self._lost:
            self._take_verdicts(now)
        if self._intake:
            for partition, checked in self._intake.advance(actions.fetch_origin, actions.validate):
                self._admit(partition, checked, now)
            actions.wait_at_most(_POLL_SECONDS if self._intake.waits_for_room else None)
        if self._running:
            self._follow_endpoint(now)
        if self.endpoint.reachable and self.group.can_commit(now):
            self._start_calls(now)
        self.hold.announce(actions, now.steady)

    def _follow_endpoint(self, now: Now) -> None:
        """A route is in its group only while its handler can be reached, or was a moment ago."""
        since, subscribed = self.endpoint.unreachable_since, self.group.is_subscribed(self.names.source)
        if since is None and not subscribed:
            self.group.subscribe(self.names.source, self)
            self._actions.wake.append(self.group)
        elif since is not None and subscribed and now.steady < since + self._release_after:
            self._actions.wait_at_most(since + self._release_after - now.steady)
        elif since is not None and subscribed:
            self._actions.log("warning", "leaving the group, so that other instances can take over")
            self._leave_group(float("inf"))

    def _leave_group(self, drain_timeout: float) -> None:
        self.group.unsubscribe(self.names.source, drain_timeout)
        self._actions.wake.append(self.group)

    def _start_calls(self, now: Now) -> None:
        crashes, steady = self._crashes, now.steady
        calls = [] if crashes.is_isolating(steady) else self._choose(now)
        if self._needs_screening:
            calls = self._screen(calls, now)
        self._send(calls, now)
        if self._needs_screening and crashes.has_calls_of(self):
            calls, needs_commit = crashes.cleared(self, not self.endpoint.in_flight, steady)
            self._send(calls, now)
            if needs_commit:
                self._commit_now()
            self._actions.wait_at_most(_POLL_SECONDS)
        elif self._backlog.has_ready and crashes.is_isolating(steady):
            self._actions.wait_at_most(_POLL_SECONDS)
        self._actions.wait_at_most(self._backlog.wait(self.hold, now))

    def _choose(self, now: Now) -> list[Call]:
        taken = len(self._in_flight) + self._crashes.held_back(self)
        if self.hold.since is None:
            return self._backlog.take(self._concurrency.limit - taken, now, self._retries_only)
        # Probes that hang must not keep the next one waiting, so a lowered limit does not bind them.
        return self._backlog.take_probe(self.hold, now) if taken < self._concurrency.most else []

    def _screen(self, calls: list[Call], now: Now) -> list[Call]:
        calls, crashed = self._crashes.screen(self, calls, now.steady)
        for record in crashed:
            charged = self._step_aside(record, _CRASHED, now.steady, now, beside_success=False)
            self._crashes.crash_handled(record, charged)
            if not charged:
                self._put_back([record], now)
        if crashed or self._crashes.has_calls_of(self):
            self._actions.wait_at_most(_POLL_SECONDS)  # they have left slots free
        self._needs_screening = self._crashes.needs_screening(self.partitions.values())
        return calls

    def _send(self, calls: list[Call], now: Now) -> None:
        steady = now.steady
        for call in calls:
            call.sent_at = steady
        self._in_flight.update(calls)
        self.endpoint.started(len(calls))
        self._actions.send += calls
        if calls and calls[0] is self._crashes.lone:
            origin, size = calls[0].records[0].origin(), len(calls[0].records)
            where = {"partition": origin.partition, "offset": origin.offset} | (
                {"batch": size} if size > 1 else {}
            )
            self._actions.log("warning", "a suspect in a crash of the handler is delivered alone", **where)

    # From a call's end to the record's finish.

    def _end(self, calls: list[Call], answered: bool = False) -> None:
        self._in_flight.difference_update(calls)
        self.endpoint.ended(len(calls))
        if calls and calls[0] is self._crashes.lone:
            self._crashes.lone_call_ended(calls[0], answered)
            # The last commit names this record, so it would be blamed if Siding died now.
            self._commit_now()

    def _finish(self, records: list[Record], now: Now) -> None:
        self._stats.done(records, now.steady)
        for partition, group in groupby(records, _partition):
            finished = list(group)
            self._handled(partition, finished)
            self._backlog.release(partition, finished)

    def _handled(self, partition: Partition, records: list[Record]) -> None:
        partition.finish(records)

    def _unanswered(self, call: Call, how: NoResponse, now: Now) -> None:
        if how in (NoResponse.UNSENT, NoResponse.ABORTED):
            self._end([call])
            self._put_back(call.records, now)
        else:
            self._lost.append(call)
            self.endpoint.call_lost(call, how, now)
        if how is NoResponse.UNSENT:
            self.endpoint.could_not_send(now)
        self._actions.wake.append(self.endpoint)

    def _take_verdicts(self, now: Now) -> None:
        verdicts = {call: loss for call in self._lost if (loss := self.endpoint.take_verdict(call))}
        self._lost = [call for call in self._lost if call not in verdicts]
        for call, loss in verdicts.items():
            partition = call.records[0].partition
            # In a hold, a lost lone call is one more failed probe. The outage must not count as a crash.
            is_probe = loss is Loss.CRASH and self.hold.since is not None
            if loss is Loss.CRASH and not is_probe:
                self._crashes.lone_call_lost(self, call)
            self._end([call])
            if is_probe or loss is Loss.ERROR:
                self._failed(call, _CRASHED if is_probe else _DROPPED, now, beside_success=False)
            elif loss is Loss.STALE_CONNECTION and partition.active and self.group.can_commit(now):
                self._send([Call(call.records, needs_new_connection=True)], now)
            elif loss is Loss.SUSPECT:
                self._crashes.suspect(self, call, now.steady)
                self._needs_screening = True
            else:
                self._put_back(call.records, now)
        if verdicts:
            self._take_back_calls(lambda partition: partition.paused or bool(partition.skips), now)

    def _failed(
        self, call: Call, result: Failure | dict[int, Failure], now: Now, beside_success: bool
    ) -> None:
        records = call.records
        failures = sorted(result.items()) if isinstance(result, dict) else [(0, result)]
        causes = {failure.cause for _, failure in failures}
        if Cause.THROTTLED in causes:
            self._concurrency.throttled(call.sent_at, now.steady)
        elif Cause.TIMEOUT in causes:
            self._concurrency.timed_out(call.sent_at, now.steady)
        if len(records) > 1 and isinstance(result, Failure):
            # A batch that hangs goes singly at once: each round of narrowing would take a whole timeout.
            limit = 1 if result.cause is Cause.TIMEOUT else max(len(records) // _NARROWING, 1)
            for record in records:
                record.batch_limit = limit
            self._put_back(records, now)
            return
        not_handled: Sequence[Record] = ()
        if self._stops_at_a_failure:
            failures, not_handled = failures[:1], records[failures[0][0] + 1 :]
        # Those that stay are put back together, so that records of one key keep their order.
        stay = [
            records[index]
            for index, failure in failures
            if not self._step_aside(records[index], failure, call.sent_at, now, beside_success)
        ]
        self._put_back([*stay, *not_handled], now)

    def _step_aside(
        self, record: Record, failure: Failure, sent_at: float, now: Now, beside_success: bool
    ) -> bool:
        """Copies a failed record to a tier or the DLQ, unless a hold keeps it in place. Returns which."""
        self._stats.failed(record, failure.cause, now.steady)
        was_held = self.hold.since is not None
        verdict = self.hold.judge(record, failure, sent_at, now.steady, beside_success)
        if not was_held and self.hold.since is not None:
            self._take_back_calls(lambda _: True, now)
        if verdict is Verdict.STAY or (verdict is Verdict.PARK and not self._policy.has_tiers):
            return False
        if verdict is Verdict.PARK:
            forward = self._policy.park(record, failure, now.wall_ms)
        else:
            crash_as_error = self._crashes.died_of_anything(self, record)
            forward = self._policy.charge(record, failure, now.wall_ms, crash_as_error)
        self._move_aside(forward, now)
        return True

    def _move_aside(self, forward: Forward, now: Now) -> None:
        self._write_soon(forward, now)
        self._backlog.release(forward.record.partition, [forward.record])

    def _put_back(self, records: Sequence[Record], now: Now) -> None:
        if records:
            for record in records:
                record.tried_at = now.steady
            self._backlog.put_back(records[0].partition, records)
            self._skip(records[0].partition, now)

    def _take_back_calls(self, of_partition: Callable[[Partition], bool], now: Now) -> None:
        """Returns to the backlog the calls that crash isolation has kept."""
        for call in reversed(self._crashes.give_back(self, of_partition)):
            self._put_back(call.records, now)

    # Pauses and skips.

    def _obey_operators(self, partition: Partition, now: Now) -> None:
        pauses = self._state.pauses()
        has_new_records = partition.topic in (self.names.source, self.names.waiting)
        paused = None in pauses or (has_new_records and partition.number in pauses)
        skips = self._state.skips(self._source_id, partition.number)
        if not partition.holds_copies:
            skips = [skip for skip in skips if skip.stop > partition.committed.offset]
        if (paused, skips) == (partition.paused, partition.skips) or not partition.active:
            return
        partition.paused, partition.skips = paused, skips
        self._take_back_calls(lambda other: other is partition, now)
        self._backlog.update_turns(partition)
        self._skip(partition, now)
        for record, failure in self._refused_while_paused.pop(partition, ()):
            self._refuse(record, failure, now)
        # A check may be waiting, for a registry that is down, with a record that is now skipped.
        if any(map(partition.is_skipped, unchecked := self._intake.waiting(partition))):
            self._cancel_checks(partition)
            self._check(partition, unchecked, now)
        self._actions.abort += [
            call
            for call in self._in_flight
            if any(r.partition is partition and partition.is_skipped(r) for r in call.records)
        ]

    def _skip(self, partition: Partition, now: Now) -> None:
        if partition.skips and partition.active:
            for record in self._backlog.remove(partition, partition.is_skipped):
                self._refuse(record, _SKIPPED, now)

    def _cancel_checks(self, partition: Partition) -> None:
        self._intake.drop(partition)
        self._actions.cancel_checks.append(partition)
