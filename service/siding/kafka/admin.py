"""The requests to the cluster that only operators make."""

from collections.abc import Collection
from functools import partial
from typing import NamedTuple

from confluent_kafka import ConsumerGroupTopicPartitions, KafkaError
from confluent_kafka import TopicPartition as ClientPartition
from confluent_kafka.admin import OffsetSpec

from siding.core.record import TopicPartition
from siding.kafka.cluster import Cluster


class Member(NamedTuple):
    id: str
    host: str
    tps: list[TopicPartition]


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
                [TopicPartition(item.topic, item.partition) for item in member.assignment.topic_partitions],
            )
            for description in found.values()
            for member in description.members
        ]

    async def reached(self, tps: Collection[TopicPartition], epoch_ms: int) -> dict[TopicPartition, int]:
        """The first offset of each partition whose timestamp is that late.

        A partition that has none is left out, but so may one be whose leader is changing.
        """
        found = await self.offsets(tps, OffsetSpec.for_timestamp(max(epoch_ms, 0)))
        return {tp: offset for tp, offset in found.items() if offset >= 0}

    async def move_offset(self, group: str, tp: TopicPartition, offset: int) -> None:
        """Kafka refuses this while the group has members."""
        doing = f"move the offset of the group {group}"
        request = ConsumerGroupTopicPartitions(group, [ClientPartition(*tp, offset)])
        found = await self._ask_coordinator(
            "move the offset of the group {}",
            lambda admin: partial(admin.alter_consumer_group_offsets, [request]),
        )
        [moved] = found[group].topic_partitions
        if moved.error:
            raise self._error(doing, moved.error)
