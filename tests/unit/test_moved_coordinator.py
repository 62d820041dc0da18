"""A broker that says it is not the coordinator. Only librdkafka's own mock can be made to, on cue."""

import asyncio
import ctypes
from pathlib import Path

import confluent_kafka
import pytest

from siding.core.record import TopicPartition
from siding.kafka.client.factory import ClientFactory
from siding.kafka.cluster import Cluster

OFFSET_FETCH = 9
LIBRARIES = list(Path(confluent_kafka.__file__).parents[1].glob("confluent_kafka.libs/librdkafka*"))


@pytest.mark.skipif(not LIBRARIES, reason="needs the librdkafka of a Linux wheel")
def test_commits_are_read_though_the_coordinator_has_moved():
    library = ctypes.CDLL(str(LIBRARIES[0]))

    def call(name, *arguments):
        function = getattr(library, f"rd_kafka_{name}")
        function.restype = ctypes.c_void_p
        return ctypes.c_void_p(function(*arguments))

    host = call("new", 0, None, None, ctypes.c_size_t(0))
    mock = call("mock_cluster_new", host, 1)
    call("mock_topic_create", mock, b"orders", 1, 1)
    settings = {"bootstrap.servers": ctypes.string_at(call("mock_cluster_bootstraps", mock)).decode()}
    consumer = confluent_kafka.Consumer(settings | {"group.id": "billing"})
    consumer.commit(offsets=[confluent_kafka.TopicPartition("orders", 0, 7, "note")], asynchronous=False)
    consumer.close()
    moved = confluent_kafka.KafkaError.NOT_COORDINATOR
    call("mock_push_request_errors", mock, OFFSET_FETCH, ctypes.c_size_t(1), moved)

    commits = asyncio.run(
        Cluster(ClientFactory(settings)).committed("billing", [TopicPartition("orders", 0)])
    )

    assert commits == {TopicPartition("orders", 0): (7, "note")}
    call("mock_cluster_destroy", mock)
    call("destroy", host)
