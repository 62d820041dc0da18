"""The waiting records of one topic's partitions, which take turns."""

from collections.abc import Callable, Iterator

from siding.core.delivery.key_queue import KeyQueue
from siding.core.progress.partition import Partition
from siding.core.record import Call, Record


class Backlog:
    def __init__(self, ordering: str) -> None:
        self._ordering = ordering
        self._lanes: dict[Partition, KeyQueue] = {}
        self._turns: dict[Partition, KeyQueue] = {}  # those with a ready record, next first

    def __bool__(self) -> bool:
        return bool(self._turns)

    def has_ready(self, count: int) -> bool:
        for lanes in self._turns.values():
            count -= len(lanes.ready)
            if count <= 0:
                return True
        return False

    def add(self, partition: Partition, records: list[Record]) -> None:
        if partition not in self._lanes:
            self._lanes[partition] = KeyQueue(self._ordering)
        self._lanes[partition].add(records)
        self.update_turn(partition)

    def take(self, most_calls: int, batch: int) -> list[Call]:
        calls: list[Call] = []
        while self._turns and len(calls) < most_calls:
            partition = next(iter(self._turns))
            calls += self._turns.pop(partition).take(most_calls - len(calls), batch)
            self.update_turn(partition)
        return calls

    def next_up(self) -> Record:
        return next(iter(self._turns.values())).ready[0]

    def newest(self) -> Iterator[Record]:
        """The last ready record of each partition."""
        return (lanes.ready[-1] for lanes in self._turns.values())

    def take_newest(self, partition: Partition) -> Call:
        call = [self._lanes[partition].ready.pop()]
        self.update_turn(partition)
        return call

    def release(self, partition: Partition, records: list[Record]) -> None:
        if lanes := self._lanes.get(partition):
            lanes.release(records)
            self.update_turn(partition)

    def put_back(self, partition: Partition, records: list[Record]) -> None:
        if lanes := self._lanes.get(partition):
            lanes.put_back(records)
            self.update_turn(partition)

    def remove(self, partition: Partition, unwanted: Callable[[Record], bool]) -> list[Record]:
        lanes = self._lanes.get(partition)
        removed = lanes.remove(unwanted) if lanes else []
        self.update_turn(partition)
        return removed

    def drop(self, partition: Partition) -> None:
        self._lanes.pop(partition, None)
        self._turns.pop(partition, None)

    def update_turn(self, partition: Partition) -> None:
        lanes = self._lanes.get(partition)
        if lanes and lanes.ready and not partition.paused:
            self._turns[partition] = lanes
        else:
            self._turns.pop(partition, None)
