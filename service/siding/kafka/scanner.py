"""Reads given stretches of partitions, outside any group."""

import asyncio
import threading
import time
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from operator import methodcaller
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException
from confluent_kafka import TopicPartition as ClientPartition

from siding.core.errors import SetupError
from siding.core.offsets import Offsets, rounds
from siding.core.progress.partition import Partition
from siding.core.record import History, Record, Topic, TopicPartition
from siding.kafka import messages
from siding.kafka.client import replacing
from siding.kafka.client.factory import ClientFactory
from siding.kafka.errors import KafkaUnavailable, translate

_PATIENCE = 10.0
# Lists start short and grow, since often only the first records of each partition are wanted.
_FIRST_LIST, _LONGEST_LIST = 32, 2000
_BRIDGED_GAP = 20
_offset = methodcaller("offset")


class Scanner:
    def __init__(self, factory: ClientFactory, group: str, defaults: Mapping[str, int] | None = None) -> None:
        self._connect = partial(factory.reader, group, {"fetch.wait.max.ms": 10, **(defaults or {})})
        self._consumer: Consumer | None = None  # many runs never need it
        self._lock = threading.Lock()
        self._turn = asyncio.Lock()  # so that those who wait for `_lock` do not use up the pool's threads
        self._replace = False

    async def read(self, stretches: Mapping[TopicPartition, range]) -> list[Record]:
        if not any(stretches.values()):
            return []
        return await asyncio.to_thread(lambda: [r for records in self.scan(stretches) for r in records])

    async def firsts(self, stretches: Mapping[TopicPartition, range]) -> dict[TopicPartition, Record]:
        """The first record of each stretch that has one."""
        if not any(stretches.values()):
            return {}
        return await asyncio.to_thread(lambda: {r[0].partition.tp: r[0] for r in self.scan(stretches, True)})

    async def origins(self, stubs: Sequence[History], topics: Iterable[Topic]) -> list[Record | None]:
        """What lies at each stub's origin. Anyone can write a header, so only the given topics are read."""
        readable = {tp for topic in topics for tp in topic.tps()}
        places = [(TopicPartition(stub.topic, stub.partition), stub.offset) for stub in stubs]
        wanted: defaultdict[TopicPartition, set[int]] = defaultdict(set)
        for tp, offset in places:
            if tp in readable:
                wanted[tp].add(offset)
        records = await self.at({Partition(tp): offsets for tp, offsets in wanted.items()}, _BRIDGED_GAP)
        found = {(record.partition.tp, record.offset): record for record in records}
        return [found.get(place) for place in places]

    async def at(self, wanted: Mapping[Partition, set[int]], bridged_gap: int) -> list[Record]:
        """The records at these offsets that are still there. It reads through gaps of so many offsets."""
        partitions = {partition.tp: partition for partition in wanted}
        spans: defaultdict[TopicPartition, Offsets] = defaultdict(Offsets)
        for partition, offsets in wanted.items():
            for offset in sorted(offsets):
                spans[partition.tp].add(offset, offset + 1)

        def read() -> list[Record]:
            records = []
            for stretches in rounds(spans, bridged_gap):
                for tp, run in self.runs(stretches, lambda _: False):
                    offsets = wanted[partitions[tp]]
                    records += messages.records_of([m for m in run if m.offset() in offsets], partitions[tp])
            return records

        async with self._turn:
            return await asyncio.to_thread(read)

    def scan(
        self, stretches: Mapping[TopicPartition, range], first_only: bool = False
    ) -> Iterator[list[Record]]:
        """Blocks. Yields lists of one partition's records; those that are no longer there are left out."""
        partitions = {tp: Partition(tp) for tp in stretches}
        for tp, run in self.runs(stretches, lambda _: first_only):
            yield messages.records_of(run[:1] if first_only else run, partitions[tp])

    def runs(
        self, stretches: Mapping[TopicPartition, range], enough: Callable[[TopicPartition], bool]
    ) -> Iterator[tuple[TopicPartition, list[Any]]]:
        """Like `scan`, with the client's messages. After each list, `enough` may end its partition."""
        unread = {tp: stretch for tp, stretch in stretches.items() if stretch}
        if not unread:
            return
        with self._lock:
            if self._consumer is not None and self._replace:
                replacing.close_in_background(self._consumer)
                self._consumer = None
            if self._consumer is None:
                self._consumer, self._replace = self._connect(), False
            self._consumer.assign([ClientPartition(*tp, span.start) for tp, span in unread.items()])
            try:
                yield from self._runs(self._consumer, unread, enough)
            finally:
                self._consumer.unassign()

    def serve(self) -> None:
        """Lets an idle client run its callbacks: logs, errors and token refreshes."""
        if self._consumer is not None and self._lock.acquire(blocking=False):
            self._consumer.consume(100, 0)
            self._lock.release()

    def replace(self) -> None:
        self._replace = True

    def close(self) -> None:
        """Blocks."""
        if self._consumer is not None:
            self._consumer.close()

    def _runs(
        self,
        consumer: Consumer,
        unread: dict[TopicPartition, range],
        enough: Callable[[TopicPartition], bool],
    ) -> Iterator[tuple[TopicPartition, list[Any]]]:
        heard_at, length = time.monotonic(), _FIRST_LIST
        while unread:
            pulled, length = messages.pull(consumer, length, 0.1), min(2 * length, _LONGEST_LIST)
            for tp, run, events in messages.runs(pulled):
                if tp not in unread:
                    continue
                ended = self._reached_end(consumer, tp, unread[tp], events)
                if run:
                    stop = unread[tp].stop
                    unread[tp] = range(_offset(run[-1]) + 1, stop)
                    if inside := run[: bisect_left(run, stop, key=_offset)]:
                        yield tp, inside
                    ended = ended or not unread[tp] or enough(tp)
                if ended:
                    del unread[tp]
                    length = _FIRST_LIST
                    consumer.incremental_unassign([ClientPartition(*tp)])
                if run or ended:
                    heard_at = time.monotonic()
            if unread and time.monotonic() > heard_at + _PATIENCE:
                self.replace()  # it may have lost its brokers
                raise KafkaUnavailable(f"read {next(iter(unread)).topic}", KafkaError(KafkaError._TIMED_OUT))

    def _reached_end(self, consumer: Consumer, tp: TopicPartition, unread: range, events: list[Any]) -> bool:
        for event in events:
            error = event.error()
            if error.code() == KafkaError._PARTITION_EOF:
                return True
            if error.code() == KafkaError._AUTO_OFFSET_RESET:
                try:
                    first, _ = consumer.get_watermark_offsets(ClientPartition(*tp), _PATIENCE)
                except KafkaException as exception:
                    raise translate(f"read {tp.topic}", exception.args[0]) from None
                if first < 0:  # the partition's leader is changing
                    raise translate(f"read {tp.topic}", KafkaError(KafkaError.LEADER_NOT_AVAILABLE))
                if not unread.start < first < unread.stop:
                    return True
                consumer.incremental_unassign([ClientPartition(*tp)])
                consumer.incremental_assign([ClientPartition(*tp, first)])
            elif isinstance(trouble := translate(f"read {tp.topic}", error), SetupError):
                raise trouble
        return False
