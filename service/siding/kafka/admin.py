"""The requests to the cluster that only operators make."""

from collections.abc import Collection, Mapping
from functools import partial
from typing import NamedTuple

from confluent_kafka import ConsumerGroupTopicPartitions, KafkaError, TopicPartition
from confluent_kafka.admin import OffsetSpec

from siding.core.record import Place
from siding.kafka.asker import CHANGE_TIMEOUT
from siding.kafka.cluster import Cluster


class Member(NamedTuple):
    id: str
    host: str
    places: list[Place]


class Admin(Cluster):
    async def members(self, group: str) -> list[Member]:
        found = await self._ask_coordinator(
            "describe the group {}",
            lambda admin: partial(admin.describe_consumer_groups, [group]),
            KafkaError.GROUP_ID_NOT_FOUND,
        )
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
        """The first offset of each partition whose timestamp is that late.

        A partition that has none is left out, but so may one be whose leader is changing.
        """
        found = await self.offsets(places, OffsetSpec.for_timestamp(max(epoch_ms, 0)))
        return {place: offset for place, offset in found.items() if offset >= 0}

    async def delete_before(self, offsets: Mapping[Place, int]) -> None:
        wanted = [TopicPartition(*place, offset) for place, offset in offsets.items()]
        futures = self._admin.delete_records(wanted, request_timeout=CHANGE_TIMEOUT)
        await self._results("delete records of {0.topic}", futures)

    async def move_offset(self, group: str, place: Place, offset: int) -> None:
        """Kafka refuses this while the group has members."""
        doing = f"move the offset of the group {group}"
        request = ConsumerGroupTopicPartitions(group, [TopicPartition(*place, offset)])
        found = await self._ask_coordinator(
            "move the offset of the group {}",
            lambda admin: partial(admin.alter_consumer_group_offsets, [request]),
        )
        [moved] = found[group].topic_partitions
        if moved.error:
            raise self._error(doing, moved.error)
