"""Puts the simulation together, and plays its episodes."""

from collections import defaultdict
from dataclasses import dataclass, field
from random import Random

from siding.core import headers
from siding.core.record import History, TopicPartition
from siding.core.state import Skip, encode
from tests.unit.simulation.application import Application
from tests.unit.simulation.checks import Checks
from tests.unit.simulation.clock import Clock
from tests.unit.simulation.coordinator import Coordinator
from tests.unit.simulation.instance import Instance
from tests.unit.simulation.kafka import Kafka
from tests.unit.simulation.layout import random_layout

_KEYS = 30
_LOOK_SECONDS = 5
_LONGEST_EPISODE = 8000


@dataclass
class Episode:
    """A scenario sets the flags, and the checks go by them."""

    lasts_until: float = 0.0  # the trouble does
    may_repeat: bool = False  # something happens that excuses a repeat
    dies_with_handler: bool = False  # as in a pod that runs out of memory
    only_writes_fail: bool = False  # no partition changes its owner
    commits_move: bool = False  # so a retry may never come back
    skipped: set = field(default_factory=set)  # values
    only_killers: bool = False  # nothing else makes trouble
    values: dict[str, list[bytes]] = field(default_factory=lambda: defaultdict(list))  # by source


class Pod:
    """An instance and its applications. The instance is started again whenever it ends."""

    def __init__(self, world):
        self._world = world
        names = sorted({plan.endpoint for plan in world.layout.routes})
        self.applications = {name: Application(world, self._application_died) for name in names}
        self.stays_down = False
        self._start()

    def kill(self):
        if self.instance.process.alive:
            self.instance.kill()
            self._start_later()

    def restart(self):
        if self.instance.is_whole:
            self.instance.stop(then=self._start_later)

    def _application_died(self):
        if self._world.episode.dies_with_handler:
            self.kill()

    def _start_later(self):
        self._world.clock.after(self._world.random.uniform(0.5, 10), self._start)

    def _start(self):
        if self.stays_down:
            self._start_later()
        else:
            self.instance = Instance(self._world, self.applications)


class World:
    def __init__(self, seed, layout=None):
        self.random = Random(seed)
        self.layout = layout or random_layout(self.random)
        self.clock = Clock()
        self.episode = Episode()
        self.checks = Checks(self)
        self.kafka = Kafka(self)
        self.coordinators = defaultdict(lambda: Coordinator(self))
        self.sources = sorted({plan.names.source for plan in self.layout.routes})
        self.pods = [Pod(self) for _ in range(self.layout.instances)]
        self._produced = 0
        self.clock.run(_LOOK_SECONDS)

    def play(self, scenario):
        self.episode = Episode()
        scenario(self)
        for look in range(1, _LONGEST_EPISODE // _LOOK_SECONDS):
            self.clock.run(_LOOK_SECONDS)
            for pod in self.pods:
                pod.instance.process.assert_nothing_is_forgotten()
            if self.clock.steady <= self.episode.lasts_until:
                continue
            if not self._uncommitted() and all(pod.instance.is_whole for pod in self.pods):
                self.checks.at_rest()
                return
            if look % 4 == 0:
                self._end_holds()
            if look % 200 == 0:
                self._skip_runs_of_poison()
        raise AssertionError(f"it never comes to rest: {self._uncommitted()}")

    def later(self, seconds, action, *arguments):
        """The episode lasts at least until then."""
        self.episode.lasts_until = max(self.episode.lasts_until, self.clock.steady + seconds)
        self.clock.after(seconds, action, *arguments)

    def produce(self, topic, fate, partition=None, key=None):
        """`key` is a number, and 0 stands for none. Returns the record's place and its value."""
        number = self.random.randrange(_KEYS) if key is None else key
        tp = TopicPartition(topic, number % self.layout.partitions if partition is None else partition)
        self._produced += 1
        self.episode.values[topic].append(value := f"{fate} {self._produced}".encode())
        self.checks.produced(tp, key := b"%d/%d" % (tp.partition, number) if number else None, value)
        self.kafka.append(tp, key, value)
        return tp, len(self.kafka.logs[tp]) - 1, value

    def replay(self, topic, fate, key):
        """Writes a record to each route's `due`, as if it had been in the DLQ."""
        self._produced += 1
        self.episode.values[topic].append(value := f"{fate} {self._produced}".encode())
        number = key % self.layout.partitions
        history = History(topic, number, 10**6 + self._produced, 0, replays=1)
        for plan in self.layout.routes:
            if plan.names.source == topic:
                tp = TopicPartition(plan.names.due, number % plan.due_partitions)
                self.kafka.append(
                    tp, b"%d/%d" % (number, key), value, headers.write(history, plan.names.group)
                )

    def skip(self, plan, tp, offsets):
        entry = Skip(self.kafka.topic(tp.topic).id, tp.partition, offsets[0], offsets[-1], by="ops", at=1)
        self.episode.skipped.update(self.kafka.logs[tp][offset][2] for offset in offsets)
        self.kafka.set_state(plan.names, b"skip/%d/%d" % (tp.partition, offsets[0]), encode(entry))

    def is_owner(self, plan, route, number):
        """Whether Kafka has the route's instance as the owner of that source partition."""
        tp = TopicPartition(plan.names.source, number)
        member = self.coordinators[plan.names.group].owner_of(tp)
        return member is not None and member.group is route.group

    def _uncommitted(self):
        reading = [
            (group, tp)
            for plan in self.layout.routes
            for group, topics in [
                (plan.names.group, [plan.names.source, plan.names.due]),
                (plan.scheduler_group, plan.tiers),
            ]
            for topic in topics
            for tp in self.kafka.topic(topic).tps()
        ]
        behind = [
            (g, tp) for g, tp in reading if self.kafka.committed(g, tp).offset < len(self.kafka.logs[tp])
        ]
        # A late write that does not count may lie beyond the commit of `waiting`.
        for plan in self.layout.routes:
            for tp in self.kafka.topic(plan.names.waiting).tps() if plan.delivery.keeps_order else ():
                committed = self.kafka.committed(plan.names.group, tp)
                if committed.first_to_read in (None, committed.offset):
                    behind.append((plan.names.group, tp))
        return behind

    def _end_holds(self):
        """Only a healthy record can. Without a hold none is sent, so that a stall stays in sight."""
        for pod in self.pods:
            for plan, driver in pod.instance.drivers.items():
                owned = [tp for tp in driver.route.partitions if tp.topic == plan.names.source]
                if driver.route.commits_hold and owned:
                    self.produce(plan.names.source, "healthy", self.random.choice(owned).partition)

    def _skip_runs_of_poison(self):
        """Where the partition is the key, no healthy record can pass them to end a hold. An operator must."""
        for pod in self.pods:
            for plan, driver in pod.instance.drivers.items():
                if (
                    driver.route.state == "held"
                    and plan.delivery.keeps_order
                    and plan.delivery.ordering == "partition"
                ):
                    for number in driver.route.locks():
                        tp = TopicPartition(plan.names.source, number)
                        if self.kafka.logs[tp]:
                            self.skip(plan, tp, range(len(self.kafka.logs[tp])))
