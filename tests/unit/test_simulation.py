"""Hours of seeded trouble for the whole core. SIDING_TEST_SEEDS=500 runs more seeds."""

import os
from collections import Counter
from random import Random

import pytest

from siding.core.headers import unpack
from siding.core.record import TopicPartition
from tests.unit.simulation.process import Process, Settings
from tests.unit.simulation.world import NAMES, Application, Clock, Kafka

EPISODES, EPISODE_SECONDS = 3, 2 * 3600
CAUSE_OF_DEATH = {b"poison": b"error", b"rejected": b"rejected", b"busy": b"unavailable", b"hang": b"timeout"}


class Run:
    """Each episode is a burst of records with mixed fates, and one kind of trouble."""

    def __init__(self, seed):
        self.random = random = Random(seed)
        self.settings = Settings(
            ordering=random.choice(["key", "key", "partition", "none"]),
            batch=random.choice([1, 1, 5, 30]),
            concurrency=random.choice([4, 16, 64]),
            rate=random.choice([None, None, 50]),
            patience=random.choice([45, 3600]),
            partitions=random.choice([1, 3]),
            read_ahead=random.choice([40, 10_000]),
        )
        self.clock = Clock()
        self.kafka = Kafka(self.clock)
        self.application = Application(self.clock, self.kafka, random)
        self.values = []
        self.undisturbed = set()  # records of episodes in which only killers made trouble
        self.start()
        for episode in range(EPISODES):
            self.clock.after(10 + episode * EPISODE_SECONDS, self.episode)
        self.clock.run(at_most=(EPISODES + 1) * EPISODE_SECONDS)

    def start(self):
        self.process = Process(self.settings, self.clock, self.kafka, self.application, self.random)

    def kill(self, *_):
        if self.process.alive:
            self.process.alive = False
            self.application.drop_calls()
            self.clock.after(self.random.uniform(1, 10), self.start)

    def produce(self, fate):
        key = self.random.randrange(30)
        self.values.append(b"%b %d" % (fate, len(self.values)))
        tp = TopicPartition(NAMES.source, key % self.settings.partitions)
        self.kafka.append(tp, b"%d" % key if key else None, self.values[-1])

    def episode(self):
        random, first = self.random, len(self.values)
        trouble = random.choice([self.outage, self.outage, self.poison_run, self.churn, None])
        self.application.on_death = random.choice([self.kill, lambda _: None])
        fates = [b"healthy"] * 100 + random.choices(
            [b"flaky", b"slow", *CAUSE_OF_DEATH], k=random.randrange(15)
        )
        if trouble != self.outage:
            fates += [b"killer"] * random.randrange(3)
        for fate in random.sample(fates, len(fates)):
            self.produce(fate)
        if trouble:
            trouble()
        else:
            self.undisturbed.update(self.values[first:])
        for seconds in range(30, EPISODE_SECONDS, 30):
            self.clock.after(seconds, self.end_a_hold)

    def outage(self):
        def begin():
            self.application.outage = kind
            if kind == "down":
                self.application.drop_calls()
            for _ in range(60):
                self.produce(b"healthy")

        kind = self.random.choice(["error", "unavailable", "hang", "down", "reset"])
        longest = 90 if self.settings.patience < 3600 else 2400
        self.clock.after(self.random.uniform(0, 0.5), begin)
        self.clock.after(self.random.uniform(1, longest), setattr, self.application, "outage", None)

    def poison_run(self):
        for fate in [b"poison"] * 60 + [b"healthy"] * 10:
            self.produce(fate)

    def churn(self):
        def rebalance(lost):
            if self.process.alive and self.process.partitions:
                self.process.rebalance(self.random.choice(list(self.process.partitions)[:6]), lost)

        for _ in range(6):
            self.clock.after(self.random.expovariate(0.3), rebalance, self.random.random() < 0.3)
        self.clock.after(self.random.expovariate(0.3), self.kill)

    def end_a_hold(self):
        """Only a healthy record can. Without a hold nothing is sent, so that a stall stays in sight."""
        if self.process.dispatcher.hold.since is not None and not self.application.outage:
            self.produce(b"healthy")


def dead_letters(kafka):
    logs = [log for tp, log in kafka.logs.items() if tp.topic == NAMES.dlq]
    return [(value, dict(unpack(packed))) for log in logs for _, _, value, packed in log]


@pytest.mark.parametrize("seed", range(int(os.environ.get("SIDING_TEST_SEEDS", 50))))
def test_every_record_meets_its_own_fate(seed):
    run = Run(seed)
    dead = dead_letters(run.kafka)
    doomed = {value for value in run.values if value.split()[0] in (*CAUSE_OF_DEATH, b"killer")}
    assert {value for value, _ in dead} == doomed
    assert run.application.done == set(run.values) - doomed

    for value, carried in dead:
        if value.startswith(b"killer"):
            assert carried["siding-cause"] == b"crash"
    # A second killer may strike between a copy and its commit. The twin that this leaves kills once more.
    for value, letters in Counter(value for value, _ in dead if value.startswith(b"killer")).items():
        if value in run.undisturbed:
            assert run.application.deaths[value] <= 3 + letters
            assert letters == 1 or len(run.application.deaths) > 1

    process = run.process
    assert (process.floor.in_flight, process.floor.holder, process.read_ahead.used) == (0, None, 0)
    for tp, partition in process.partitions.items():
        assert (partition.busy, partition.held_bytes) == (0, 0)
        assert run.kafka.committed(tp).offset == len(run.kafka.logs[tp])
