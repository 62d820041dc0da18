"""Memory and idle time of one instance, against one broker. Each case prints its figures, and asserts."""

import sys
import time
from contextlib import closing, contextmanager
from statistics import median

import psutil

from tests.faults.fleet import SOURCE, TIERS, handlers
from tests.faults.journal import Journal
from tests.faults.load import PARTITIONS, Load
from tests.support.broker import Broker
from tests.support.fates import fate
from tests.support.instance import Instance
from tests.support.process import ROOT, Child, free_port
from tests.support.route import Route
from tests.support.topics import Kafka
from tests.support.waiting import wait_until

MOST_MEGABYTES = 400


class Bench:
    def __init__(self, directory, kafka, port):
        self.kafka = kafka
        self.port = port
        self.journal = Journal(directory)
        self._directory = directory

    def route(self, partitions, **settings):
        return Route(self.kafka.topic(partitions), self.kafka.name("group"), None, settings)

    @contextmanager
    def siding(self, *routes):
        handler = {"handler": {"url": f"http://127.0.0.1:{self.port}/records"}}
        config = {"kafka": self.kafka.settings, "routes": [handler | route.config() for route in routes]}
        instance = Instance(self._directory / "siding.yaml", config, env=SOURCE)
        with closing(instance.process):
            yield instance.wait_until_ready()
            instance.stop()
        instance.check_log()


@contextmanager
def bench_in(directory):
    port = free_port()
    with Broker(directory / "broker", heap="1g") as broker:
        command = [sys.executable, "-m", "tests.faults.server", directory, port]
        with closing(Child(command, directory / "server.log", cwd=ROOT)):
            yield Bench(directory, Kafka(broker.bootstrap), port)


def backlog(bench):
    """1 GB of 100 kB records, and a handler that takes a second for each."""
    route = bench.route(PARTITIONS)
    route.source.produce_many(fate("sleep=1", 100_000) for _ in range(10_000))
    with bench.siding(route) as instance:
        _watch(instance, seconds=60)
    print(f"calls: {len(bench.journal.calls()):,}")
    assert bench.journal.calls()


def tier(bench):
    """5,000,000 records of 100 bytes wait in one tier."""
    route = bench.route(PARTITIONS, tiers=["1h"])
    waiting = route.tier("1h").create(PARTITIONS)
    headers = {"topic": route.source.name, "group": route.group, "attempts": 1, "cause": "error"}
    producer, value = bench.kafka.producer, fate("ok", 100)
    for start in range(0, 5_000_000, 50_000):
        times = {"first-failed-at": (now := int(time.time() * 1000)), "due-at": now + 3_600_000}
        shared = [(f"siding-{name}", str(text)) for name, text in (headers | times).items()]
        for offset in range(start, start + 50_000):
            partition = offset % PARTITIONS
            own = [("siding-partition", str(partition)), ("siding-offset", str(offset))]
            producer.produce(waiting.name, value, None, partition, headers=shared + own)
        producer.flush(60)
    assert waiting.count() == 5_000_000
    with bench.siding(route) as instance:
        waiting.wait_for_owners(route.scheduler_group, 1)
        _watch(instance, seconds=30)


def steady(bench):
    """30 minutes at 200 records a second, of which 3.5% fail at first and 0.8% are dead-lettered."""
    route = bench.route(PARTITIONS, tiers=TIERS, handler=handlers(bench.port)["http"])
    with bench.siding(route) as instance:
        load = Load(bench.kafka.settings["bootstrap.servers"], [route.source.name], seed=1, rate=200)
        samples = _watch(instance, seconds=1800)
        load.finish()
        route.wait_until_drained()
    early, late = median(samples[300:600]), median(samples[-300:])
    print(f"records: {len(load.sent):,}; dead letters: {route.dlq.count():,}")
    print(f"median MB: {early:.1f} in minutes 5 to 10, {late:.1f} in minutes 25 to 30")
    assert late < early * 1.05


def idle(bench):
    """20 routes of 50 partitions, with nothing to do."""
    routes = [bench.route(50) for _ in range(20)]
    with bench.siding(*routes) as instance:
        for route in routes:
            route.due.wait_for_owners(route.group, 1)
        origins = [route.source.produce() for route in routes]
        wait_until(lambda: len(bench.journal.calls()) == len(origins))
        time.sleep(10)
        process = psutil.Process(instance.process.pid)
        process.cpu_percent()
        _watch(instance, seconds=30)
        share = process.cpu_percent()
    print(f"processor: {share:.1f}% of a core")
    assert share < 5


def _watch(instance, seconds):
    """Returns the resident megabytes, second by second."""
    process, samples = psutil.Process(instance.process.pid), []
    for _ in range(seconds):
        time.sleep(1)
        samples.append(process.memory_info().rss / 2**20)
    tenths = " ".join(f"{megabytes:.0f}" for megabytes in samples[seconds // 10 - 1 :: seconds // 10])
    print(f"MB every {seconds // 10} s: {tenths}; peak {instance.peak_megabytes():.0f}")
    assert instance.peak_megabytes() < MOST_MEGABYTES
    return samples


CASES = {case.__name__: case for case in (idle, backlog, tier, steady)}
