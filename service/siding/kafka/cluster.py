"""Questions to the cluster, and changes to its topics."""

import asyncio
from collections.abc import Collection, Mapping
from contextlib import closing
from functools import partial
from typing import Any, Literal, NamedTuple

from confluent_kafka import IsolationLevel, KafkaError, KafkaException, TopicCollection
from confluent_kafka import TopicPartition as ClientPartition
from confluent_kafka.admin import ClusterMetadata, ConfigResource, OffsetSpec, ResourceType
from confluent_kafka.cimpl import NewPartitions, NewTopic

from siding.core.progress.checkpoint import Commits
from siding.core.record import Topic, TopicPartition
from siding.kafka import commits
from siding.kafka.admin_requests import CHANGE_TIMEOUT, TIMEOUT, AdminRequests
from siding.kafka.client.factory import ClientFactory
from siding.kafka.errors import NoPermission, translate
from siding.kafka.parts import in_parts

# The client's time for a request grows faster than its size, and the controller limits what one may create.
_TOPICS_AT_ONCE, _PARTITIONS_AT_ONCE = 250, 1000
_SETTINGS = ("cleanup.policy", "max.message.bytes", "min.insync.replicas", "retention.bytes", "retention.ms")


class NewTopicSpec(NamedTuple):
    name: str
    partitions: int
    replication: int
    configs: dict[str, str]


