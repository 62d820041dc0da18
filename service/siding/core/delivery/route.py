"""Decides, for one route, which calls start and what their ends lead to.

Records come in through `add`. `start` gives out calls, and each comes back through `settle`. A record then
is finished, returns to its lane, or leaves through `take_moves` as a copy to write.
"""

from itertools import chain, groupby
from operator import attrgetter

from siding.core.delivery.chooser import Chooser
from siding.core.delivery.crash import Floor, Quarantine
from siding.core.delivery.hold import Hold, Verdict
from siding.core.delivery.limits import Concurrency
from siding.core.outcomes import CallResult, Cause, Failure, NoResponse
from siding.core.progress.partition import Partition
from siding.core.record import Call, Now, Record
from siding.core.retry.policy import Forward, Policy
from siding.core.stats import RouteStats

# A failed batch is tried again in parts of a tenth: 100 records are single after two rounds.
_NARROWING = 10
_QUARANTINE_POLL = 0.02
_DROPPED = Failure(Cause.ERROR, "the connection closed before the answer")
_CRASHED = Failure(Cause.CRASH, "the handler died while this record was alone with it")
_SKIPPED = Failure(Cause.SKIPPED, "skipped by an operator")

_partition = attrgetter("partition")


class Dispatcher:
    def __init__(
        self, chooser: Chooser, concurrency: int, policy: Policy, hold: Hold, floor: Floor, stats: RouteStats
    ) -> None:
        self.reachable = True
        self.hold = hold
        self.concurrency = Concurrency(concurrency)
        self.quarantine = Quarantine(floor)
        self.drops: list[tuple[Call, NoResponse]] = []  # they keep their slots until `judge_drops`
        self.starving = chooser.starving
        self._chooser = chooser
        self._policy = policy
        self._floor = floor
        self._stats = stats
        self._in_flight = 0
        self._moves: list[Forward] = []
        self._refused_while_paused: dict[Partition, list[tuple[Record, Failure]]] = {}

    def add(self, partition: Partition, records: list[Record], now: Now) -> None:
        if partition.active:
            self.quarantine.recognise(partition, records)
            self._chooser.backlog(partition).add(partition, records)
            self._skip(partition, now)

    def refuse(self, record: Record, failure: Failure, now: Now) -> None:
        """Dead-letters a record that the handler is not to see."""
        partition = record.partition
        if partition.active and partition.paused and not partition.is_skipped(record):
            self._refused_while_paused.setdefault(partition, []).append((record, failure))
        elif partition.active:
            self._stats.failed(record, failure.cause, now.steady)
            self._moves.append(self._policy.charge(record, failure, now.wall_ms))

    def obey(self, partition: Partition, now: Now) -> None:
        """Acts on a change to the partition's `paused` or `skips`."""
        self._put_back_all(self.quarantine.give_back(partition), now)
        self._chooser.backlog(partition).update_turn(partition)
        for record, failure in self._refused_while_paused.pop(partition, ()):
            self.refuse(record, failure, now)
        self._skip(partition, now)

    def drop(self, partition: Partition) -> None:
        """Forgets the waiting records of a partition that is being given up."""
        self._chooser.backlog(partition).drop(partition)
        self.quarantine.give_back(partition)
        self._refused_while_paused.pop(partition, None)

    def take_moves(self) -> list[Forward]:
        moves, self._moves = self._moves, []
        return moves

    def start(self, now: Now) -> list[Call]:
        """The calls to send now."""
        if not self.reachable:
            return []
        quarantine = self.quarantine
        if quarantine:
            quarantine.claim_floor(now.steady)
        calls = self._choose(now) if self._floor.holder is None else []
        if quarantine.watched:
            calls, crashed = quarantine.screen(calls, now.steady)
            for record in crashed:
                self._charge_crash(record, now)
        if quarantine:
            calls += quarantine.cleared()
        steady = now.steady
        for call in calls:
            first = call[0]
            first.sent_at = steady
            first.partition.busy += 1
        self._in_flight += len(calls)
        self._floor.in_flight += len(calls)
        return calls

    def wait(self, now: Now) -> float | None:
        """Seconds until `start` should be called again though nothing else happens."""
        if not self.reachable:
            return None
        if self.quarantine or self._floor.holder is not None:
            return _QUARANTINE_POLL
        return self._chooser.wait(self.hold, now)

    def settle(self, done: list[Call], results: list[tuple[Call, CallResult]], now: Now) -> None:
        """Takes the calls that ended since the last time."""
        succeeded, answered = list(chain.from_iterable(done)), done.copy()
        for call, result in results:
            if isinstance(result, Failure):
                answered.append(call)
            elif isinstance(result, dict):
                answered.append(call)
                succeeded += [record for index, record in enumerate(call) if index not in result]
        self._end(answered, now, answered=True)
        if succeeded:
            self.hold.succeeded(now.steady)
            self.quarantine.succeeded()
            self.concurrency.succeeded(len(done) or 1)
            self._finish(succeeded, now)
        for call, result in results:
            if isinstance(result, NoResponse):
                self._unanswered(call, result, now)
            else:
                self._answered_badly(call, result, now, beside_success=bool(succeeded))

    def judge_drops(self, reachable: bool, now: Now) -> list[Call]:
        """Judges the calls that were lost together, given whether the handler takes connections now.

        Returns a call to send again at once, if there is one.
        """
        drops, self.drops = self.drops, []
        self.reachable &= reachable
        call, silence = drops[0]
        if call is self.quarantine.lone and self.hold.since is not None:
            # A failed probe. Were it charged once the handler is back, the outage would count as a crash.
            self._end([call], now)
            self._answered_badly(call, _CRASHED, now, beside_success=False)
        elif call is self.quarantine.lone:
            self.quarantine.lone_call_lost(call)
            self._end([call], now)
            self._put_back(call, now)
        elif len(drops) > 1 or not self.reachable or silence is NoResponse.DIED:
            for call, _ in drops:
                self._end([call], now)
                self.quarantine.suspect(call, now.steady)
            for partition in {call[0].partition for call, _ in drops}:
                if partition.paused or partition.skips:
                    self.obey(partition, now)
        elif silence is NoResponse.DROPPED_REUSED and call[0].partition.active:
            call[0].needs_new_connection = True
            return [call]
        else:
            self._end([call], now)
            if silence is NoResponse.DROPPED:
                self._answered_badly(call, _DROPPED, now, beside_success=False)
        return []

    def _choose(self, now: Now) -> list[Call]:
        taken = self._in_flight + len(self.quarantine.announced)
        if self.hold.since is None:
            return self._chooser.choose(self.concurrency.limit - taken, now)
        # Probes that hang must not keep the next one waiting, so the lowered limit does not bind them.
        return self._chooser.probe(self.hold, now) if taken < self.concurrency.most else []

    def _end(self, calls: list[Call], now: Now, answered: bool = False) -> None:
        self._in_flight -= len(calls)
        self._floor.in_flight -= len(calls)
        for call in calls:
            call[0].partition.busy -= 1
        if answered:
            self._stats.answered(calls, now.steady)
        lone = self.quarantine.lone
        if lone is not None and calls and calls[0] is lone:
            self.quarantine.lone_call_ended(lone, answered)

    def _finish(self, records: list[Record], now: Now) -> None:
        self._stats.done(records, now.steady)
        for partition, group in groupby(records, _partition):
            finished = list(group)
            partition.finish(finished)
            self._chooser.backlog(partition).release(partition, finished)

    def _unanswered(self, call: Call, silence: NoResponse, now: Now) -> None:
        if silence in (NoResponse.UNSENT, NoResponse.ABORTED):
            self.reachable &= silence is not NoResponse.UNSENT
            self._end([call], now)
            self._put_back(call, now)
        else:
            self.drops.append((call, silence))

    def _answered_badly(
        self, call: Call, result: Failure | dict[int, Failure], now: Now, beside_success: bool
    ) -> None:
        failures = sorted(result.items()) if isinstance(result, dict) else [(0, result)]
        sent_at = call[0].sent_at
        causes = {failure.cause for _, failure in failures}
        if Cause.THROTTLED in causes:
            self.concurrency.throttled(sent_at, now.steady)
        elif Cause.TIMEOUT in causes:
            self.concurrency.timed_out(sent_at, now.steady)
        if len(call) > 1 and isinstance(result, Failure):
            # Each round of a batch that hangs would keep its neighbours for a whole timeout.
            limit = 1 if result.cause is Cause.TIMEOUT else max(len(call) // _NARROWING, 1)
            for record in call:
                record.batch_limit = limit
            self._put_back(call, now)
            return
        # Judged in order, but returned together, so that records of one key stay in order.
        stay = []
        for index, failure in failures:
            call[index].sent_at = sent_at
            if not self._steps_aside(call[index], failure, now, beside_success):
                stay.append(call[index])
        if stay:
            self._put_back(stay, now)

    def _charge_crash(self, record: Record, now: Now) -> None:
        if self._steps_aside(record, _CRASHED, now, beside_success=False):
            self.quarantine.await_copy(record)
        else:
            record.partition.marks.crashed.discard(record.offset)
            self._put_back([record], now)

    def _steps_aside(self, record: Record, failure: Failure, now: Now, beside_success: bool) -> bool:
        self._stats.failed(record, failure.cause, now.steady)
        was_held = self.hold.since is not None
        verdict = self.hold.judge(record, failure, now.steady, beside_success)
        if not was_held and self.hold.since is not None:
            self._put_back_all(self.quarantine.give_back(), now)
        if verdict is Verdict.STAY or (verdict is Verdict.PARK and not self._policy.has_tiers):
            return False
        partition = record.partition
        if partition.owned and verdict is Verdict.PARK:
            self._moves.append(self._policy.park(record, failure, now.wall_ms))
        elif partition.owned:
            doubt = self.quarantine.dies_of_anything
            self._moves.append(self._policy.charge(record, failure, now.wall_ms, doubt))
        self._chooser.backlog(partition).release(partition, [record])
        return True

    def _put_back(self, records: list[Record], now: Now) -> None:
        if records:
            partition = records[0].partition
            for record in records:
                record.sent_at = now.steady
            self._chooser.backlog(partition).put_back(partition, records)
            self._skip(partition, now)

    def _put_back_all(self, calls: list[Call], now: Now) -> None:
        for call in reversed(calls):
            self._put_back(call, now)

    def _skip(self, partition: Partition, now: Now) -> None:
        if partition.skips:
            for record in self._chooser.backlog(partition).remove(partition, partition.is_skipped):
                self.refuse(record, _SKIPPED, now)
