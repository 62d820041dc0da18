"""A Kafka client that stops fetching without a word."""

import asyncio

from siding import tasks
from siding.core.checkpoint import Checkpoint
from siding.core.partition import Partition
from siding.core.record import Place
from siding.kafka.clients import Clients
from siding.kafka.cluster import Cluster
from siding.kafka.inflow import Inflow, Recipient
from siding.kafka.watchdog import watch_reading
from tests.support.waiting import TIMEOUT


class Collector(Recipient):
    def __init__(self):
        self.offsets = []

    def arrived(self, partition, records):
        self.offsets += [record.offset for record in records]

    def starving(self):
        return True


def test_a_reader_that_falls_silent_is_replaced_and_goes_on_where_it_was(kafka):
    topic, collector, consumers = kafka.topic(), Collector(), []
    clients = Clients(kafka.settings)

    def new_consumer():
        consumers.append(clients.reader(kafka.name("read")))
        return consumers[-1]

    async def read_until(count):
        async with asyncio.timeout(TIMEOUT):
            while len(collector.offsets) < count:
                await asyncio.sleep(0.02)

    async def scenario():
        inflow = Inflow(new_consumer, 0.1, collector, False, lambda: None)
        partition = Partition(Place(topic.name, 0))
        partition.committed = Checkpoint(0, open=True)
        inflow.add(partition)
        inflow.resume_where_possible()
        topic.produce_many([b"ok"] * 3)
        await read_until(3)

        consumers[0].pause(consumers[0].assignment())
        topic.produce_many([b"ok"] * 3)
        watchdog = tasks.spawn(watch_reading(inflow, Cluster(clients), 1.0))
        await read_until(6)
        watchdog.cancel()
        await inflow.close()

    asyncio.run(scenario())
    assert collector.offsets == list(range(6))
    assert len(consumers) > 1
