"""What a route, a scheduler and a failure router share: they read partitions, and write copies."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable
from itertools import groupby
from operator import attrgetter
from typing import TYPE_CHECKING, Generic, NamedTuple, TypeVar

from siding.core.actions import Actions
from siding.core.names import Names
from siding.core.progress.checkpoint import Checkpoint
from siding.core.progress.partition import Partition, Phase
from siding.core.record import Now, Record, TopicPartition
from siding.core.retry.forward import Forward
from siding.core.stats import RouteStats

if TYPE_CHECKING:
    from siding.core.progress.group import Group

_REWRITE_SECONDS = 1.0
# How often to look whether a full partition has room again: at most, and at least.
_ROOM_INTERVAL, _IDLE_ROOM_INTERVAL = 0.02, 0.25

_partition = attrgetter("partition")


class ReaderActions(Actions):
    stop_fetching: list[Partition] = []  # comes before `start_fetching`
    start_fetching: list[Partition] = []  # each from its next offset; answer with `records_read`
    write: list[Forward] = []  # answer with `writes_ended`
    hurry: bool = False  # a record waits for that answer


class WriteError(NamedTuple):
    name: str  # Kafka's name for it
    text: str
    too_large: bool = False  # the topic refuses the record even alone and compressed


A = TypeVar("A", bound=ReaderActions)


class Reader(ABC, Generic[A]):
    """Its group gives it partitions, and commits what it has finished."""

    def __init__(self, group: Group, actions: type[A], gather_seconds: float = 0.0) -> None:
        self._gather_seconds = gather_seconds
        self.group = group
        self.partitions: dict[TopicPartition, Partition] = {}
        self.stats: dict[Names, RouteStats] = {}  # of each route that it works for
        self._new_actions = actions
        self._actions = actions()  # gathered until the next step
        self._fetching: set[Partition] = set()
        self._not_fetching: dict[Partition, int] = {}  # each with the time from which its records are needed
        self._look_for_room_at = 0.0
        self._unconfirmed: set[Forward] = set()
        self._unwritten: dict[float, list[Forward]] = {}  # by the time at which they are written
        self._gather_until = 0.0

    # Events from the driver.

    def records_read(self, partition: Partition, records: list[Record], end: int, now: Now) -> None:
        """The log holds no other record below `end`. Those that find no room are fetched again later."""
        if partition not in self._fetching:
            return
        taken, all_fit = partition.take(records, end, needed=False)
        if not all_fit:
            needed_from = self._needed_from(records[len(taken)])
            if self._is_needed(partition, needed_from, now):
                more, all_fit = partition.take(records, end, needed=True)
                taken += more
        if not all_fit:
            self._stop_fetching(partition)
            self._not_fetching[partition] = needed_from
        if taken:
            self._arrived(partition, taken, now)

    def is_fetching(self, partition: Partition) -> bool:
        return partition in self._fetching

    def out_of_range(self, partition: Partition) -> None:
        """The log no longer has the partition's next offset."""
        if partition in self._fetching:
            self._stop_fetching(partition)
            self.group.locate(partition)
            self._actions.wake.append(self.group)

    def writes_ended(
        self, confirmed: list[Forward], refused: list[tuple[Forward, WriteError]], now: Now
    ) -> None:
        self._unconfirmed.difference_update(confirmed)
        self._copied(confirmed)
        for forward in confirmed:
            if forward.history is not None and forward.history.reason:
                self._note_dead_letter(forward)
            if forward.has_crashed:
                self._commit_now()
        for forward, error in refused:
            self._unconfirmed.remove(forward)
            if forward.record.partition.owned:
                self._write_again(forward, error, now)

    def step(self, now: Now) -> A:
        self._work(now)
        actions, self._actions = self._actions, self._new_actions()
        if self._not_fetching:
            self._fetch_where_there_is_room(actions, now)
        if self._unwritten:
            for time in [time for time in self._unwritten if time <= now.steady]:
                actions.write += [f for f in self._unwritten.pop(time) if self._is_still_wanted(f)]
            if self._unwritten:
                actions.wait_at_most(min(self._unwritten) - now.steady)
        return actions

    # Events and questions from the group.

    def assigned(self, partition: Partition, inherited: Checkpoint, now: Now) -> None:
        self.partitions[partition.tp] = partition

    def located(self, partition: Partition, extent: range, now: Now) -> None:
        """`extent` is the offsets that the log holds. Reading goes on within them."""
        if (first := partition.offsets.next) < extent.start:
            for names, stats in self.stats.items():
                if queue := names.queue(partition.topic):
                    stats.lost[queue] += extent.start - first
            where = {**partition.tp._asdict(), "first": first, "last": extent.start - 1}
            self._actions.log("error", "records were deleted before they were read", **where)
            partition.offsets.reach(extent.start)
        self._not_fetching[partition] = 0

    def committed(self, partition: Partition) -> bool:
        """Returns whether it was waiting for that."""
        if partition in self._not_fetching:
            self._look_for_room_at = 0.0
        return partition in self._not_fetching

    def revoked(self, partitions: list[Partition], now: Now) -> None:
        """Nothing new may start for these."""
        for partition in partitions:
            self._not_fetching.pop(partition, None)
            if partition in self._fetching:
                self._stop_fetching(partition)

    def closed(self, partition: Partition) -> None:
        del self.partitions[partition.tp]

    def busy_partitions(self) -> set[Partition]:
        """Those with work under way, which a last commit should wait for."""
        return {forward.record.partition for forward in self._unconfirmed}

    def partitions_with(self, assigned: TopicPartition) -> list[TopicPartition]:
        """What it serves when Kafka assigns it this partition."""
        return [assigned]

    def first_offset(self, tp: TopicPartition) -> int:
        """Where a partition without a commit starts."""
        return 0

    @property
    def commits_hold(self) -> bool:
        """Whether its commits are to tell the next owner of a hold."""
        return False

    # What each kind of reader fills in.

    @abstractmethod
    def _arrived(self, partition: Partition, records: list[Record], now: Now) -> None:
        """The records are new, and count as unfinished until the partition is told otherwise."""

    def _copied(self, confirmed: list[Forward]) -> None:
        for partition, records in groupby([forward.record for forward in confirmed], _partition):
            partition.finish(list(records))

    def _work(self, now: Now) -> None:
        """Adds to `_actions` whatever can be done now, apart from reading and writing."""

    def _needed_from(self, record: Record) -> int:
        """The time, in epoch milliseconds, until which the record would only wait."""
        return 0

    def _is_needed(self, partition: Partition, needed_from: int, now: Now) -> bool:
        """Records that are needed now get more of the read-ahead than those that would only wait."""
        return needed_from <= now.wall_ms

    # Reading and writing.

    def _stop_fetching(self, partition: Partition) -> None:
        self._fetching.remove(partition)
        self._actions.stop_fetching.append(partition)

    def _fetch_where_there_is_room(self, actions: A, now: Now) -> None:
        if now.steady < self._look_for_room_at:
            actions.wait_at_most(self._look_for_room_at - now.steady)
            return
        self._look_for_room_at = now.steady + _ROOM_INTERVAL
        for partition, needed_from in list(self._not_fetching.items()):
            if partition.phase is Phase.OPEN and partition.has_room(
                self._is_needed(partition, needed_from, now)
            ):
                del self._not_fetching[partition]
                self._fetching.add(partition)
                partition.expect_records()
                actions.start_fetching.append(partition)
        if self._not_fetching:
            # Other readers may free the room, and this one is not told.
            actions.wait_at_most(_IDLE_ROOM_INTERVAL)

    def _write_now(self, forwards: Iterable[Forward]) -> None:
        writable = [forward.writable() for forward in forwards]
        self._unconfirmed.update(writable)
        self._actions.write += writable

    def _write_soon(self, forward: Forward, now: Now) -> None:
        if self._gather_until <= now.steady:
            self._gather_until = now.steady + self._gather_seconds
        self._write_at(self._gather_until, forward.writable())

    def _write_at(self, time: float, forward: Forward) -> None:
        self._unconfirmed.add(forward)
        self._unwritten.setdefault(time, []).append(forward)

    def _is_still_wanted(self, forward: Forward) -> bool:
        if not forward.record.partition.owned:
            self._unconfirmed.remove(forward)
        return forward in self._unconfirmed

    def _write_again(self, forward: Forward, error: WriteError, now: Now) -> None:
        names = forward.names
        self.stats[names].forward_errors[error.name] += 1
        if error.too_large and not (forward.history and forward.history.stub):
            self._write_now([forward.stub()])
            return
        self._actions.log(
            "error",
            "a copy was refused; its record stays uncommitted and the copy is tried again",
            topic=names.source,
            group=names.group,
            to=forward.topic,
            error=f"{error.name}: {error.text}",
        )
        # Rounded, so that copies that were refused together are written together.
        self._write_at(round(now.steady + _REWRITE_SECONDS, 1), forward)

    def _note_dead_letter(self, forward: Forward) -> None:
        names, dead = forward.names, forward.history
        assert dead
        self.stats[names].dead(dead)
        self._actions.log(
            "warning",
            "dead letter",
            topic=names.source,
            group=names.group,
            partition=dead.partition,
            offset=dead.offset,
            cause=dead.cause,
            reason=dead.reason,
            attempts=dead.attempts,
        )

    def _commit_now(self) -> None:
        self.group.commit_now()
        self._actions.wake.append(self.group)
