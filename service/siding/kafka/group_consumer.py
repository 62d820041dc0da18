"""A member of a consumer group. It is given partitions and commits for them, but fetches nothing.

A fetcher reads the partitions instead, so that neither a slow commit nor a revoke that waits for calls in
flight stalls the others. The client's calls block, so they are all made on a thread of its own.
"""

import asyncio
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, Protocol, TypeVar

import structlog
from confluent_kafka import Consumer, KafkaError, KafkaException

from siding import tasks
from siding.core.errors import SetupError, SidingError
from siding.core.progress.checkpoint import Commits
from siding.core.progress.committer import CommitError, Refusal
from siding.core.progress.partition import Partition
from siding.core.record import TopicPartition
from siding.kafka import commits
from siding.kafka.client import replacing
from siding.kafka.client.factory import ClientFactory
from siding.kafka.errors import NoPermission, translate

log = structlog.get_logger()
Result = TypeVar("Result")

_STATIC_ID = "give each instance its own group.instance.id"
_OLD_BROKER = "the brokers do not support group.protocol: consumer; remove it"
_FIXES = {
    "INCONSISTENT_GROUP_PROTOCOL": "its members use another assignor or protocol; stop them first, or set "
    "kafka.partition.assignment.strategy to one of theirs, such as range",
    "INVALID_SESSION_TIMEOUT": "set kafka.session.timeout.ms between the brokers' "
    "group.min.session.timeout.ms and group.max.session.timeout.ms",
    "GROUP_MAX_SIZE_REACHED": "run fewer instances, or raise the brokers' limit on a group's size",
    "GROUP_ID_NOT_FOUND": "a group of another kind has this name; choose another group",
    "INVALID_GROUP_ID": "choose another group",
    "UNSUPPORTED_ASSIGNOR": "set kafka.group.remote.assignor to one that the brokers have",
    "FENCED_INSTANCE_ID": _STATIC_ID,
    "UNRELEASED_INSTANCE_ID": _STATIC_ID,
    "UNSUPPORTED_VERSION": _OLD_BROKER,
    "_UNSUPPORTED_FEATURE": _OLD_BROKER,
}
_REFUSALS = {
    **dict.fromkeys(
        (
            *("REBALANCE_IN_PROGRESS", "ILLEGAL_GENERATION", "STALE_MEMBER_EPOCH"),
            *("NOT_LEADER_FOR_PARTITION", "UNKNOWN_TOPIC_OR_PART", "LEADER_NOT_AVAILABLE"),
        ),
        Refusal.REBALANCING,
    ),
    **dict.fromkeys(
        (
            *("_ASSIGNMENT_LOST", "UNKNOWN_MEMBER_ID", "FENCED_MEMBER_EPOCH"),
            *("TOPIC_AUTHORIZATION_FAILED", "GROUP_AUTHORIZATION_FAILED"),
        ),
        Refusal.HOPELESS,
    ),
    "OFFSET_METADATA_TOO_LARGE": Refusal.TOO_LARGE,
}
# The client has no way to wake a thread, so it is polled: often while the group is changing.
_IDLE_POLL, _BUSY_POLL, _BUSY_SECONDS = 0.5, 0.005, 3.0
_SETTLE_SECONDS = 0.25


class GroupListener(Protocol):
    """Called on the event loop."""

    def assigned(self, tps: list[TopicPartition]) -> None: ...

    async def revoked(self, tps: list[TopicPartition]) -> None:
        """The rebalance waits until this returns."""

    async def lost(self, tps: list[TopicPartition] | None) -> None:
        """None stands for all."""

    def topic_refused(self) -> None:
        """One of the subscribed topics is missing or denied. Kafka does not always say which."""

    def group_denied(self, error: SidingError) -> None: ...


