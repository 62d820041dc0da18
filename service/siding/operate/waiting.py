"""Reads a route's `waiting` topic as the next owner of its partitions would."""

import asyncio

from siding.core.order.locks import Locks
from siding.core.progress import checkpoint
from siding.core.record import Topic, TopicPartition
from siding.kafka.clients import KafkaClients


class WaitingReader:
    """A second `read` goes on where the first ended."""

    def __init__(self, kafka: KafkaClients, group: str) -> None:
        self._kafka = kafka
        self._group = group
        self._locks: dict[tuple[str, int], Locks] = {}  # by the topic's id and the partition
        self._reading = asyncio.Lock()

    async def read(self, topic: Topic | None) -> dict[int, Locks]:
        """By partition, for those that have a locked key."""
        if topic is None:
            return {}
        async with self._reading:
            cluster, known, self._locks = self._kafka.cluster, self._locks, {}
            commits = await cluster.committed(self._group, topic.tps())
            locks, unread = {}, {}
            for tp, extent in (await cluster.extents(topic.tps())).items():
                offset, metadata = commits.get(tp, (0, ""))
                first = checkpoint.decode(metadata, offset, topic.id).first_to_read
                if first is not None and offset >= extent.stop:
                    continue
                start, before = max(first or 0, extent.start), known.get((topic.id, tp.partition))
                if before and before.last_offset is not None and before.last_offset >= start:
                    locks[tp], unread[tp] = before, range(before.last_offset + 1, extent.stop)
                else:
                    locks[tp], unread[tp] = Locks(), range(start, extent.stop)
            await asyncio.to_thread(self._scan, unread, locks)
            self._locks = {(topic.id, tp.partition): found for tp, found in locks.items()}
            return {tp.partition: found for tp, found in sorted(locks.items()) if found.keys}

    def _scan(self, unread: dict[TopicPartition, range], locks: dict[TopicPartition, Locks]) -> None:
        for records in self._kafka.scanner.scan(unread):
            read = locks[records[0].partition.tp].read
            for record in records:
                read(record)