class Cluster(AdminRequests):
    """Each method raises KafkaUnavailable for what may pass, and Denied for a permission or a first login."""

    def __init__(self, factory: ClientFactory) -> None:
        super().__init__(factory)
        self.known: dict[str, Topic] = {}  # as last described
        self._id = ""
        self._listing: asyncio.Task[ClusterMetadata] | None = None
        self._commit_requests: dict[str, tuple[set[TopicPartition], asyncio.Task[Commits]]] = {}

    async def describe(
        self, names: Collection[str], denied: dict[str, NoPermission] | None = None
    ) -> dict[str, Topic]:
        """Those of the topics that exist. A missing permission goes to `denied`, if that is given."""
        topics = {}
        for part in in_parts(names, _TOPICS_AT_ONCE):
            futures = self._admin.describe_topics(TopicCollection(part), request_timeout=TIMEOUT)
            found = await self._results(
                "describe the topic {}", futures, KafkaError.UNKNOWN_TOPIC_OR_PART, denied=denied
            )
            self._id = self._id or await self._ask_id()
            for name, told in found.items():
                leaderless = frozenset(p.id for p in told.partitions if p.leader is None or p.leader.id < 0)
                sizes = len(told.partitions), len(told.partitions[0].replicas)
                topics[name] = Topic(name, f"{self._id}:{told.topic_id}", *sizes, leaderless)
        self.known |= topics
        return topics

    async def available(self, tps: Collection[TopicPartition]) -> list[TopicPartition]:
        """Leaves out those that are missing, denied or leaderless. Each would fail a whole request."""
        topics = await self.describe({tp.topic for tp in tps}, denied={})
        return [
            tp
            for tp in tps
            if (topic := topics.get(tp.topic)) and tp.partition < topic.partitions
            if tp.partition not in topic.leaderless
        ]

    async def names_brokers(self, topic: str) -> bool:
        """Whether the cluster names any broker. The topic need not exist."""
        return bool((await self._metadata(topic)).brokers)

    async def topic_names(self) -> list[str]:
        """Every topic that the user may see."""
        # `status` asks for each of its routes at once, and one answer serves them all.
        if self._listing is None or self._listing.done():
            self._listing = asyncio.create_task(self._metadata(None))
        return list((await asyncio.shield(self._listing)).topics)

    async def configs(self, names: Collection[str]) -> dict[str, dict[str, str]]:
        """Of each topic, the settings that Siding looks at."""
        configs = {}
        for part in in_parts(names, _TOPICS_AT_ONCE):
            resources = [ConfigResource(ResourceType.TOPIC, name) for name in part]
            futures = self._admin.describe_configs(resources, request_timeout=TIMEOUT)
            found = await self._results("read the settings of {}", {r.name: f for r, f in futures.items()})
            for name, entries in found.items():
                configs[name] = {key: entries[key].value for key in _SETTINGS if key in entries}
        return configs

    async def create(self, specs: Collection[NewTopicSpec], rehearse: bool = False) -> None:
        most_partitions = max(spec.partitions for spec in specs)
        for part in in_parts(specs, min(_TOPICS_AT_ONCE, max(_PARTITIONS_AT_ONCE // most_partitions, 1))):
            topics = [
                NewTopic(spec.name, spec.partitions, spec.replication, config=spec.configs) for spec in part
            ]
            futures = self._admin.create_topics(
                topics, request_timeout=CHANGE_TIMEOUT, validate_only=rehearse
            )
            await self._results("create the topic {}", futures, KafkaError.TOPIC_ALREADY_EXISTS)

    async def add_partitions(self, counts: Mapping[str, int]) -> None:
        """A topic that has so many already, perhaps from another instance, is left as it is."""
        wanted = [NewPartitions(name, count) for name, count in counts.items()]
        futures = self._admin.create_partitions(wanted, request_timeout=CHANGE_TIMEOUT)
        await self._results("add partitions to {}", futures, KafkaError.INVALID_PARTITIONS)

    async def delete_before(self, offsets: Mapping[TopicPartition, int]) -> None:
        wanted = [ClientPartition(*tp, offset) for tp, offset in offsets.items()]
        futures = self._admin.delete_records(wanted, request_timeout=CHANGE_TIMEOUT)
        await self._results("delete records of {0.topic}", futures)

    async def allowed(self, resource: Literal["topic", "group"], name: str) -> set[str] | None:
        """What the user may do with it, as in `DescribeConfigs`. None where the cluster does not say."""
        if resource == "topic":
            return (await self.allowed_on_topics([name])).get(name)
        try:
            found = await self._ask_coordinator(
                "describe the group {}",
                lambda admin: partial(
                    admin.describe_consumer_groups, [name], include_authorized_operations=True
                ),
                KafkaError.GROUP_ID_NOT_FOUND,
            )
        except NoPermission:
            return set()
        return _operations(found).get(name)

    async def allowed_on_topics(self, names: Collection[str]) -> dict[str, set[str]]:
        """A topic is left out where the cluster does not say."""
        allowed: dict[str, set[str]] = {}
        for part in in_parts(names, _TOPICS_AT_ONCE):
            futures = self._admin.describe_topics(
                TopicCollection(part), request_timeout=TIMEOUT, include_authorized_operations=True
            )
            denied: dict[str, NoPermission] = {}
            found = await self._results(
                "describe the topic {}", futures, KafkaError.UNKNOWN_TOPIC_OR_PART, denied=denied
            )
            allowed |= _operations(found) | {name: set() for name in denied}
        return allowed

    async def extents(self, tps: Collection[TopicPartition]) -> dict[TopicPartition, range]:
        """The offsets that each partition holds."""
        firsts, ends = await asyncio.gather(self._edges(tps, OffsetSpec.earliest()), self.ends(tps))
        return {tp: range(firsts[tp], ends[tp]) for tp in tps}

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
        isolation = IsolationLevel.READ_COMMITTED if stable else IsolationLevel.READ_UNCOMMITTED
        offsets: dict[TopicPartition, int] = {}
        for part in in_parts(set(tps), _PARTITIONS_AT_ONCE):
            asked = {ClientPartition(*tp): spec for tp in part}
            futures = self._admin.list_offsets(asked, isolation_level=isolation, request_timeout=TIMEOUT)
            by_tp = {TopicPartition(item.topic, item.partition): future for item, future in futures.items()}
            found = await self._results("read the offsets of {0.topic}", by_tp)
            offsets |= {tp: result.offset for tp, result in found.items()}
        return offsets

    async def committed(self, group: str, tps: Collection[TopicPartition]) -> Commits:
        """Each request takes a new consumer, so those about one group that come together are joined."""
        if not tps:
            return {}
        if group not in self._commit_requests:
            self._commit_requests[group] = set(), asyncio.create_task(self._read_commits(group))
        asked, reading = self._commit_requests[group]
        asked.update(tps)
        found = await asyncio.shield(reading)
        return {tp: found[tp] for tp in tps if tp in found}

    async def _read_commits(self, group: str) -> Commits:
        await asyncio.sleep(0.005)
        tps, _ = self._commit_requests.pop(group)

        def ask() -> Commits:
            with closing(self._factory.reader(group)) as consumer:
                return commits.read(consumer, tps)

        try:
            return await asyncio.to_thread(ask)
        except KafkaException as exception:
            raise self._error(f"read the offsets of the group {group}", exception.args[0]) from None

    async def _metadata(self, topic: str | None) -> ClusterMetadata:
        try:
            return await asyncio.to_thread(self._admin.list_topics, topic, timeout=TIMEOUT)
        except KafkaException as exception:
            self.serve()
            raise self._error("list the topics", exception.args[0]) from None

    async def _ask_id(self) -> str:
        try:
            return await asyncio.to_thread(self._admin.cluster_id, TIMEOUT)
        except KafkaException as exception:
            raise self._error("learn the cluster's id", exception.args[0]) from None


def _operations(descriptions: Mapping[str, Any]) -> dict[str, set[str]]:
    return {
        name: {operation.name.title().replace("_", "") for operation in told.authorized_operations}
        for name, told in descriptions.items()
        if told.authorized_operations
    }