class GroupConsumer:
    def __init__(
        self, factory: ClientFactory, group: str, name: str, drain_timeout: float, listener: GroupListener
    ) -> None:
        self._group = group
        self._cooperative = factory.cooperative
        self._is_static = factory.is_static_and_classic
        self._new_consumer = partial(factory.member, group, name, drain_timeout)
        self._listener = listener
        self._loop = asyncio.get_running_loop()
        self._requests: SimpleQueue[tuple[Callable[[], object], Future[Any]]] = SimpleQueue()
        self._wanted: list[str] = []
        self._subscribe_at = 0.0
        self._replace = self._closing = self._keeps_subscription = self._revoking = False
        self._consumer = self._new_consumer()
        self._subscribed: list[str] = []
        self._may_be_outdated = self._is_static  # its first assignment; see `_check_first_assignment`
        self._detour: list[str] | None = None
        self._changed_at = 0.0
        self._ended = tasks.spawn_thread("member", self._run)

    def subscribe(self, topics: list[str]) -> None:
        if not self._keeps_subscription:
            # A static member waits for routes that are about to join too, to get its old place back.
            self._subscribe_at = time.monotonic() + (_SETTLE_SECONDS if self._may_be_outdated else 0)
            self._wanted = topics
            self._changed_at = time.monotonic()
            self._nudge()

    def keep_subscription(self) -> None:
        """For the process's stop. By unsubscribing, a static member would give up its place in the group."""
        self._keeps_subscription = True

    def replace(self) -> None:
        self._replace = True
        self._nudge()

    async def sees_brokers(self, topic: str) -> bool:
        # Asking for metadata inside a callback makes the client abort the process at its next callback.
        # A member that is in a revoke has just heard from a broker anyway.
        return await self._request(lambda: self._revoking or replacing.sees_brokers(self._consumer, topic))

    async def committed(self, tps: list[TopicPartition]) -> Commits:
        return await self._request(lambda: commits.read(self._consumer, tps))

    async def commit(self, offsets: Mapping[Partition, tuple[int, str]]) -> dict[Partition, CommitError]:
        """Returns why each partition that was not stored was not."""
        errors = await self._request(partial(self._commit, offsets))
        return {
            partition: CommitError(_REFUSALS.get(error.name(), Refusal.UNKNOWN), str(self._translate(error)))
            for partition in offsets
            if (error := errors.get(partition.tp))
        }

    async def close(self) -> None:
        self._closing = True
        self._nudge()
        await self._ended.wait()

    def _nudge(self) -> None:
        self._requests.put((lambda: None, Future()))

    async def _request(self, work: Callable[[], Result]) -> Result:
        future: Future[Result] = Future()
        self._requests.put((work, future))
        return await asyncio.wrap_future(future)

    def _run(self) -> None:
        while not self._closing:
            self._serve(_BUSY_POLL if time.monotonic() < self._changed_at + _BUSY_SECONDS else _IDLE_POLL)
            if self._replace:
                self._on_lost(None)
                self._renew()
            topics = self._wanted if self._detour is None else self._detour
            if topics != self._subscribed and time.monotonic() >= self._subscribe_at and not self._replace:
                self._resubscribe(topics)
            self._poll(0)
        self._consumer.close()

    def _serve(self, timeout: float) -> None:
        with suppress(Empty):
            work, future = self._requests.get(timeout=timeout)
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(work())
                except KafkaException as exception:
                    future.set_exception(self._translate(exception.args[0]))

    def _poll(self, timeout: float) -> None:
        try:
            errors = [error for item in self._consumer.consume(100, timeout) if (error := item.error())]
        except KafkaException as exception:
            errors = [exception.args[0]]
        for error in errors:
            self._on_error(error)

    def _resubscribe(self, topics: list[str]) -> None:
        self._changed_at = time.monotonic()
        self._subscribed = topics
        if topics:
            assign, revoke, lose = (
                partial(self._guarded, callback)
                for callback in (self._on_assign, self._on_revoke, self._on_lost)
            )
            self._consumer.subscribe(topics, on_assign=assign, on_revoke=revoke, on_lost=lose)
        else:
            self._consumer.unsubscribe()
            # A new subscription would cancel the leaving, unless that is under way by then.
            self._detour, self._subscribe_at = None, time.monotonic() + _SETTLE_SECONDS

    def _check_first_assignment(self, assigned: set[str]) -> None:
        """A classic group gives a static member that restarts its old assignment, whatever it subscribes to.

        So if the two differ, the member makes the group rebalance. It subscribes to only what it was given
        until the next assignment, or else it leaves for a moment.
        """
        self._may_be_outdated = False
        if assigned != set(self._subscribed):
            self._detour = sorted(assigned) if assigned < set(self._subscribed) else []

    def _renew(self) -> None:
        try:
            old, self._consumer = self._consumer, self._new_consumer()
        except SetupError:  # a certificate's file is being replaced
            self._replace = True
            time.sleep(1.0)
            return
        self._subscribed, self._replace = [], False
        self._may_be_outdated, self._detour = self._is_static, None
        replacing.close_in_background(old)

    def _commit(self, offsets: Mapping[Partition, tuple[int, str]]) -> dict[TopicPartition, KafkaError]:
        # The client would commit for a partition that it has lost, over its next owner's progress.
        errors = {p.tp: KafkaError(KafkaError._ASSIGNMENT_LOST) for p in offsets if not p.owned}
        return errors | commits.write(
            self._consumer, {p.tp: offsets[p] for p in offsets if p.tp not in errors}
        )

    def _guarded(
        self, callback: Callable[[list[TopicPartition]], None], client: Consumer, given: list[Any]
    ) -> None:
        """An exception that escapes into the client leaves it in a broken state."""
        try:
            # This client fetches nothing, so its own list of partitions to fetch stays empty.
            if callback == self._on_assign:
                (client.incremental_assign if self._cooperative else client.assign)([])
            if client is self._consumer:  # one that was replaced has no say
                callback([TopicPartition(item.topic, item.partition) for item in given])
            if callback != self._on_assign and self._cooperative:
                client.incremental_unassign([])
        except Exception as error:
            tasks.report(self._loop, error)
        self._changed_at = time.monotonic()

    def _on_assign(self, tps: list[TopicPartition]) -> None:
        self._detour = None
        if self._may_be_outdated:
            self._check_first_assignment({tp.topic for tp in tps})
        self._loop.call_soon_threadsafe(self._listener.assigned, tps)

    def _on_revoke(self, tps: list[TopicPartition]) -> None:
        released = asyncio.run_coroutine_threadsafe(self._listener.revoked(tps), self._loop)
        self._revoking = True
        while not released.done():
            self._serve(_BUSY_POLL)  # the last commits
        self._revoking = False
        released.result()

    def _on_lost(self, tps: list[TopicPartition] | None) -> None:
        asyncio.run_coroutine_threadsafe(self._listener.lost(tps), self._loop).result()

    def _on_error(self, error: KafkaError) -> None:
        if fix := _FIXES.get(error.name()):
            raise SetupError(f"cannot join the group {self._group}: {fix} ({error.str()})")
        is_fatal = error.fatal() or error.code() == KafkaError._FATAL
        if error.name() in commits.OF_ONE_TOPIC:
            self._loop.call_soon_threadsafe(self._listener.topic_refused)
        elif (
            "group authorization failed" in error.str().lower()
            or error.name() == "GROUP_AUTHORIZATION_FAILED"
        ):
            denial = translate(
                f"join the group {self._group}", KafkaError(KafkaError.GROUP_AUTHORIZATION_FAILED)
            )
            self._loop.call_soon_threadsafe(self._listener.group_denied, denial)
            self._replace |= is_fatal
        elif (
            isinstance(trouble := translate(f"join the group {self._group}", error), NoPermission) or is_fatal
        ):
            raise SetupError(str(trouble))
        else:
            log.warning("trouble in the consumer group", group=self._group, error=error.str())

    def _translate(self, error: KafkaError) -> SidingError:
        of_topic = " for one of its topics" if error.name() in commits.OF_ONE_TOPIC else ""
        return translate(f"use the group {self._group}{of_topic}", error)
