"""Fetches the partitions of any number of routes with one consumer, and hands their records on in lists."""

import asyncio
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Protocol

import structlog
from confluent_kafka import Consumer, KafkaError
from confluent_kafka import TopicPartition as ClientPartition

from siding import tasks
from siding.core.errors import SetupError, SidingError
from siding.core.progress.partition import Partition
from siding.core.record import Record, TopicPartition
from siding.kafka import messages
from siding.kafka.client import replacing
from siding.kafka.errors import translate

log = structlog.get_logger()

_LIST_LENGTH = 1000
# A route that wants records may have to get past many lists of other routes' records.
_LISTS_A_ROUND = 4
_FLOW_SECONDS = 0.06
_COMPARE_INTERVAL = 0.25
# How long the thread waits for records before it looks for changes, and the longest that a list is put off.
_WAIT_SECONDS = 0.1


class Recipient(Protocol):
    @property
    def wants_records(self) -> bool:
        """False while it has plenty. It wakes the fetcher when that changes."""

    def records_read(self, partition: Partition, records: list[Record], end: int) -> None:
        """Nothing more will come below `end`."""

    def out_of_range(self, partition: Partition) -> None: ...

    def fetch_failed(self, partition: Partition, error: SidingError) -> None:
        """The client goes on trying."""


@dataclass(eq=False)
class FetchPosition:
    """A partition from a `start` to its `stop`. What the client delivers after the stop is dropped."""

    partition: Partition
    recipient: Recipient
    start: int


