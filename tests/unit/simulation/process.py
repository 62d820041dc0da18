"""One life of a Siding process: the real core, driven only by the events and timers that drive it in use."""

from dataclasses import dataclass
from functools import partial

from siding.core import headers
from siding.core.delivery.chooser import Chooser
from siding.core.delivery.crash import Floor
from siding.core.delivery.hold import Hold
from siding.core.delivery.route import Dispatcher
from siding.core.progress import checkpoint
from siding.core.progress.partition import Partition
from siding.core.progress.read_ahead import ReadAhead
from siding.core.record import TopicPartition
from siding.core.retry.delay_queue import DelayQueue
from siding.core.retry.policy import Policy
from siding.core.stats import RouteStats
from tests.unit.simulation.world import NAMES

DELAYS = (5, 60, 900)


@dataclass
class Settings:
    ordering: str
    batch: int
    concurrency: int
    rate: float | None
    patience: float
    partitions: int
    read_ahead: int


class Process:
    def __init__(self, settings, clock, kafka, application, random):
        self.alive = True
        self.floor, self.read_ahead = Floor(), ReadAhead(partition_records=settings.read_ahead)
        self.partitions = {}
        chooser = Chooser(
            NAMES.source, settings.ordering, settings.batch, settings.concurrency, settings.rate, 0.2
        )
        policy = Policy(NAMES, DELAYS, 0.2, 1800, random.random)
        hold = Hold(20, settings.patience)
        self.dispatcher = Dispatcher(chooser, settings.concurrency, policy, hold, self.floor, RouteStats())
        self._timetable = DelayQueue(NAMES, DELAYS, 0.2)
        self._settings, self._clock, self._random = settings, clock, random
        self._kafka, self._application = kafka, application
        self._done, self._setbacks = [], []
        self._left = set()  # records whose copy is on its way
        self._timers = {}
        self._judging = self._committing = False
        kafka.on_append = lambda tp: self._within(0.01, self._fetch)
        self.dispatcher.reachable = False
        self._reconnect()
        for topic in (NAMES.source, NAMES.due, *map(NAMES.retry, DELAYS)):
            for number in range(settings.partitions):
                self._open(TopicPartition(topic, number))

    def rebalance(self, tp, lost):
        """Takes the partition away, and gives it back a moment later."""
        if (partition := self.partitions.get(tp)) and partition.active:
            partition.active = False
            self.dispatcher.drop(partition)
            self._timetable.drop({partition})
            self._within(0, self._turn)
            self._release(partition, lost, self._clock.steady + 20)

    def _after(self, seconds, action, *arguments):
        self._clock.after(seconds, lambda: self.alive and action(*arguments))

    def _within(self, seconds, action):
        """Runs the action once, at the earliest of the times asked for."""
        time = self._clock.steady + seconds
        if time < self._timers.get(action, time + 1):
            self._timers[action] = time
            self._after(seconds, self._fire, action, time)

    def _fire(self, action, time):
        if self._timers.get(action) == time:
            del self._timers[action]
            action()

    def _open(self, tp):
        self.partitions[tp] = Partition(tp, tp.topic, self._kafka.committed(tp), self.read_ahead)
        self._within(0, self._commit)

    def _release(self, partition, lost, deadline):
        if not lost and (self._committing or (partition.busy and self._clock.steady < deadline)):
            self._after(0.05, self._release, partition, lost, deadline)
            return
        if not lost:
            self._store(partition, partition.checkpoint(closing=True))
        partition.disown()
        del self.partitions[partition.tp]
        self._after(1, self._open, partition.tp)

    def _fetch(self):
        for tp, partition in self.partitions.items():
            ready = partition.active and partition.committed.open and partition.has_room(False)
            if ready and (records := self._kafka.fetch(partition)):
                taken, _ = partition.take(records, records[-1].offset + 1, False)
                if tp.topic in (NAMES.source, NAMES.due):
                    headers.recall(taken, NAMES.source, NAMES.group)
                    self.dispatcher.add(partition, taken, self._clock.now())
                    self._within(0, self._turn)
                else:
                    self._timetable.add(taken)
                    self._within(0, self._emit)
                self._within(0.01, self._fetch)

    def _emit(self):
        wall_ms = self._clock.now().wall_ms
        self._forward(self._timetable.take_due(wall_ms))
        if (time := self._timetable.next_time()) is not None:
            self._within(max((time - wall_ms) / 1000, 0.002), self._emit)

    def _turn(self):
        dispatcher, now = self.dispatcher, self._clock.now()
        done, results, self._done, self._setbacks = self._done, self._setbacks, [], []
        dispatcher.settle(done, results, now)
        calls = dispatcher.start(now)
        self._forward(dispatcher.take_moves())
        self._send(calls)
        self._within(0 if dispatcher.quarantine and dispatcher.quarantine.needs_commit() else 1, self._commit)
        if dispatcher.drops and not self._judging:
            self._judging = True
            self._after(0.1, self._judge_drops)
        if not dispatcher.reachable:
            self._within(0.25, self._reconnect)
        if wait := dispatcher.wait(now):
            self._within(wait + 0.001, self._turn)
        else:
            assert not dispatcher.start(now), "a call could have gone, and no timer was asked for"

    def _send(self, calls):
        for call in calls:
            for record in call:
                assert record.origin().due_at <= self._clock.now().wall_ms, "a retry came early"
            self._check_order(call)
            self._application.call(call, partial(self._answer, call))
        assert self.floor.in_flight <= self._settings.concurrency

    def _check_order(self, call):
        lane_of = {"key": lambda r: r.key, "partition": lambda r: 0, "none": lambda r: None}
        lane_of = lane_of[self._settings.ordering]
        unfinished = call[0].partition.offsets.unfinished
        for index, record in enumerate(call):
            if (lane := lane_of(record)) is not None and unfinished:
                waiting = (r for r in unfinished.values() if r not in self._left and r not in call[:index])
                assert next(r for r in waiting if lane_of(r) == lane) is record, "a record overtook its lane"

    def _answer(self, call, result):
        if result is None:
            self._done.append(call)
        else:
            self._setbacks.append((call, result))
        self._within(0, self._turn)

    def _judge_drops(self):
        self._send(self.dispatcher.judge_drops(self._application.reachable(), self._clock.now()))
        self._forward(self.dispatcher.take_moves())
        self._judging = False
        self._within(0, self._turn)

    def _reconnect(self):
        if self._application.reachable() and not self._judging:
            self.dispatcher.reachable = True
            self._within(0, self._turn)
        else:
            self._within(0.25, self._reconnect)

    def _forward(self, moves):
        for move in moves:
            move.record.partition.busy += 1
            self._left.add(move.record)
        if moves:
            self._after(0.005, self._write, moves)

    def _write(self, moves):
        for move in moves:
            record = move.record
            tp = TopicPartition(move.topic, move.origin_partition)
            self._kafka.append(tp, record.key, record.value, move.headers)
            self._kafka.settled.add((record.partition.tp, record.offset))
        self._after(0.005, self._confirm, moves)

    def _confirm(self, moves):
        for move in moves:
            self._left.remove(move.record)
            move.record.partition.busy -= 1
            move.record.partition.finish([move.record])
            self._within(0 if move.commit_at_once else 1, self._commit)

    def _commit(self):
        if self._committing:
            self._within(0.01, self._commit)
            return
        due = [p for p in self.partitions.values() if not p.is_committed()]
        if changed := {p: now for p in due if (now := p.checkpoint()) != p.committed}:
            self._committing = True
            self._after(self._random.uniform(0.002, 0.03), self._committed, changed)

    def _committed(self, changed):
        self._committing = False
        for partition, now in changed.items():
            if partition.owned:
                self._store(partition, now)
        self._fetch()
        if self.dispatcher.quarantine:
            self._within(0, self._turn)

    def _store(self, partition, now):
        self._kafka.commit(partition.tp, now.offset, checkpoint.encode(now, partition.topic_id))
        partition.committed = now
