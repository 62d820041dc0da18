"""This process's part in one consumer group: what it subscribes to, and which partitions it has.

One rule decides which partitions are served: those that Kafka has assigned, of topics that a reader still
wants, with whatever that reader serves beside them. Any other partition is drained, committed and closed.
"""

import math
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

from siding.core.actions import Actions, Level
from siding.core.progress import checkpoint
from siding.core.progress.committer import CommitError, Committer, Refusal
from siding.core.progress.partition import Partition, Phase
from siding.core.progress.read_ahead import ReadAhead
from siding.core.progress.reader import Reader
from siding.core.record import Now, TopicPartition

LAST_COMMIT_SECONDS = 5.0
_LOCATE_AGAIN_SECONDS = 0.25
_DRAIN_POLL = 0.01


class GroupActions(Actions):
    subscribe: list[str] | None = None  # the whole new list; an empty one leaves the group
    locate: list[TopicPartition] = []  # answer with `located`
    commit: dict[Partition, tuple[int, str]] = {}  # offset and metadata; answer with `commit_ended`
    released: bool = False  # the revoked partitions are closed, so the rebalance may go on


class Location(NamedTuple):
    """What Kafka says about a partition."""

    topic_id: str
    extent: range  # the offsets that it holds
    commit: tuple[int, str] | None


