"""Reads partitions as far as the read-ahead has room, and stops those that are full."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial

from confluent_kafka import Consumer

from siding import tasks
from siding.core.partition import Partition
from siding.core.record import Record
from siding.kafka.reader import Chunk, Reader, Tap

_RESUME_INTERVAL = 0.02


class Recipient(ABC):
    looks_per_wait = 50  # how often the reader looks for records while they flow

    @abstractmethod
    def arrived(self, partition: Partition, records: list[Record]) -> None:
        """Each record is in the partition's ledger, and stays there until it is finished."""

    @abstractmethod
    def starving(self) -> bool:
        """Whether work may soon stand still for want of records."""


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
        self._stopped: set[Partition] = set()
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
        return {tap: partition.ledger.next for partition, tap in self._taps.items()} if ran_dry else {}

    def replace_reader(self) -> None:
        replaced, self._reader = self._reader, self._new_reader()
        tasks.spawn(replaced.close())
        self._stopped.update(self._taps)
        self._taps.clear()
        self.resume_where_possible()

    def add(self, partition: Partition) -> None:
        self.out_of_range.discard(partition)
        self._stopped.add(partition)

    def remove(self, partition: Partition) -> None:
        self.out_of_range.discard(partition)
        self._stopped.discard(partition)
        if self._taps.pop(partition, None):
            self._reader.stop(partition.place)

    def resume_where_possible(self) -> None:
        if self._timer:
            self._timer.cancel()
        starving = self._recipient.starving()
        # Reading waits for the commit that marks the partition open: a death before it would leave no trace.
        for partition in [p for p in self._stopped if p.committed.open and p.has_room(starving)]:
            self._stopped.remove(partition)
            tap = self._taps[partition] = Tap(partition, partition.ledger.next)
            self._reader.start(tap)
        self._timer = None
        self._check_again_soon()

    def _take(self, chunks: list[Chunk]) -> None:
        starving = self._recipient.starving()
        any_taken = False
        for tap, records, end, out_of_range in chunks:
            partition = tap.partition
            if self._taps.get(partition) is not tap:
                continue
            taken, all_fit = partition.take(records, end, starving)
            if taken:
                any_taken = True
                self._recipient.arrived(partition, taken)
            if out_of_range:
                self.remove(partition)
                self.out_of_range.add(partition)
                self._on_out_of_range()
            elif not all_fit:
                self.remove(partition)
                self.add(partition)
                self._check_again_soon()
        if not (any_taken and self._paced):
            self.want_more()

    def _check_again_soon(self) -> None:
        if self._stopped and self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(_RESUME_INTERVAL, self.resume_where_possible)
