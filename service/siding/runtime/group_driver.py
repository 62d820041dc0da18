"""Joins a consumer group, and commits to it, as the core's group says."""

import asyncio

import structlog

from siding import clock, tasks
from siding.core.errors import SidingError
from siding.core.progress.group import Group, GroupActions, Location, listed
from siding.core.progress.partition import Partition
from siding.core.record import Now, TopicPartition
from siding.kafka.errors import KafkaUnavailable, NoPermission
from siding.kafka.group_consumer import GroupConsumer
from siding.runtime.driver import Context, Driver
from siding.runtime.faults import Permission

log = structlog.get_logger()

_START_SECONDS = 10.0


class GroupDriver(Driver[GroupActions]):
    def __init__(self, context: Context, group: Group, member_name: str, drain_timeout: float) -> None:
        super().__init__(context, group, log.bind(group=group.name))
        self.group = group
        self.consumer = GroupConsumer(context.kafka.factory, group.name, member_name, drain_timeout, self)
        self._topics: list[str] = []
        self._released = asyncio.Event()
        self._has_joined = False

    def assigned(self, tps: list[TopicPartition]) -> None:
        self._has_joined = True
        if tps:
            self._log.info("partitions assigned", partitions=listed(tps))
        self._context.faults.rebalanced()
        self.group.assigned(tps)
        self.wake()

    async def revoked(self, tps: list[TopicPartition]) -> None:
        self._released.clear()
        self.group.revoked(tps)
        self.wake()
        await self._released.wait()

    async def lost(self, tps: list[TopicPartition] | None) -> None:
        self.group.lost(clock.now(), tps)
        self.wake()

    def topic_refused(self) -> None:
        self._context.faults.doubt(self._topics)

    def group_denied(self, error: SidingError) -> None:
        if not self._has_joined and clock.now().steady < self._context.started_at + _START_SECONDS:
            raise error  # a mistake in the setup
        self._context.faults.denied(Permission("Read", "group", self.group.name), error)

    def _carry_out(self, actions: GroupActions, now: Now) -> None:
        if actions.subscribe is not None:
            self._topics = actions.subscribe
            self.consumer.subscribe(actions.subscribe)
        if actions.locate:
            tasks.spawn(self._locate(actions.locate))
        if actions.commit:
            tasks.spawn(self._commit(actions.commit))
        if actions.released:
            self._released.set()

    async def _locate(self, tps: list[TopicPartition]) -> None:
        cluster, locations = self._context.kafka.cluster, {}
        try:
            tps = await cluster.available(tps)
            # In this order, or a commit that is made meanwhile would seem to lie beyond the log's end.
            commits = await self.consumer.committed(tps)
            extents = await cluster.extents(tps)
            locations = {tp: Location(cluster.known[tp.topic].id, extents[tp], commits.get(tp)) for tp in tps}
        except NoPermission:
            self.topic_refused()
        except KafkaUnavailable as error:
            if "LEADER" not in error.code:  # a new topic's leader takes a moment
                self._log.warning("waiting for Kafka", error=str(error))
        self.group.located(locations, clock.now())
        self.wake()

    async def _commit(self, offsets: dict[Partition, tuple[int, str]]) -> None:
        self.group.commit_ended(await self.consumer.commit(offsets), clock.now())
        self.wake()
