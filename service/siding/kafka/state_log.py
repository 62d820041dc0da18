"""Reads and writes a route's `state` topic. Only its first partition is used."""

import asyncio
from collections.abc import Callable, Mapping, Sequence

import structlog

from siding.core import state
from siding.core.record import TopicPartition
from siding.core.state import Entry, State
from siding.kafka.clients import KafkaClients
from siding.kafka.confirmed import write_or_fail

log = structlog.get_logger()


class StateLog:
    def __init__(self, kafka: KafkaClients, topic: str) -> None:
        self.state = State()
        self.on_change: Callable[[], None] = lambda: None
        self.tp = TopicPartition(topic, 0)
        self._kafka = kafka
        self._next = 0
        self._lock = asyncio.Lock()

    async def catch_up(self) -> None:
        await catch_up(self._kafka, [self])

    async def write(self, entries: Mapping[bytes, Entry | None]) -> None:
        """Returns once the broker has them all. None takes back what was written under a key."""
        values = {key: state.encode(entry) if entry else None for key, entry in entries.items()}
        await write_or_fail(self._kafka, self.tp.topic, [(0, *pair, []) for pair in values.items()])

    async def read_to(self, end: int) -> None:
        async with self._lock:
            if end <= self._next:
                return
            for record in await self._kafka.scanner.read({self.tp: range(self._next, end)}):
                if not self.state.apply(record.key, record.value):
                    log.warning("a state record is not understood", topic=self.tp.topic, offset=record.offset)
            self._next = end
        self.on_change()


async def catch_up(kafka: KafkaClients, logs: Sequence[StateLog]) -> None:
    ends = await kafka.cluster.ends([state_log.tp for state_log in logs])
    for state_log in logs:
        await state_log.read_to(ends[state_log.tp])
