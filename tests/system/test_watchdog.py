"""A Kafka client that stops fetching without a word."""

import asyncio
from contextlib import asynccontextmanager

from confluent_kafka import Producer

from siding import tasks
from siding.core.progress.partition import Partition
from siding.core.record import TopicPartition
from siding.kafka.client.factory import ClientFactory
from siding.kafka.cluster import Cluster
from siding.kafka.fetcher import Fetcher
from siding.kafka.watchdog import watch_fetching
from tests.support.waiting import TIMEOUT


class Reading:
    """Reads a topic's first partition, and keeps every consumer that this took."""

    def __init__(self, topic):
        self.offsets, self.consumers = [], []
        self.clients = ClientFactory(topic.kafka.settings)
        self._group = topic.kafka.name("read")
        self.fetcher = Fetcher(self._new_consumer, 0.002, paced=False)
        self.fetcher.start(Partition(TopicPartition(topic.name, 0)), self)

    def records_read(self, partition, records, end):
        self.offsets += [record.offset for record in records]
        partition.offsets.reach(end)

    def _new_consumer(self):
        self.consumers.append(self.clients.reader(self._group))
        return self.consumers[-1]


class CountingCluster(Cluster):
    looks = 0

    async def offsets(self, places, *more):
        self.looks += bool(places)
        return await super().offsets(places, *more)


@asynccontextmanager
async def watched(reading):
    cluster = CountingCluster(reading.clients)
    watchdog = tasks.spawn(watch_fetching(cluster, lambda: [reading.fetcher], 1.0))
    try:
        yield cluster
    finally:
        watchdog.cancel()
        await reading.fetcher.close()


async def until(condition):
    async with asyncio.timeout(TIMEOUT):
        while not condition():
            await asyncio.sleep(0.02)


def test_a_reader_that_falls_silent_is_replaced_and_goes_on_where_it_was(kafka):
    topic = kafka.topic()

    async def scenario():
        reading = Reading(topic)
        topic.produce_many([b"ok"] * 3)
        await until(lambda: len(reading.offsets) >= 3)

        reading.consumers[0].pause(reading.consumers[0].assignment())
        topic.produce_many([b"ok"] * 3)
        async with watched(reading):
            await until(lambda: len(reading.offsets) >= 6)
        assert reading.offsets == list(range(6))
        assert len(reading.consumers) > 1

    asyncio.run(scenario())


def test_a_reader_that_waits_behind_an_open_transaction_is_kept(kafka):
    topic = kafka.topic()
    topic.produce()
    producer = Producer(kafka.settings | {"transactional.id": kafka.name("shop")})
    producer.init_transactions(TIMEOUT)
    producer.begin_transaction()
    producer.produce(topic.name, b"not readable yet")
    assert producer.flush(TIMEOUT) == 0

    async def scenario():
        reading = Reading(topic)
        await until(lambda: reading.offsets)
        async with watched(reading) as cluster:
            await until(lambda: cluster.looks >= 3)
        assert reading.offsets == [0]
        assert len(reading.consumers) == 1

    asyncio.run(scenario())
    producer.abort_transaction(TIMEOUT)
