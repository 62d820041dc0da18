"""The loop of a route with a handler: joins the dispatcher to Kafka and to the application."""

import asyncio
from collections.abc import Iterable
from functools import partial

import structlog

from siding import clock, tasks
from siding.config import models
from siding.core.delivery.crash import Floor
from siding.core.progress.partition import Partition
from siding.core.record import Record
from siding.core.stats import RouteStats
from siding.handlers.guards import Guards, Refusals
from siding.handlers.interface import Answers
from siding.handlers.kinds import make_handler
from siding.kafka.clients import KafkaClients
from siding.kafka.feed import Feed, Listener
from siding.kafka.forwarder import Forwarder
from siding.kafka.state_log import StateLog
from siding.observe.tracing import traced
from siding.router.announcer import Announcer
from siding.router.intake import Intake
from siding.router.rules import dispatcher_of
from siding.router.shared_hold import listen_for_holds
from siding.router.start import first_offsets

log = structlog.get_logger()

# How long after a dropped call the others that die with it are waited for.
_DROP_WINDOW = 0.1
_RECONNECT_INTERVAL = 0.25


class Router(Listener):
    def __init__(
        self,
        kafka: KafkaClients,
        route: models.Route,
        config: models.Handler,
        state_log: StateLog,
        floor: Floor,
        stats: RouteStats,
        drain_timeout: float,
    ) -> None:
        names = route.names
        topics = list(dict.fromkeys([names.source, names.due]))
        self._kafka = kafka
        self._route = route
        self._release_after = config.release_after
        self._state_log = state_log
        self._log = log.bind(topic=route.topic, group=route.group)
        self._dispatcher = dispatcher_of(route, config, floor, stats)
        self._dispatcher.reachable = False
        self._announcer = Announcer(self._dispatcher, self._log)
        self._answers = Answers(self._turn)
        self._handler = traced(partial(make_handler, config), self._answers, route)
        self._guards = Guards(route)
        self._intakes = {topic: Intake(kafka, names, self._guards, self._admit) for topic in topics}
        # Each topic has a member of its own. With one, due retries would queue behind the source's backlog,
        # and the assignor, which evens out totals, may give one instance the source and another all of due.
        self.feeds = [
            Feed(kafka, names, route.group, [topic], self, stats, drain_timeout) for topic in topics
        ]
        self._source, self._due = self.feeds[0], self.feeds[-1]  # one, where the source is its own due
        self._forwarder = Forwarder(kafka, names, stats, self._commit_soon)
        self._timer: asyncio.TimerHandle | None = None
        self._judging = False
        self._closing = False
        self._reconnecting: asyncio.Task[None] | None = None
        self._listening: asyncio.Task[None] | None = None
        self._started = False
        state_log.on_change = self._obey_operators

    @property
    def state(self) -> str:
        if None in self._state_log.state.pauses():
            return "paused"
        if not self._dispatcher.reachable or self._guards.unavailable_reason:
            return "unreachable"
        return "running" if self._dispatcher.hold.since is None else "held"

    async def open(self) -> None:
        await self._handler.open()

    async def start(self) -> None:
        self._source.first_offsets = await first_offsets(self._kafka, self._route, self._state_log)
        self._started = True
        if self._route.outage:
            self._listening = tasks.spawn(
                listen_for_holds(
                    self._kafka,
                    self._route,
                    self._source,
                    self._due,
                    self._dispatcher.hold,
                    self._answers.wake,
                )
            )
        self._answers.wake()

    async def close(self) -> None:
        self._closing = True
        for task in filter(None, (self._reconnecting, self._listening)):
            task.cancel()
        await asyncio.gather(*(feed.close() for feed in self.feeds))
        for intake in self._intakes.values():
            intake.close()
        await self._handler.close()

    def opened(self, partition: Partition) -> None:
        if partition.held:
            self._dispatcher.hold.inherit(clock.now().steady)
        self._obey(partition)

    def arrived(self, partition: Partition, records: list[Record]) -> None:
        self._intakes[partition.topic].put(partition, records)

    def starving(self, topic: str) -> bool:
        return self._dispatcher.starving(topic)

    def closing(self, partitions: list[Partition]) -> None:
        self.committing(partitions)
        for partition in partitions:
            self._intakes[partition.topic].drop(partition)
            self._dispatcher.drop(partition)
        self._answers.wake()

    def committing(self, partitions: Iterable[Partition]) -> None:
        hold = self._dispatcher.hold
        for partition in partitions:
            # A borrowed hold is not passed on, or two instances would keep each other in it.
            partition.held = hold.since is not None and not hold.borrowed

    def committed(self) -> None:
        if self._dispatcher.quarantine or self._dispatcher.hold.since is not None:
            self._answers.wake()
        # Due joins only now: had it joined first, the source would wait for one more rebalance.
        if self._source.in_group and self._dispatcher.reachable:
            self._due.join()

    def _commit_soon(self) -> None:
        for feed in self.feeds:
            feed.commit_soon()

    def _admit(self, partition: Partition, records: list[Record], refused: Refusals) -> None:
        now = clock.now()
        for record, failure in refused:
            self._dispatcher.refuse(record, failure, now)
        self._dispatcher.add(partition, records, now)
        self._answers.wake()

    def _turn(self) -> None:
        """Settles the calls that have ended, and starts the next ones."""
        dispatcher, now = self._dispatcher, clock.now()
        lone = dispatcher.quarantine.lone
        dispatcher.settle(*self._answers.take(), now)
        if lone is not dispatcher.quarantine.lone:
            # The last commit names its record, which would be blamed if Siding died now.
            self._commit_soon()
        calls = dispatcher.start(now)
        self._announcer.announce(now)
        if calls:
            self._handler.send(calls, now)
        if moves := dispatcher.take_moves():
            self._forwarder.forward(moves)
        # A hold looks for a healthy record as far as the read-ahead reaches.
        if dispatcher.starving(self._route.topic) or dispatcher.hold.since is not None:
            self._source.inflow.want_more()
        if dispatcher.quarantine and dispatcher.quarantine.needs_commit():
            self._commit_soon()
        if dispatcher.drops and not self._judging:
            self._judging = True
            tasks.spawn(self._judge_drops())
        if not dispatcher.reachable and self._started and not (self._reconnecting or self._closing):
            self._reconnecting = tasks.spawn(self._wait_for_handler())
        if self._timer:
            self._timer.cancel()
        wait = dispatcher.wait(now)
        self._timer = (
            asyncio.get_running_loop().call_later(wait + 0.001, self._answers.wake) if wait else None
        )

    async def _judge_drops(self) -> None:
        await asyncio.sleep(_DROP_WINDOW)
        reachable = await self._handler.unavailable_reason() is None
        now = clock.now()
        self._handler.send(self._dispatcher.judge_drops(reachable, now), now)
        self._forwarder.forward(self._dispatcher.take_moves())
        self._judging = False
        self._answers.wake()

    async def _wait_for_handler(self) -> None:
        """An instance is in its group only while its handler can be reached, or was a moment ago."""
        since, said = clock.now().steady, None
        while (unavailable_reason := await self._handler.unavailable_reason()) or self._judging:
            if unavailable_reason and unavailable_reason != said:
                self._log.warning(
                    "the handler is unreachable; records wait, uncounted", error=unavailable_reason
                )
                said = unavailable_reason
            if self._source.in_group and clock.now().steady - since >= self._release_after:
                self._log.warning("leaving the group, so that other instances can take over")
                await asyncio.gather(*(feed.leave() for feed in self.feeds))
            await asyncio.sleep(_RECONNECT_INTERVAL)
        if said:
            self._log.info("the handler is reachable")
        self._source.join()
        self._dispatcher.reachable, self._reconnecting = True, None
        self._answers.wake()

    def _obey_operators(self) -> None:
        for feed in self.feeds:
            for partition in feed.partitions.values():
                self._obey(partition)
        self._handler.abort(lambda record: record.partition.is_skipped(record))
        self._answers.wake()

    def _obey(self, partition: Partition) -> None:
        state, is_source = self._state_log.state, partition.topic == self._route.topic
        pauses = state.pauses()
        paused = None in pauses or (is_source and partition.number in pauses)
        skips = state.skips(partition.topic_id, partition.number) if is_source else []
        skips = [skip for skip in skips if skip.stop > partition.committed.offset]
        if (paused, skips) != (partition.paused, partition.skips):
            partition.paused, partition.skips = paused, skips
            self._dispatcher.obey(partition, clock.now())
            self._intakes[partition.topic].obey(partition)
