"""Readies records that were just read: their history, the origins of stubs, and the guards."""

import asyncio
from collections import deque
from collections.abc import Callable
from functools import partial
from itertools import chain, pairwise

from siding import tasks
from siding.core import headers
from siding.core.names import Names
from siding.core.outcomes import Cause, Failure
from siding.core.progress.partition import Partition
from siding.core.record import Record, TopicPartition
from siding.core.stubs import is_origin
from siding.handlers.guards import Guards, Refusals
from siding.kafka.clients import KafkaClients, with_retries

_ORIGIN_GONE = Failure(Cause.SKIPPED, "this stub's origin is no longer in Kafka")
_MAX_FETCHED_BYTES = 32 << 20


class Intake:
    """Takes one topic's records, and passes each partition's on in order though a step may have to wait."""

    def __init__(
        self,
        kafka: KafkaClients,
        names: Names,
        guards: Guards,
        admit: Callable[[Partition, list[Record], Refusals], None],
    ) -> None:
        self._kafka = kafka
        self._names = names
        self._guards = guards
        self._admit = admit
        # A stub is always the first of its list, and a list stays here until it is passed on.
        self._waiting: dict[Partition, deque[list[Record]]] = {}
        self._tasks: dict[Partition, asyncio.Task[None]] = {}
        self._fetching = asyncio.Lock()
        self._fetched: list[Record] = []

    def put(self, partition: Partition, records: list[Record]) -> None:
        headers.recall(records, self._names.source, self._names.group)
        self._enqueue(partition, records)

    def obey(self, partition: Partition) -> None:
        """Acts on a change to the partition's `skips`, since a step may be waiting for a skipped record."""
        waiting = list(chain.from_iterable(self._waiting.get(partition, ())))
        if any(map(partition.is_skipped, waiting)):
            self.drop(partition)
            self._enqueue(partition, waiting)

    def drop(self, partition: Partition) -> None:
        if task := self._tasks.pop(partition, None):
            task.cancel()
            del self._waiting[partition]

    def close(self) -> None:
        for partition in list(self._tasks):
            self.drop(partition)

    def _enqueue(self, partition: Partition, records: list[Record]) -> None:
        if partition.skips and (skipped := list(filter(partition.is_skipped, records))):
            self._admit(partition, skipped, [])  # past the guards: the dispatcher dead-letters them
            records = [record for record in records if not partition.is_skipped(record)]
        if not (records and partition.active):
            return
        stubs = [i for i, record in enumerate(records) if record.history is not None and record.history.stub]
        if not (stubs or self._guards.may_wait or partition in self._tasks):
            self._admit(partition, *self._guards.check_size(records))
            return
        if partition not in self._tasks:
            self._waiting[partition] = deque()
            self._tasks[partition] = tasks.spawn(self._pass_on(partition))
        cuts = sorted({0, *stubs, len(records)})
        self._waiting[partition] += (records[a:b] for a, b in pairwise(cuts))

    async def _pass_on(self, partition: Partition) -> None:
        waiting = self._waiting[partition]
        while waiting:
            records = waiting[0]
            if (history := records[0].history) and history.stub:
                async with self._fetching:
                    if not await self._fetch_origin(records[0]):
                        self._admit(partition, [], [(records.pop(0), _ORIGIN_GONE)])
            self._admit(partition, *await self._guards.check(records))
            waiting.popleft()
        del self._waiting[partition], self._tasks[partition]

    async def _fetch_origin(self, stub: Record) -> bool:
        history = stub.origin()
        tp = TopicPartition(history.topic, history.partition)
        source = self._kafka.cluster.known[self._names.source]
        if not stub.partition.active or tp not in source.tps():
            return False
        while self._fetched_bytes() > _MAX_FETCHED_BYTES:
            await asyncio.sleep(0.05)
        stretch = {tp: range(history.offset, history.offset + 1)}
        origin = (await with_retries(partial(self._kafka.scanner.firsts, stretch))).get(tp)
        if origin is None or not is_origin(origin, history):
            return False
        headers.take_own(origin)
        stub.key, stub.value, stub.headers, history.stub = origin.key, origin.value, origin.headers, False
        stub.partition.resize(stub, origin.size)
        self._fetched.append(stub)
        return True

    def _fetched_bytes(self) -> int:
        self._fetched = [r for r in self._fetched if r.offset in r.partition.offsets.unfinished]
        return sum(record.size for record in self._fetched)
