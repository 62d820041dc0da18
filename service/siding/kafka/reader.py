"""Fetches records on a thread of its own, and hands them to the event loop in lists."""

import asyncio
import threading
from collections.abc import Callable
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

import structlog
from confluent_kafka import Consumer, KafkaError, TopicPartition

from siding import tasks
from siding.core.errors import SetupError
from siding.core.partition import Partition
from siding.core.record import Place, Record
from siding.kafka import messages
from siding.kafka.errors import translate

log = structlog.get_logger()

_LIST_LENGTH = 1000
_UNASKED_INTERVAL = 0.1


@dataclass(eq=False)
class Tap:
    """One spell of reading a partition. What an earlier spell still delivers can be told apart."""

    partition: Partition
    offset: int


class Chunk(NamedTuple):
    tap: Tap
    records: list[Record]
    end: int  # nothing more will come below this offset
    out_of_range: bool


class Reader:
    """Pulls the next list when it is wanted, and otherwise ten times a second.

    A fast handler so keeps the read-ahead short. Under a slow one the partitions fill up and are stopped one
    by one, so that a long backlog in one does not keep the others waiting in the client's shared queue.
    """

    def __init__(self, consumer: Consumer, idle_wait: float, deliver: Callable[[list[Chunk]], None]) -> None:
        self._consumer = consumer
        self._idle_wait = idle_wait
        self._deliver = deliver
        self._loop = asyncio.get_running_loop()
        self._changes: SimpleQueue[tuple[Place, Tap | None] | None] = SimpleQueue()
        self._taps: dict[Place, Tap] = {}
        self._wanted = threading.Event()
        self._ended = tasks.spawn_thread("reader", self._run)

    def start(self, tap: Tap) -> None:
        self._changes.put((tap.partition.place, tap))
        self.want_more()

    def stop(self, place: Place) -> None:
        self._changes.put((place, None))

    def want_more(self) -> None:
        if not self._wanted.is_set():
            self._wanted.set()

    async def close(self) -> None:
        self._changes.put(None)
        self.want_more()
        await self._ended.wait()

    def _run(self) -> None:
        while True:
            self._wanted.wait(_UNASKED_INTERVAL)
            if not self._apply_changes():
                self._consumer.close()
                return
            pulled = messages.pull(self._consumer, _LIST_LENGTH, self._idle_wait if self._taps else 0)
            if chunks := self._chunks(pulled):
                self._wanted.clear()
                self._loop.call_soon_threadsafe(self._deliver, chunks)

    def _apply_changes(self) -> bool:
        """Returns False once the reader is closed."""
        changes: dict[Place, Tap | None] = {}
        try:
            while (change := self._changes.get(not (self._taps or changes), 1.0)) is not None:
                changes[change[0]] = change[1]
            return False
        except Empty:
            pass
        # Assigning anew fetches at once, where the client's resume may take a second.
        if stops := [TopicPartition(*place) for place in changes if self._taps.pop(place, None)]:
            self._consumer.incremental_unassign(stops)
        if starts := {place: tap for place, tap in changes.items() if tap}:
            self._taps |= starts
            self._consumer.incremental_assign([TopicPartition(*p, tap.offset) for p, tap in starts.items()])
        return True

    def _chunks(self, pulled: list[Any]) -> list[Chunk]:
        chunks = []
        for place, run, events in messages.runs(pulled):
            end, out_of_range = self._read_events(place, events)
            if tap := self._taps.get(place):
                records = messages.records_of(run, tap.partition)
                end = max(end, records[-1].offset + 1 if records else 0)
                chunks.append(Chunk(tap, records, end, out_of_range))
        return chunks

    def _read_events(self, place: Place, events: list[Any]) -> tuple[int, bool]:
        end, out_of_range = 0, False
        for event in events:
            error = event.error()
            if error.code() == KafkaError._PARTITION_EOF:
                # Transaction markers take offsets, so the end may lie beyond the last record.
                end = event.offset()
            elif error.code() == KafkaError._AUTO_OFFSET_RESET:
                out_of_range = True
            elif error.code() != KafkaError.GROUP_AUTHORIZATION_FAILED:
                trouble = translate(f"read {place.topic}", error)
                if error.fatal() or isinstance(trouble, SetupError):
                    raise trouble
                log.warning("reading failed, and is tried again", topic=place.topic, error=error.str())
        return end, out_of_range
