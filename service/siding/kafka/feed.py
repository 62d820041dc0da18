"""The partitions that a consumer group gives this process: opened, read, committed and given up."""

import asyncio
from collections.abc import Iterable, Mapping
from functools import partial

import structlog

from siding import tasks
from siding.core.names import Names
from siding.core.opening import starting_point
from siding.core.progress.partition import Partition
from siding.core.record import TopicPartition
from siding.core.stats import RouteStats
from siding.kafka.clients import KafkaClients
from siding.kafka.committer import PASSING, RETRY_SECONDS, Committer
from siding.kafka.errors import KafkaUnavailable
from siding.kafka.group_consumer import Membership
from siding.kafka.inflow import Inflow, Recipient
from siding.kafka.watchdog import watch_reading

log = structlog.get_logger()

COMMIT_INTERVAL = 1.0


class Listener(Recipient):
    def opened(self, partition: Partition) -> None:
        """None of its records has arrived yet."""

    def closing(self, partitions: list[Partition]) -> None:
        """Nothing new may start for these. What is under way is waited for."""

    def committing(self, partitions: Iterable[Partition]) -> None:
        """Their checkpoints are about to be taken."""

    def committed(self) -> None:
        """Each partition's `committed` is up to date."""


class Feed:
    def __init__(
        self,
        kafka: KafkaClients,
        names: Names,
        group: str,
        topics: list[str],
        listener: Listener,
        stats: RouteStats,
        drain_timeout: float,
    ) -> None:
        self.group = group
        self.in_group = False
        self.partitions: dict[TopicPartition, Partition] = {}
        self.first_offsets: Mapping[
            TopicPartition, int
        ] = {}  # for partitions without a commit; else the earliest
        reader = partial(kafka.clients.reader, names.own_group("read"), kafka.tempo.reader_properties)
        self.inflow = Inflow(
            reader, kafka.tempo.idle_wait, listener, names.source in topics, self.commit_soon
        )
        self._kafka = kafka
        self._topics = topics
        self._listener = listener
        self._stats = stats
        self._drain_timeout = drain_timeout
        self._log = log.bind(group=group)
        self._subscribed = self._closing = False
        self._unopened: set[TopicPartition] = set()
        self._commit_lock = asyncio.Lock()
        self._commit_wanted = asyncio.Event()
        member = kafka.clients.member(group, topics[0], drain_timeout, kafka.tempo)
        self._membership = Membership(
            member, group, kafka.clients.cooperative, kafka.tempo.idle_wait, self._assigned, self._release
        )
        self.read_commits = self._membership.committed
        self._committer = Committer(self._membership.commit)
        self._committing = tasks.spawn(self._keep_committing())
        self._watchdog = tasks.spawn(watch_reading(self.inflow, kafka.cluster, kafka.tempo.survey_interval))

    def join(self) -> None:
        if not (self._subscribed or self._closing):
            self._subscribed = True
            tasks.spawn(self._membership.join(self._topics))

    async def leave(self) -> None:
        if self._subscribed:
            self._subscribed = False
            await self._release([*self.partitions, *self._unopened], lost=False)
            await self._membership.leave()
            self.in_group = False

    async def close(self) -> None:
        self._subscribed, self._closing = False, True
        await self._release([*self.partitions, *self._unopened], lost=False)
        self._committing.cancel()
        self._watchdog.cancel()
        await asyncio.gather(self._membership.close(), self.inflow.close())

    def commit_soon(self) -> None:
        self._commit_wanted.set()

    def _assigned(self, tps: list[TopicPartition]) -> None:
        if self._subscribed:
            self.in_group = True
            self._unopened.update(tp for tp in tps if tp not in self.partitions)
            self.commit_soon()
            if tps:
                self._log.info("partitions assigned", partitions=_listed(tps))

    async def _release(self, tps: list[TopicPartition], lost: bool) -> None:
        self._unopened.difference_update(tps)
        partitions = [self.partitions[tp] for tp in tps if tp in self.partitions]
        self._stop_work(partitions)
        if lost:
            self.in_group = False
            self._disown(partitions)
            self._log.warning("partitions lost; their uncommitted work is repeated", partitions=_listed(tps))
        try:
            async with asyncio.timeout(self._drain_timeout):
                while any(partition.busy and partition.owned for partition in partitions):
                    await asyncio.sleep(0.01)
        except TimeoutError:
            busy = _listed(partition.tp for partition in partitions if partition.busy)
            self._log.warning("calls or copies outlast drain_timeout, so they are repeated", partitions=busy)
        # Taken even with nothing to commit: no commit for these places may outlast this call.
        async with self._commit_lock:
            if partitions := [partition for partition in partitions if partition.owned]:
                try:
                    await self._committer.commit_last(partitions)
                except KafkaUnavailable as trouble:
                    self._log.warning("the last commit failed, so some work is repeated", error=str(trouble))
                self._disown(partitions)
                self._log.info("partitions released", partitions=_listed(p.tp for p in partitions))

    def _stop_work(self, partitions: list[Partition]) -> None:
        for partition in partitions:
            partition.active = False
            self.inflow.remove(partition)
        self._listener.closing(partitions)

    def _disown(self, partitions: list[Partition]) -> None:
        for partition in partitions:
            if partition.owned:
                partition.disown()
                del self.partitions[partition.tp]

    async def _keep_committing(self) -> None:
        while True:
            await tasks.wait_for(self._commit_wanted, tasks.until_tick(COMMIT_INTERVAL))
            self._commit_wanted.clear()
            for step in (self._find_places_again, self._open, self._commit_progress):
                try:
                    async with self._commit_lock:
                        await step()
                except KafkaUnavailable as trouble:
                    if trouble.code not in PASSING:
                        self._log.warning("waiting for Kafka", error=str(trouble))
                    await asyncio.sleep(RETRY_SECONDS)
                    self.commit_soon()

    async def _commit_progress(self) -> None:
        self._listener.committing(self.partitions.values())
        await self._committer.commit(self.partitions.values())
        self.inflow.resume_where_possible()
        self._listener.committed()

    async def _open(self) -> None:
        if not (tps := list(self._unopened)):
            return
        cluster = self._kafka.cluster
        commits, extents = await asyncio.gather(self.read_commits(tps), cluster.extents_where_known(tps))
        for tp in self._unopened.intersection(extents):
            self._unopened.remove(tp)
            topic_id, commit = cluster.known[tp.topic].id, commits.get(tp)
            inherited, doubt = starting_point(commit, topic_id, extents[tp], self.first_offsets.get(tp, 0))
            if commit and doubt:
                offsets = {"committed": commit[0], "end": extents[tp].stop, "start": inherited.offset}
                self._log.warning(f"a commit is not used, because {doubt}", **tp._asdict(), **offsets)
            partition = self.partitions[tp] = Partition(tp, topic_id, inherited, self._kafka.read_ahead)
            self._pass_deleted(partition, extents[tp])
            self._listener.opened(partition)
            self.inflow.add(partition)

    async def _find_places_again(self) -> None:
        """Goes on with the partitions whose next offset the log no longer has."""
        if not (partitions := list(self.inflow.out_of_range)):
            return
        extents = await self._kafka.cluster.extents([partition.tp for partition in partitions])
        for partition in self.inflow.out_of_range.intersection(partitions):
            if partition.offsets.next > extents[partition.tp].stop:
                self._stop_work([partition])
                self._disown([partition])
                self._unopened.add(partition.tp)
            else:
                self._pass_deleted(partition, extents[partition.tp])
                self.inflow.add(partition)

    def _pass_deleted(self, partition: Partition, extent: range) -> None:
        if (first := partition.offsets.next) < extent.start:
            self._stats.lost[partition.topic] += extent.start - first
            where = partition.tp._asdict()
            self._log.error(
                "records were deleted before they were read", **where, first=first, last=extent.start - 1
            )
            partition.offsets.reach(extent.start)


def _listed(tps: Iterable[TopicPartition]) -> dict[str, list[int]]:
    listed: dict[str, list[int]] = {}
    for topic, number in sorted(tps):
        listed.setdefault(topic, []).append(number)
    return listed
