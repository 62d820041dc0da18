"""Reads and writes a route's `state` topic. Only its first partition is used."""

from collections.abc import Mapping, Sequence

import structlog

from siding.core import state
from siding.core.progress.partition import Partition
from siding.core.record import Record, TopicPartition
from siding.core.state import Entry, State
from siding.kafka.clients import KafkaClients

log = structlog.get_logger()


class StateLog:
    def __init__(self, kafka: KafkaClients, topic: str) -> None:
        self.state = State()
        self.partition = Partition(TopicPartition(topic, 0))  # its next offset is how far the log was read
        self._kafka = kafka

    async def catch_up(self) -> None:
        await catch_up(self._kafka, [self])

    async def write(self, entries: Mapping[bytes, Entry | None]) -> None:
        """Returns once the broker has them all. None takes back what was written under a key."""
        values = {key: state.encode(entry) if entry else None for key, entry in entries.items()}
        await self._kafka.producer.write_or_fail(
            self.partition.topic, [(0, *pair, []) for pair in values.items()]
        )

    def apply(self, records: list[Record], end: int) -> None:
        for record in self.partition.offsets.unseen(records):
            if not self.state.apply(record.key, record.value):
                log.warning(
                    "a state record is not understood", topic=self.partition.topic, offset=record.offset
                )
        self.partition.offsets.reach(end)


async def catch_up(kafka: KafkaClients, logs: Sequence[StateLog]) -> None:
    ends = await kafka.cluster.ends([one.partition.tp for one in logs])
    unread = {one.partition.tp: range(one.partition.offsets.next, ends[one.partition.tp]) for one in logs}
    records: dict[TopicPartition, list[Record]] = {tp: [] for tp in unread}
    for record in await kafka.scanner.read(unread):
        records[record.partition.tp].append(record)
    for one in logs:
        one.apply(records[one.partition.tp], ends[one.partition.tp])