class Fetcher:
    """Takes the client's next list at once if any recipient wants records, and otherwise a little later.

    A fast handler so keeps the read-ahead short. Under a slow one the partitions fill up and are stopped one
    by one, so that a long backlog in one does not keep the others waiting in the client's shared queue.

    While records flow, the event loop looks for them itself: handing the interpreter's lock to another
    thread and back costs more than a short list does. A thread only waits for the flow to start.
    """

    def __init__(
        self,
        new_consumer: Callable[[], Consumer],
        look_interval: float,
        paced: bool,
        on_passed_over: Callable[[FetchPosition], None] | None = None,
    ) -> None:
        """Unless it is `paced`, it takes each list at once."""
        self._paced = paced
        self._on_passed_over = on_passed_over
        self._behind: dict[FetchPosition, int] = {}  # each with its next offset at the last comparison
        self._compare_at = 0.0
        self.positions: dict[TopicPartition, FetchPosition] = {}
        self.ran_dry = False  # the client had nothing to give, at some time since this was cleared
        self.is_waiting = False  # for a recipient to want records
        self._new_consumer = new_consumer
        self._look_interval = look_interval
        self._consumer = new_consumer()
        self._thread = ThreadPoolExecutor(1, "fetcher")
        self._recipients: Counter[Recipient] = Counter()
        self._assigned: dict[TopicPartition, FetchPosition] = {}  # as the client has them
        self._changed: set[TopicPartition] = set()
        self._probes: list[tuple[str, asyncio.Future[bool]]] = []
        self._woken = asyncio.Event()
        self._replace = self._closing = False
        self.wake = self._woken.set
        self._task = tasks.spawn(self._run())

    def start(self, partition: Partition, recipient: Recipient) -> None:
        self.positions[partition.tp] = FetchPosition(partition, recipient, partition.offsets.next)
        self._recipients[recipient] += 1
        self._changed.add(partition.tp)
        self.wake()

    def stop(self, partition: Partition) -> None:
        recipient = self.positions.pop(partition.tp).recipient
        self._recipients[recipient] -= 1
        if not self._recipients[recipient]:
            del self._recipients[recipient]
        self._changed.add(partition.tp)

    def replace(self) -> None:
        self._replace = True
        self.wake()

    async def sees_brokers(self, topic: str) -> bool:
        answer: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        self._probes.append((topic, answer))
        self.wake()
        return await answer

    async def close(self) -> None:
        self._closing = True
        self.wake()
        await self._task

    async def _run(self) -> None:
        """Only this task uses the client, or lends it to the thread: a second caller would block."""
        loop, flowing_until, lists = asyncio.get_running_loop(), 0.0, 0
        while not self._closing:
            if self._has_chores():
                await self._do_chores()
            if not self.positions:
                self._woken.clear()
                await tasks.wait_for(self._woken, 1.0)
            if loop.time() < flowing_until or not self._assigned:
                pulled = self._consumer.consume(_LIST_LENGTH, 0)
            else:
                pulled = await loop.run_in_executor(self._thread, self._wait_for_flow)
            self.ran_dry |= not pulled
            if pulled:
                flowing_until = loop.time() + _FLOW_SECONDS
                self._deliver(pulled)
                if len(pulled) < _LIST_LENGTH and loop.time() >= self._compare_at:
                    self._compare_at = loop.time() + _COMPARE_INTERVAL
                    self._find_passed_over()
                if self._paced and not any(recipient.wants_records for recipient in self._recipients):
                    self._woken.clear()
                    self.is_waiting = True
                    await tasks.wait_for(self._woken, _WAIT_SECONDS)
                    self.is_waiting = False
            lists += 1
            if len(pulled) < _LIST_LENGTH and loop.time() < flowing_until:
                await asyncio.sleep(self._look_interval)
            elif not self._paced or lists >= min(len(self._recipients), _LISTS_A_ROUND):
                lists = 0
                await asyncio.sleep(0)
        replacing.close_in_background(self._consumer)
        self._thread.shutdown(wait=False)

    def _has_chores(self) -> bool:
        return bool(self._changed or self._probes or self._replace or self._closing)

    async def _do_chores(self) -> None:
        in_thread = asyncio.get_running_loop().run_in_executor
        if self._replace:
            self._replace = False
            with suppress(SetupError):  # a certificate's file is being replaced; the fault will show again
                self._renew(await in_thread(self._thread, self._new_consumer))
        while self._probes:
            topic, answer = self._probes.pop()
            seen = await in_thread(self._thread, replacing.sees_brokers, self._consumer, topic)
            if not answer.done():
                answer.set_result(seen)
        changed, self._changed = self._changed, set()
        stops = [ClientPartition(*tp) for tp in changed if self._assigned.pop(tp, None)]
        starts = {tp: self.positions[tp] for tp in changed if tp in self.positions}
        self._assigned |= starts
        await in_thread(
            self._thread, self._assign, stops, [ClientPartition(*tp, p.start) for tp, p in starts.items()]
        )

    def _renew(self, consumer: Consumer) -> None:
        replacing.close_in_background(self._consumer)
        self._consumer, self._assigned = consumer, {}
        for tp, position in self.positions.items():
            position.start = position.partition.offsets.next
            self._changed.add(tp)

    def _assign(self, stops: list[ClientPartition], starts: list[ClientPartition]) -> None:
        # Assigning anew fetches at once, where the client's resume may take a second.
        if stops:
            self._consumer.incremental_unassign(stops)
        if starts:
            self._consumer.incremental_assign(starts)

    def _wait_for_flow(self) -> list[Any]:
        pulled: list[Any] = []
        while not (pulled or self._has_chores()):
            pulled = messages.pull(self._consumer, _LIST_LENGTH, _WAIT_SECONDS)
            self.ran_dry |= not pulled
        return pulled

    def _find_passed_over(self) -> None:
        """Call it when all that was fetched is delivered. Each fetch tells where its partitions end."""
        if self._on_passed_over is None:
            return
        before, self._behind = self._behind, {}
        for tp in self._assigned.keys() - self._changed:
            position = self._assigned[tp]
            _, end = self._consumer.get_watermark_offsets(ClientPartition(*tp), cached=True)
            if position.partition.offsets.next < end:
                self._behind[position] = position.partition.offsets.next
        for position, offset in self._behind.items():
            if before.get(position) == offset:
                self._on_passed_over(position)

    def _deliver(self, pulled: list[Any]) -> None:
        for tp, run, events in messages.runs(pulled):
            position = self.positions.get(tp)
            if position is not self._assigned.get(tp):
                position = None
            end, errors = run[-1].offset() + 1 if run else 0, []
            for event in events:
                if (error := event.error()).code() == KafkaError._PARTITION_EOF:
                    end = max(end, event.offset())  # transaction markers take offsets too
                else:
                    errors.append(error)
            if position:
                position.recipient.records_read(
                    position.partition, messages.records_of(run, position.partition), end
                )
            for error in errors:
                _report(error, tp, position)


def _report(error: KafkaError, tp: TopicPartition, position: FetchPosition | None) -> None:
    if error.fatal():
        raise translate(f"read {tp.topic}", error)
    if position and error.code() == KafkaError._AUTO_OFFSET_RESET:
        position.recipient.out_of_range(position.partition)
    elif position:
        log.warning("reading failed, and is tried again", topic=tp.topic, error=error.str())
        position.recipient.fetch_failed(position.partition, translate(f"read {tp.topic}", error))
