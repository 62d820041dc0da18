"""The fetchers for one kind of topic. Mostly there is one; two things can call for more.

A consumer can be at only one offset of a partition, so two routes that read the same one need a fetcher each.

A fetch takes only a little from each partition, so that it can serve many. The broker makes an exception for
a larger record batch only if no partition before it in the request has anything. So a partition that is
passed over moves to a fetcher that takes more, until it is next stopped.
"""

from collections.abc import Callable
from contextlib import suppress

from confluent_kafka import Consumer

from siding.core.errors import SetupError
from siding.core.progress.partition import Partition
from siding.kafka.fetcher import Fetcher, FetchPosition, Recipient


class FetcherPool:
    def __init__(self, new_consumer: Callable[[bool], Consumer], look_interval: float, paced: bool) -> None:
        """`new_consumer` is told whether it is for large batches. The rest is for each `Fetcher`."""
        self._new_consumer = new_consumer
        self._look_interval = look_interval
        self._paced = paced
        self._ordinary: list[Fetcher] = []
        self._large: list[Fetcher] = []
        self._of: dict[Partition, Fetcher] = {}

    @property
    def all(self) -> list[Fetcher]:
        return self._ordinary + self._large

    def open(self) -> None:
        """Connects ahead of the first partition."""
        if not self._ordinary:
            self._add_fetcher(large=False)

    def start(self, partition: Partition, recipient: Recipient, large: bool = False) -> None:
        free = (f for f in (self._large if large else self._ordinary) if partition.tp not in f.positions)
        self._of[partition] = fetcher = next(free, None) or self._add_fetcher(large)
        fetcher.start(partition, recipient)

    def stop(self, partition: Partition) -> None:
        if fetcher := self._of.pop(partition, None):
            fetcher.stop(partition)

    def wake_for(self, recipient: Recipient) -> None:
        for fetcher in self.all:
            if fetcher.is_waiting and recipient.wants_records:
                fetcher.wake()

    def _add_fetcher(self, large: bool) -> Fetcher:
        passed_over = None if large else self._move_to_large
        fetcher = Fetcher(lambda: self._new_consumer(large), self._look_interval, self._paced, passed_over)
        (self._large if large else self._ordinary).append(fetcher)
        return fetcher

    def _move_to_large(self, position: FetchPosition) -> None:
        ordinary = self._of[position.partition]
        with suppress(SetupError):  # a certificate's file is being replaced; the partition will come up again
            self.start(position.partition, position.recipient, large=True)
            ordinary.stop(position.partition)
