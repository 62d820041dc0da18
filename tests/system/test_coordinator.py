"""A question about a group that an outage leaves unanswered."""

import asyncio
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from multiprocessing import get_context

import pytest

from siding.core.record import TopicPartition
from siding.kafka.client.factory import ClientFactory
from siding.kafka.cluster import Cluster
from siding.kafka.errors import KafkaUnavailable
from tests.support.secure_proxy import FlakyDoor


async def ask_across_an_outage(bootstrap, place):
    with closing(FlakyDoor(bootstrap)) as door:
        door.cut_after = 1
        cluster = Cluster(
            ClientFactory({"bootstrap.servers": door.address, "reconnect.backoff.max.ms": "100"})
        )
        with pytest.raises(KafkaUnavailable):
            await cluster.committed("nobody", [place])
        door.cut_after = None
        # Time for the first client to come back to its question.
        await asyncio.sleep(2)
        return await cluster.committed("nobody", [place])


def ask(*arguments):
    return asyncio.run(ask_across_an_outage(*arguments))


def test_the_client_does_not_abort_the_process_when_the_broker_is_back(bootstrap, kafka):
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        assert process.submit(ask, bootstrap, TopicPartition(kafka.topic().name, 0)).result() == {}