class Group:
    def __init__(
        self, name: str, read_ahead: ReadAhead, drain_timeout: float, session_timeout: float
    ) -> None:
        self.name = name
        self.readers: dict[Partition, Reader[Any]] = {}  # has every partition that is not closed
        self.joined = False  # Kafka has given it an assignment, though that may be empty
        self._committer = Committer(session_timeout)
        self._read_ahead = read_ahead
        self._drain_timeout = drain_timeout
        self._actions = GroupActions()
        self._wanted_topics: dict[str, Reader[Any]] = {}
        self._short_drains: dict[str, float] = {}  # by topic, until the next step
        self._subscription: set[str] = set()
        self._assigned: set[TopicPartition] = set()
        self._changed = False
        self._revoking = False
        self._unopened: dict[TopicPartition, Reader[Any]] = {}
        self._out_of_range: set[Partition] = set()
        self._to_reopen: dict[Partition, None] = {}
        self._locating: set[TopicPartition] | None = None
        self._locate_at = 0.0
        self._deadlines: dict[Partition, float] = {}  # of those that are draining or closing

    # What readers ask.

    def subscribe(self, topic: str, reader: Reader[Any]) -> None:
        self._wanted_topics[topic] = reader
        self.reconsider()

    def unsubscribe(self, topic: str, drain_timeout: float = math.inf) -> None:
        """The topic leaves the subscription once its partitions have had their last commit."""
        if self._wanted_topics.pop(topic, None):
            self._short_drains[topic] = drain_timeout
            self.reconsider()

    def is_subscribed(self, topic: str) -> bool:
        return topic in self._wanted_topics

    def reconsider(self) -> None:
        """Which partitions are to be served may have changed."""
        self._changed = True

    def locate(self, partition: Partition) -> None:
        self._out_of_range.add(partition)

    def reopen(self, partitions: Iterable[Partition]) -> None:
        """They are closed without a last commit, and opened again if they are still assigned."""
        self._to_reopen |= dict.fromkeys(partitions)

    def commit_now(self) -> None:
        self._committer.hurry()

    def can_commit(self, now: Now) -> bool:
        return self._committer.can_commit(now.steady)

    # Events from the driver.

    def assigned(self, tps: Iterable[TopicPartition]) -> None:
        self.joined = True
        self._assigned.update(tps)
        self.reconsider()

    def revoked(self, tps: Iterable[TopicPartition]) -> None:
        """Kafka waits until a step says `released`."""
        self._assigned.difference_update(tps)
        self._revoking = True
        self.reconsider()

    def lost(self, now: Now, tps: Iterable[TopicPartition] | None = None) -> None:
        """Nothing more may be committed for these partitions, or for any if none are given.

        The client also calls a topic's partitions lost when that topic is gone. The member keeps the rest.
        """
        self._assigned = set() if tps is None else self._assigned.difference(tps)
        self.joined = bool(self._assigned)
        self._reconcile(now)
        if partitions := [partition for partition in self.readers if not partition.active]:
            self._log_partitions("warning", "partitions lost; their uncommitted work is repeated", partitions)
            self._close(partitions)

    def located(self, locations: Mapping[TopicPartition, Location], now: Now) -> None:
        """Partitions that are left out are asked for again."""
        if self._changed:
            self._reconcile(now)
        asked, self._locating = self._locating or set(), None
        for partition in [p for p in self._out_of_range if p.tp in asked and p.tp in locations]:
            self._out_of_range.remove(partition)
            self._go_on(partition, locations[partition.tp].extent, now)
            asked.remove(partition.tp)
        for tp in sorted(asked & locations.keys() & self._unopened.keys()):
            self._open(tp, locations[tp], now)
        if asked - locations.keys():
            self._locate_at = now.steady + _LOCATE_AGAIN_SECONDS

    def commit_ended(self, errors: Mapping[Partition, CommitError], now: Now) -> None:
        could_commit = self.can_commit(now)
        sent = self._committer.end(errors, now.steady)
        if self.can_commit(now) and not could_commit:
            self._actions.wake += dict.fromkeys(self.readers.values())
        stored = [p for p in sent if p.owned and p not in errors]
        for partition in stored:
            partition.committed, partition.committed_at = sent[partition], now.steady
            if partition.phase is Phase.OPENING:
                partition.phase = Phase.OPEN
            if self.readers[partition].committed(partition):
                self._actions.wake.append(self.readers[partition])
        if released := [p for p in stored if not p.committed.open]:
            self._log_partitions("info", "partitions released", released)
            self._close(released)
        for text in {error.text for error in errors.values() if error.refusal is Refusal.UNKNOWN}:
            self._actions.log("warning", "waiting for Kafka", error=text)
        if failed := {p: error for p, error in errors.items() if p.owned and not sent[p].open}:
            self._last_commit_failed(failed, now)

    def step(self, now: Now) -> GroupActions:
        while self._to_reopen:
            partition, _ = self._to_reopen.popitem()
            if partition.owned:
                self._drain(self.readers[partition], [partition], now.steady, now)
                self._close([partition])
        if self._changed:
            self._reconcile(now)
        if self._deadlines:
            self._end_drains(now)
        self._update_subscription()
        self._locate(now)
        if self.readers:
            self._actions.commit = self._committer.start(self.readers, now.steady)
            self._actions.wait_at_most(self._committer.wait(now.steady))
        if self._revoking and not self._deadlines:
            self._revoking, self._actions.released = False, True
        actions, self._actions = self._actions, GroupActions()
        return actions

    def _reconcile(self, now: Now) -> None:
        self._changed = False
        wanted = {
            tp: reader
            for assigned in self._assigned
            if (reader := self._wanted_topics.get(assigned.topic))
            for tp in reader.partitions_with(assigned)
        }
        unwanted: dict[Reader[Any], list[Partition]] = {}
        for partition, reader in self.readers.items():
            if partition.active and wanted.get(partition.tp) is not reader:
                unwanted.setdefault(reader, []).append(partition)
        for reader, partitions in unwanted.items():
            short = min(self._short_drains.get(partition.topic, math.inf) for partition in partitions)
            self._drain(reader, partitions, now.steady + min(short, self._drain_timeout), now)
        self._short_drains.clear()
        present = {partition.tp for partition in self.readers}
        self._unopened = {tp: reader for tp, reader in wanted.items() if tp not in present}
        if self._locating:
            # Another owner may commit before a revoked partition comes back, so the answer is of no use.
            self._locating.intersection_update(wanted)

    def _update_subscription(self) -> None:
        # Kafka would hand a topic's partitions on as soon as it leaves the subscription.
        leaving = self._subscription if self._deadlines else set()
        if (topics := leaving | self._wanted_topics.keys()) != self._subscription:
            self._subscription, self._actions.subscribe = topics, sorted(topics)
            self.joined &= bool(topics)

    def _locate(self, now: Now) -> None:
        if self._locating is None and (self._unopened or self._out_of_range):
            if now.steady < self._locate_at:
                self._actions.wait_at_most(self._locate_at - now.steady)
            else:
                self._locating = {*self._unopened, *(partition.tp for partition in self._out_of_range)}
                self._actions.locate = sorted(self._locating)

    def _open(self, tp: TopicPartition, location: Location, now: Now) -> None:
        reader = self._unopened.pop(tp)
        topic_id, extent, commit = location
        inherited, doubt = checkpoint.starting_point(commit, topic_id, extent, reader.first_offset(tp))
        if commit and doubt:
            offsets = {"committed": commit[0], "end": extent.stop, "start": inherited.offset}
            self._actions.log("warning", f"a commit is not used, because {doubt}", **tp._asdict(), **offsets)
        partition = Partition(tp, topic_id, inherited, self._read_ahead)
        self.readers[partition] = reader
        reader.assigned(partition, inherited, now)
        reader.located(partition, extent, now)
        self.commit_now()

    def _go_on(self, partition: Partition, extent: range, now: Now) -> None:
        """For a partition whose next offset the log no longer has."""
        reader = self.readers[partition]
        if partition.offsets.next > extent.stop:  # the log was truncated
            self.reopen([partition])
        else:
            reader.located(partition, extent, now)
            self._actions.wake.append(reader)

    def _drain(self, reader: Reader[Any], partitions: list[Partition], deadline: float, now: Now) -> None:
        for partition in partitions:
            partition.phase, self._deadlines[partition] = Phase.DRAINING, deadline
        self._out_of_range.difference_update(partitions)
        reader.revoked(partitions, now)
        self._actions.wake.append(reader)

    def _end_drains(self, now: Now) -> None:
        draining = [partition for partition in self._deadlines if partition.phase is Phase.DRAINING]
        busy = set().union(*(reader.busy_partitions() for reader in {self.readers[p] for p in draining}))
        late = [p for p in draining if p in busy and now.steady >= self._deadlines[p]]
        if late:
            self._log_partitions(
                "warning", "calls or copies outlast drain_timeout, so they are repeated", late
            )
        for partition in [*late, *(p for p in draining if p not in busy)]:
            partition.phase, self._deadlines[partition] = Phase.CLOSING, math.inf
            self.commit_now()
        if draining:
            self._actions.wait_at_most(_DRAIN_POLL)

    def _close(self, partitions: list[Partition]) -> None:
        for partition in partitions:
            partition.close()
            (reader := self.readers.pop(partition)).closed(partition)
            self._actions.wake.append(reader)
            self._deadlines.pop(partition, None)
        self.reconsider()

    def _last_commit_failed(self, failed: Mapping[Partition, CommitError], now: Now) -> None:
        given_up = []
        for partition, error in failed.items():
            # Counted from the first failure, because one commit may wait out a whole rebalance.
            deadline = min(self._deadlines[partition], now.steady + LAST_COMMIT_SECONDS)
            self._deadlines[partition] = deadline
            if error.refusal is Refusal.HOPELESS or now.steady > deadline:
                given_up.append(partition)
        if given_up:
            error = failed[given_up[0]]
            self._actions.log("warning", "the last commit failed, so some work is repeated", error=error.text)
            self._close(given_up)

    def _log_partitions(self, level: Level, event: str, partitions: Collection[Partition]) -> None:
        self._actions.log(level, event, partitions=listed(partition.tp for partition in partitions))


def listed(tps: Iterable[TopicPartition]) -> dict[str, list[int]]:
    """For the log."""
    numbers: dict[str, list[int]] = {}
    for topic, number in sorted(tps):
        numbers.setdefault(topic, []).append(number)
    return numbers
