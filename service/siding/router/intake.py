"""Readies records that were just read: their history, the origins of stubs, and the guards."""

import asyncio
from collections.abc import Callable
from functools import partial

from siding import tasks
from siding.core import headers
from siding.core.names import Names
from siding.core.outcomes import Cause, Failure
from siding.core.partition import Partition
from siding.core.record import Place, Record
from siding.handlers.guards import Guards, Refusals
from siding.kafka.link import Link, patiently

_ORIGIN_GONE = Failure(Cause.SKIPPED, "this stub's origin is no longer in Kafka")
_MAX_FETCHED_BYTES = 32 << 20


class Intake:
    """Takes one topic's records, and passes them on in order though a step may have to wait."""

    def __init__(
        self,
        link: Link,
        names: Names,
        guards: Guards,
        admit: Callable[[Partition, list[Record], Refusals], None],
    ) -> None:
        self._link = link
        self._names = names
        self._guards = guards
        self._admit = admit
        self._queue: asyncio.Queue[tuple[Partition, list[Record]]] = asyncio.Queue()
        self._fetched: list[Record] = []
        self._task = tasks.spawn(self._run())

    def put(self, partition: Partition, records: list[Record]) -> None:
        self._queue.put_nowait((partition, records))

    def close(self) -> None:
        self._task.cancel()

    async def _run(self) -> None:
        while True:
            partition, records = await self._queue.get()
            headers.recall(records, self._names.source, self._names.group)
            start = 0
            for index in [i for i, record in enumerate(records) if record.history and record.history.stub]:
                await self._pass_on(partition, records[start:index])
                start = index
                if not await self._fetch_origin(records[index]):
                    self._admit(partition, [], [(records[index], _ORIGIN_GONE)])
                    start += 1
            await self._pass_on(partition, records[start:])

    async def _pass_on(self, partition: Partition, records: list[Record]) -> None:
        if partition.active:
            self._admit(partition, *await self._guards.check(records))

    async def _fetch_origin(self, stub: Record) -> bool:
        history = stub.origin()
        place = Place(history.topic, history.partition)
        source = self._link.cluster.known[self._names.source]
        if not stub.partition.active or place not in source.places():
            return False
        while self._fetched_bytes() > _MAX_FETCHED_BYTES:
            await asyncio.sleep(0.05)
        stretch = {place: range(history.offset, history.offset + 1)}
        origin = (await patiently(partial(self._link.scanner.firsts, stretch))).get(place)
        # Another timestamp means that the topic was made anew, and the offset is another record's.
        if origin is None or origin.timestamp != history.timestamp:
            return False
        headers.take_own(origin)
        stub.key, stub.value, stub.headers, history.stub = origin.key, origin.value, origin.headers, False
        stub.partition.resize(stub, origin.size)
        self._fetched.append(stub)
        return True

    def _fetched_bytes(self) -> int:
        self._fetched = [r for r in self._fetched if r.offset in r.partition.ledger.unfinished]
        return sum(record.size for record in self._fetched)
