"""Questions to the cluster, and changes to its topics."""

import asyncio
from collections.abc import Collection, Iterable
from contextlib import closing
from functools import partial
from typing import Literal, NamedTuple

from confluent_kafka import IsolationLevel, KafkaError, KafkaException, TopicCollection
from confluent_kafka import TopicPartition as ClientPartition
from confluent_kafka.admin import ConfigResource, OffsetSpec, ResourceType
from confluent_kafka.cimpl import NewTopic

from siding.core.record import TopicPartition
from siding.kafka.admin_requests import CHANGE_TIMEOUT, TIMEOUT, AdminRequests
from siding.kafka.client.factory import ClientFactory
from siding.kafka.commits import Commits, read_commits
from siding.kafka.errors import KafkaUnavailable, NoPermission, translate


class Topic(NamedTuple):
    name: str
    id: str  # the cluster's and the topic's, with a colon between
    partitions: int
    replication: int

    def tps(self) -> list[TopicPartition]:
        return [TopicPartition(self.name, number) for number in range(self.partitions)]


class NewTopicSpec(NamedTuple):
    name: str
    partitions: int
    replication: int
    configs: dict[str, str]


class Cluster(AdminRequests):
    """Each method raises KafkaUnavailable for what may pass, and Denied for a permission or a first login."""

    def __init__(self, clients: ClientFactory) -> None:
        super().__init__(clients)
        self.known: dict[str, Topic] = {}  # as last described
        self._id = ""

    async def describe(self, names: Collection[str]) -> dict[str, Topic]:
        """Those of the topics that exist."""
        futures = self._admin.describe_topics(TopicCollection(list(names)), request_timeout=TIMEOUT)
        found = await self._results("describe the topic {}", futures, KafkaError.UNKNOWN_TOPIC_OR_PART)
        self._id = self._id or await self._ask_id()
        topics = {
            name: Topic(name, f"{self._id}:{d.topic_id}", len(d.partitions), len(d.partitions[0].replicas))
            for name, d in found.items()
        }
        self.known |= topics
        return topics

    async def topic_names(self) -> list[str]:
        """Every topic that the user may see."""
        try:
            return list((await asyncio.to_thread(self._admin.list_topics, timeout=TIMEOUT)).topics)
        except KafkaException as exception:
            self.serve()
            raise self._error("list the topics", exception.args[0]) from None

    async def configs(self, names: Collection[str]) -> dict[str, dict[str, str]]:
        resources = [ConfigResource(ResourceType.TOPIC, name) for name in names]
        futures = self._admin.describe_configs(resources, request_timeout=TIMEOUT)
        found = await self._results("read the settings of {}", {r.name: f for r, f in futures.items()})
        return {name: {key: entry.value for key, entry in entries.items()} for name, entries in found.items()}

    async def create(self, specs: Iterable[NewTopicSpec], rehearse: bool = False) -> None:
        topics = [
            NewTopic(spec.name, spec.partitions, spec.replication, config=spec.configs) for spec in specs
        ]
        futures = self._admin.create_topics(topics, request_timeout=CHANGE_TIMEOUT, validate_only=rehearse)
        await self._results("create the topic {}", futures, KafkaError.TOPIC_ALREADY_EXISTS)

    async def allowed(self, resource: Literal["topic", "group"], name: str) -> set[str] | None:
        """What the user may do with it, as in `DescribeConfigs`. None where the cluster does not say."""
        try:
            if resource == "topic":
                futures = self._admin.describe_topics(
                    TopicCollection([name]), request_timeout=TIMEOUT, include_authorized_operations=True
                )
                found = await self._results(
                    "describe the topic {}", futures, KafkaError.UNKNOWN_TOPIC_OR_PART
                )
            else:
                found = await self._ask_coordinator(
                    "describe the group {}",
                    lambda admin: partial(
                        admin.describe_consumer_groups, [name], include_authorized_operations=True
                    ),
                    KafkaError.GROUP_ID_NOT_FOUND,
                )
        except NoPermission:
            return set()
        operations = found[name].authorized_operations if found else None
        return {operation.name.title().replace("_", "") for operation in operations} if operations else None

    async def extents(self, tps: Collection[TopicPartition]) -> dict[TopicPartition, range]:
        """The offsets that each partition holds."""
        firsts, ends = await asyncio.gather(self._edges(tps, OffsetSpec.earliest()), self.ends(tps))
        return {tp: range(firsts[tp], ends[tp]) for tp in tps}

    async def extents_where_known(self, tps: Collection[TopicPartition]) -> dict[TopicPartition, range]:
        """Leaves out the partitions that have no leader, each of which fails a request as a whole."""
        try:
            return await self.extents(tps)
        except KafkaUnavailable:
            answers = await asyncio.gather(*(self.extents([tp]) for tp in tps), return_exceptions=True)
            if found := {tp: span for a in answers if isinstance(a, dict) for tp, span in a.items()}:
                return found
            raise

    async def ends(self, tps: Collection[TopicPartition]) -> dict[TopicPartition, int]:
        return await self._edges(tps, OffsetSpec.latest())

    async def stable_ends(self, tps: Collection[TopicPartition]) -> dict[TopicPartition, int]:
        """Where each partition's oldest open transaction starts, or else its end."""
        return await self._edges(tps, OffsetSpec.latest(), stable=True)

    async def _edges(
        self, tps: Collection[TopicPartition], spec: OffsetSpec, stable: bool = False
    ) -> dict[TopicPartition, int]:
        edges = await self.offsets(tps, spec, stable)
        for tp, offset in edges.items():
            # While a partition's leader changes, the client may answer -1 and no error.
            if offset < 0:
                raise translate(
                    f"read the offsets of {tp.topic}", KafkaError(KafkaError.LEADER_NOT_AVAILABLE)
                )
        return edges

    async def offsets(
        self, tps: Collection[TopicPartition], spec: OffsetSpec, stable: bool = False
    ) -> dict[TopicPartition, int]:
        if not tps:
            return {}
        asked = {ClientPartition(*tp): spec for tp in tps}
        isolation = IsolationLevel.READ_COMMITTED if stable else IsolationLevel.READ_UNCOMMITTED
        futures = self._admin.list_offsets(asked, isolation_level=isolation, request_timeout=TIMEOUT)
        by_tp = {TopicPartition(item.topic, item.partition): future for item, future in futures.items()}
        found = await self._results("read the offsets of {0.topic}", by_tp)
        return {tp: result.offset for tp, result in found.items()}

    async def committed(self, group: str, tps: Collection[TopicPartition]) -> Commits:
        """The offset and metadata of each partition that has a commit."""

        def ask() -> Commits:
            with closing(self._clients.reader(group)) as consumer:
                return read_commits(consumer, tps)

        try:
            return await asyncio.to_thread(ask) if tps else {}
        except KafkaException as exception:
            raise self._error(f"read the offsets of the group {group}", exception.args[0]) from None

    async def _ask_id(self) -> str:
        try:
            return await asyncio.to_thread(self._admin.cluster_id, TIMEOUT)
        except KafkaException as exception:
            raise self._error("learn the cluster's id", exception.args[0]) from None
