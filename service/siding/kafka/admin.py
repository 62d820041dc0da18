"""The requests to the cluster that only operators make."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from confluent_kafka import ConsumerGroupTopicPartitions, KafkaError, TopicPartition
from confluent_kafka.admin import OffsetSpec

from siding.core.record import Place
from siding.kafka.cluster import TIMEOUT, Cluster

_DELETE_TIMEOUT = 30.0


class Member(NamedTuple):
    id: str
    host: str
    places: list[Place]


class Admin(Cluster):
    async def members(self, group: str) -> list[Member]:
        futures = self._admin.describe_consumer_groups([group], request_timeout=TIMEOUT)
        found = await self._results("describe the group {}", futures, KafkaError.GROUP_ID_NOT_FOUND)
        return [
            Member(
                member.group_instance_id or member.member_id,
                member.host.lstrip("/"),
                [Place(item.topic, item.partition) for item in member.assignment.topic_partitions],
            )
            for description in found.values()
            for member in description.members
        ]

    async def reached(self, places: Collection[Place], epoch_ms: int) -> dict[Place, int]:
        """The first offset of each partition whose timestamp is that late, or else the partition's end."""
        # The ends come first, so that a record that arrives meanwhile is not taken for an old one.
        ends = await self.ends(places)
        found = await self.offsets(places, OffsetSpec.for_timestamp(max(epoch_ms, 0)))
        return {place: offset if offset >= 0 else ends[place] for place, offset in found.items()}

    async def delete_before(self, offsets: Mapping[Place, int]) -> None:
        wanted = [TopicPartition(*place, offset) for place, offset in offsets.items()]
        futures = self._admin.delete_records(wanted, request_timeout=_DELETE_TIMEOUT)
        await self._results("delete records of {0.topic}", futures)

    async def move_offset(self, group: str, place: Place, offset: int) -> None:
        """Kafka refuses this while the group has members."""
        doing = f"move the offset of the group {group}"
        request = ConsumerGroupTopicPartitions(group, [TopicPartition(*place, offset)])
        futures = self._admin.alter_consumer_group_offsets([request], request_timeout=TIMEOUT)
        [moved] = (await self._results("move the offset of the group {}", futures))[group].topic_partitions
        if moved.error:
            raise self._error(doing, moved.error)
