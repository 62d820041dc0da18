"""Memory and idle time of one instance, against one broker. Each case prints its figures, and asserts."""

import sys
import time
from contextlib import closing, contextmanager
from statistics import median

import psutil
from confluent_kafka.admin import NewTopic

from tests.faults.fleet import SOURCE, TIERS, handlers
from tests.faults.journal import Journal
from tests.faults.load import PARTITIONS, Load
from tests.support.broker import Broker
from tests.support.fates import fate
from tests.support.instance import Instance
from tests.support.process import ROOT, Child, free_port
from tests.support.route import DEFAULT_TIERS, Route
from tests.support.tools import status
from tests.support.topics import Kafka, Topic
from tests.support.waiting import wait_until

MOST_MEGABYTES, MOST_MEGABYTES_WITH_LOCKS = 400, 300
PATIENCE = 600  # Seconds. One broker takes minutes over thousands of topics.
TOPICS_A_REQUEST = 500


class Bench:
    def __init__(self, directory, kafka, port):
        self.kafka = kafka
        self.port = port
        self.journal = Journal(directory)
        self._directory = directory

    def route(self, partitions, **settings):
        return Route(self.kafka.topic(partitions), self.kafka.name("group"), None, settings)

    def routes(self, groups):
        """A route of one partition for each entry, with all its topics made in bulk."""
        routes = [Route(Topic(self.kafka, self.kafka.name("orders")), group, None, {}) for group in groups]
        topics = []
        for route in routes:
            plain = route.source, *map(route.tier, DEFAULT_TIERS), route.due, route.dlq
            topics += [NewTopic(topic.name, 1) for topic in plain]
            topics.append(NewTopic(route.waiting.name, 1, config={"retention.ms": "-1"}))
            topics.append(NewTopic(route.topic("state").name, 1, config={"cleanup.policy": "compact"}))
        for start in range(0, len(topics), TOPICS_A_REQUEST):
            batch = topics[start : start + TOPICS_A_REQUEST]
            for future in self.kafka.admin.create_topics(batch, request_timeout=PATIENCE).values():
                future.result()
            # A topic is listed before the broker has made its log, and that is no part of a start-up.
            last = Topic(self.kafka, batch[-1].topic)
            wait_until(last.end_offsets, PATIENCE)
        return routes

    @contextmanager
    def siding(self, *routes, **settings):
        handler = {"handler": {"url": f"http://127.0.0.1:{self.port}/records"}}
        config = {"kafka": self.kafka.settings, "routes": [handler | route.config() for route in routes]}
        instance = Instance(self._directory / "siding.yaml", config | settings, env=SOURCE)
        with closing(instance.process):
            ready = f"http://127.0.0.1:{instance.port}/readyz"
            wait_until(lambda: instance.check_alive() or status(ready) == 200, PATIENCE)
            yield instance
            instance.stop()
        instance.check_log()


@contextmanager
def bench_in(directory):
    port = free_port()
    with Broker(directory / "broker", heap="2g") as broker:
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


def stuck_key(bench):
    """One key fails or hangs, with 1,000,000 records or 1 GB behind it. Then comes a record of another."""
    for script, count, size in [("error", 10**6, 100), ("hang", 10**6, 100), ("error", 10**4, 10**5)]:
        route = bench.route(1, tiers=["1h"], handler=handlers(bench.port)["http"] | {"timeout": "1h"})
        route.source.produce(fate(script), key=b"stuck")
        route.source.produce_many((fate("ok", size) for _ in range(count)), key=b"stuck")
        other = route.source.name, *route.source.produce(key=b"other")
        started = time.monotonic()
        with bench.siding(route, drain_timeout=0) as instance:
            wait_until(lambda other=other: other in {call.origin for call in bench.journal.calls()}, PATIENCE)
            reached = time.monotonic() - started
            wait_until(lambda count=count: instance.metric("siding_waiting_records") >= count, PATIENCE)
            peak = instance.peak_megabytes()
        started = time.monotonic()
        with bench.siding(route, drain_timeout=0) as instance:
            wait_until(lambda: instance.metric("siding_waiting_records"), PATIENCE)
            reopened, peak = time.monotonic() - started, max(peak, instance.peak_megabytes())
        print(f"{script}, {count:,} of {size:,} bytes: the other key is reached in {reached:.0f} s, ", end="")
        print(f"a restart takes {reopened:.0f} s; peak {peak:.0f} MB")
        assert peak < MOST_MEGABYTES_WITH_LOCKS


