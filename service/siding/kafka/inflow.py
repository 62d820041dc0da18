"""Reads partitions as far as the read-ahead has room, and stops those that are full."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial

from confluent_kafka import Consumer

from siding import clock, tasks
from siding.core.progress.partition import Partition
from siding.core.record import Record
from siding.kafka.fetcher import Chunk, Reader, Tap

_RESUME_INTERVAL = 0.02


class Recipient(ABC):
    looks_per_wait = 50  # how often the reader looks for records while they flow

    @abstractmethod
    def arrived(self, partition: Partition, records: list[Record]) -> None:
        """Each record is in the partition's offsets, and stays there until it is finished."""

    def starving(self, topic: str) -> bool:
        """Whether work may soon stand still for want of the topic's records."""
        return True

    def needed_from(self, record: Record) -> int:
        """The time, in epoch milliseconds, until which the record would only wait."""
        return 0


class Inflow:
    def __init__(
        self,
        new_consumer: Callable[[], Consumer],
        idle_wait: float,
        recipient: Recipient,
        paced: bool,
        on_out_of_range: Callable[[], None],
    ) -> None:
        """With `paced`, the recipient calls `want_more` once it has worked through what it got."""
        self.out_of_range: set[Partition] = set()  # until they are added again
        self._recipient = recipient
        self._on_out_of_range = on_out_of_range
        self._taps: dict[Partition, Tap] = {}
        self._stopped: dict[Partition, int] = {}  # with when their next records are needed
        self._timer: asyncio.TimerHandle | None = None
        self._paced = paced
        self._new_reader = partial(Reader, new_consumer, idle_wait, recipient.looks_per_wait, self._take)
        self._reader = self._new_reader()

    def want_more(self) -> None:
        self._reader.want_more()

    async def close(self) -> None:
        await self._reader.close()

    def positions(self) -> dict[Tap, int]:
        """How far each partition that is being read has come. Empty while the reader has a backlog."""
        ran_dry, self._reader.ran_dry = self._reader.ran_dry, False
        return {tap: partition.offsets.next for partition, tap in self._taps.items()} if ran_dry else {}

    def replace_reader(self) -> None:
        replaced, self._reader = self._reader, self._new_reader()
        tasks.spawn(replaced.close())
        self._stopped |= dict.fromkeys(self._taps, 0)
        self._taps.clear()
        self.resume_where_possible()

    def add(self, partition: Partition, needed_from: int = 0) -> None:
        self.out_of_range.discard(partition)
        self._stopped[partition] = needed_from

    def remove(self, partition: Partition) -> None:
        self.out_of_range.discard(partition)
        self._stopped.pop(partition, None)
        if self._taps.pop(partition, None):
            self._reader.stop(partition.tp)

    def resume_where_possible(self) -> None:
        if self._timer:
            self._timer.cancel()
        needed = self._needed(self._stopped)
        # Reading waits for the commit that marks the partition open: a death before it would leave no trace.
        for partition in [p for p in self._stopped if p.committed.open and p.has_room(p in needed)]:
            del self._stopped[partition]
            tap = self._taps[partition] = Tap(partition, partition.offsets.next)
            self._reader.start(tap)
        self._timer = None
        self._check_again_soon()

    def _take(self, chunks: list[Chunk]) -> None:
        times = {c.tap.partition: self._recipient.needed_from(c.records[0]) for c in chunks if c.records}
        needed = self._needed(times)
        any_taken = False
        for tap, records, end, out_of_range in chunks:
            partition = tap.partition
            if self._taps.get(partition) is not tap:
                continue
            taken, all_fit = partition.take(records, end, partition in needed)
            if taken:
                any_taken = True
                self._recipient.arrived(partition, taken)
            if out_of_range:
                self.remove(partition)
                self.out_of_range.add(partition)
                self._on_out_of_range()
            elif not all_fit:
                self.remove(partition)
                self.add(partition, times[partition])
                self._check_again_soon()
        if not (any_taken and self._paced):
            self.want_more()

    def _needed(self, needed_from: dict[Partition, int]) -> set[Partition]:
        """Those whose next records could be worked on now, and are missed."""
        wall_ms = clock.now().wall_ms
        starving = set(filter(self._recipient.starving, {partition.topic for partition in needed_from}))
        return {
            p for p, time in needed_from.items() if time <= wall_ms and p.topic in starving and not p.paused
        }

    def _check_again_soon(self) -> None:
        if self._stopped and self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(_RESUME_INTERVAL, self.resume_where_possible)
