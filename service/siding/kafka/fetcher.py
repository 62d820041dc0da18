"""Fetches the records of given partitions, and hands them on in lists."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple

import structlog
from confluent_kafka import Consumer, KafkaError
from confluent_kafka import TopicPartition as ClientPartition

from siding import tasks
from siding.core.errors import SetupError
from siding.core.progress.partition import Partition
from siding.core.record import Record, TopicPartition
from siding.kafka import messages
from siding.kafka.errors import translate

log = structlog.get_logger()

_LIST_LENGTH = 1000
_FLOW_SECONDS = 0.06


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
    """Takes the next list when it is wanted, and otherwise after each `idle_wait`.

    A fast handler so keeps the read-ahead short. Under a slow one the partitions fill up and are stopped one
    by one, so that a long backlog in one does not keep the others waiting in the client's shared queue.

    While records flow, the event loop looks for them itself: handing the interpreter's lock to another
    thread and back costs more than a short list does. A thread only waits for the flow to start.
    """

    def __init__(
        self,
        new_consumer: Callable[[], Consumer],
        idle_wait: float,
        looks_per_wait: int,
        deliver: Callable[[list[Chunk]], None],
    ) -> None:
        self._consumer = new_consumer()
        self._idle_wait = idle_wait
        self._look_interval = idle_wait / looks_per_wait
        self._deliver = deliver
        self._changes: dict[TopicPartition, Tap | None] = {}
        self._taps: dict[TopicPartition, Tap] = {}
        self._wanted, self._changed = asyncio.Event(), asyncio.Event()
        self._closing = False
        self.ran_dry = False  # the client had nothing to give, at some time since this was cleared
        self._task = tasks.spawn(self._run())
        self.want_more = self._wanted.set

    def start(self, tap: Tap) -> None:
        self._changes[tap.partition.tp] = tap
        self._changed.set()
        self.want_more()

    def stop(self, tp: TopicPartition) -> None:
        self._changes[tp] = None

    async def close(self) -> None:
        self._closing = True
        self._changed.set()
        await self._task

    async def _run(self) -> None:
        loop, thread = asyncio.get_running_loop(), ThreadPoolExecutor(1, "reader")
        flowing_until = 0.0
        while not self._closing:
            if self._changes:
                changes, self._changes = self._changes, {}
                self._changed.clear()
                await loop.run_in_executor(thread, self._apply, changes)
            if not self._taps:
                await tasks.wait_for(self._changed, 1.0)
            if loop.time() < flowing_until or not self._taps:
                pulled = self._consumer.consume(_LIST_LENGTH, 0)
            else:
                pulled = await loop.run_in_executor(thread, self._wait_for_flow)
            self.ran_dry |= not pulled
            if chunks := self._chunks(pulled):
                flowing_until = loop.time() + _FLOW_SECONDS
                self._wanted.clear()
                self._deliver(chunks)
                await tasks.wait_for(self._wanted, self._idle_wait)
            if loop.time() < flowing_until:
                await asyncio.sleep(0 if len(pulled) >= _LIST_LENGTH else self._look_interval)
        await loop.run_in_executor(thread, self._consumer.close)
        thread.shutdown(wait=False)

    def _wait_for_flow(self) -> list[Any]:
        pulled: list[Any] = []
        while not (pulled or self._changes or self._closing):
            pulled = messages.pull(self._consumer, _LIST_LENGTH, self._idle_wait)
            self.ran_dry |= not pulled
        return pulled

    def _apply(self, changes: dict[TopicPartition, Tap | None]) -> None:
        # Assigning anew fetches at once, where the client's resume may take a second.
        if stops := [ClientPartition(*tp) for tp in changes if self._taps.pop(tp, None)]:
            self._consumer.incremental_unassign(stops)
        if starts := {tp: tap for tp, tap in changes.items() if tap}:
            self._taps |= starts
            self._consumer.incremental_assign([ClientPartition(*p, tap.offset) for p, tap in starts.items()])

    def _chunks(self, pulled: list[Any]) -> list[Chunk]:
        chunks = []
        for tp, run, events in messages.runs(pulled):
            end, out_of_range = self._read_events(tp, events)
            if tap := self._taps.get(tp):
                records = messages.records_of(run, tap.partition)
                end = max(end, records[-1].offset + 1 if records else 0)
                chunks.append(Chunk(tap, records, end, out_of_range))
        return chunks

    def _read_events(self, tp: TopicPartition, events: list[Any]) -> tuple[int, bool]:
        end, out_of_range = 0, False
        for event in events:
            error = event.error()
            if error.code() == KafkaError._PARTITION_EOF:
                # Transaction markers take offsets, so the end may lie beyond the last record.
                end = event.offset()
            elif error.code() == KafkaError._AUTO_OFFSET_RESET:
                out_of_range = True
            elif error.code() != KafkaError.GROUP_AUTHORIZATION_FAILED:
                trouble = translate(f"read {tp.topic}", error)
                if error.fatal() or isinstance(trouble, SetupError):
                    raise trouble
                log.warning("reading failed, and is tried again", topic=tp.topic, error=error.str())
        return end, out_of_range