def locked_keys(bench):
    """400,000 keys fail, which is more than a process may lock."""
    route = bench.route(PARTITIONS, tiers=["1h"], outage=False)
    value = fate("error")
    route.source.write(
        {"key": b"%036d" % n, "value": value, "partition": n % PARTITIONS} for n in range(400_000)
    )
    with bench.siding(route) as instance:
        wait_until(lambda: "too many keys are locked" in instance.log, PATIENCE)
        _watch(instance, seconds=10)
        keys, lag = instance.metric("siding_locked_keys"), instance.metric("siding_partition_lag")
        assert instance.metric("siding_partition_lag_seconds") > 10
        assert instance.peak_megabytes() < MOST_MEGABYTES_WITH_LOCKS
    print(f"locked keys: {keys:,.0f}; records that are still in the source: {lag:,.0f}")
    assert 200_000 < keys < 400_000 <= keys + lag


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
            route.source.wait_for_owners(route.group, 1)
        origins = [route.source.produce() for route in routes]
        wait_until(lambda: len(bench.journal.calls()) == len(origins))
        time.sleep(10)
        process = psutil.Process(instance.process.pid)
        process.cpu_percent()
        _watch(instance, seconds=30)
        share = process.cpu_percent()
    print(f"processor: {share:.1f}% of a core")
    assert share < 5


def routes(bench):
    """1,000 routes of one group: a record through each, a retry through every tenth, then nothing."""
    threads, share = _many(bench, [bench.kafka.name("group")] * 1000)
    assert threads < 100
    assert share < 10


def groups(bench):
    """100 routes of 100 groups: a record through each, a retry through every tenth, then nothing."""
    _many(bench, [bench.kafka.name("group") for _ in range(100)])


def _many(bench, groups):
    """Asserts the memory. Returns the most threads seen, and the percentage of a core used when idle."""
    routes = bench.routes(groups)
    for number, route in enumerate(routes):
        bench.kafka.producer.produce(route.source.name, fate("ok" if number % 10 else "error ok"))
    assert bench.kafka.producer.flush(PATIENCE) == 0
    sources, threads, launched = {route.source.name for route in routes}, [], time.monotonic()
    with bench.siding(*routes) as instance:
        print(f"start-up: ready after {time.monotonic() - launched:.1f} s")
        process = psutil.Process(instance.process.pid)

        def all_done():
            instance.check_alive()
            threads.append(process.num_threads())
            return {call.origin[0] for call in bench.journal.calls() if call.outcome == "done"} == sources

        wait_until(all_done, PATIENCE)
        last = max(call.started for call in bench.journal.calls() if call.attempt == 1)
        print(f"start-up: every route has delivered after {last - launched:.1f} s")
        # The page is built in memory, so a scrape belongs to the peak.
        code, page = instance.get("/metrics")
        assert code == 200
        print(f"metrics: {len(page) / 2**20:.1f} MB")
        time.sleep(10)
        process.cpu_percent()
        try:
            _watch(instance, seconds=30)
        finally:
            share, most_threads = process.cpu_percent(), max(*threads, process.num_threads())
            print(f"threads: {most_threads:,}; processor: {share:.1f}% of a core")
    return most_threads, share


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


CASES = {
    case.__name__: case for case in (idle, routes, groups, backlog, tier, stuck_key, locked_keys, steady)
}
