"""The broker inside librdkafka: on loopback, in memory, and gone with the process. For the demo only."""

import asyncio
from collections.abc import Collection, Mapping

from confluent_kafka import KafkaException, Producer

from siding.core.record import Topic, TopicPartition
from siding.kafka.admin_requests import TIMEOUT
from siding.kafka.client.factory import ClientFactory
from siding.kafka.cluster import Cluster
from siding.kafka.errors import NoPermission


class EmbeddedBroker:
    def __init__(self) -> None:
        # The broker lives as long as this client does.
        self.host = Producer({"test.mock.num.brokers": 1, "log_level": 3})
        [node] = self.host.list_topics(timeout=TIMEOUT).brokers.values()
        self.properties = {
            "bootstrap.servers": f"{node.host}:{node.port}",
            # A classic group would take three seconds to form.
            "group.protocol": "consumer",
            # This broker holds an empty fetch for the whole wait, even if a record arrives.
            "fetch.wait.max.ms": "20",
        }


class EmbeddedCluster(Cluster):
    """The embedded broker cannot describe or create a topic, but it makes any that a producer asks about."""

    def __init__(self, factory: ClientFactory, broker: EmbeddedBroker) -> None:
        super().__init__(factory)
        self._host = broker.host

    async def describe(
        self, names: Collection[str], denied: dict[str, NoPermission] | None = None
    ) -> dict[str, Topic]:
        for name in set(names) - self.known.keys():
            try:
                metadata = await asyncio.to_thread(self._host.list_topics, name, TIMEOUT)
            except KafkaException as exception:
                raise self._error(f"create the topic {name}", exception.args[0]) from None
            self.known[name] = Topic(name, name, len(metadata.topics[name].partitions), 1)
        return {name: self.known[name] for name in names}

    async def configs(self, names: Collection[str]) -> dict[str, dict[str, str]]:
        return {name: {} for name in names}

    async def allowed_on_topics(self, names: Collection[str]) -> dict[str, set[str]]:
        return {}

    async def delete_before(self, offsets: Mapping[TopicPartition, int]) -> None:
        """It cannot, and drops a partition's oldest records by itself."""
