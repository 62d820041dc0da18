"""A member of a consumer group. It is given partitions and commits for them, but fetches nothing.

A reader fetches instead, so that neither a slow commit nor a revoke that waits for calls in flight stalls
the other partitions.
"""

import asyncio
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

import structlog
from confluent_kafka import OFFSET_END, Consumer, KafkaError, KafkaException
from confluent_kafka import TopicPartition as ClientPartition

from siding import tasks
from siding.core.errors import SetupError
from siding.core.record import TopicPartition
from siding.kafka.commits import Commits, read_commits
from siding.kafka.errors import translate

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
# The client has no way to wake a thread, so it is polled: often while the group is changing.
_BUSY_POLL, _BUSY_SECONDS = 0.005, 3.0


class Membership:
    def __init__(
        self,
        consumer: Consumer,
        group: str,
        cooperative: bool,
        idle_wait: float,
        assigned: Callable[[list[TopicPartition]], None],
        release: Callable[[list[TopicPartition], bool], Coroutine[Any, Any, None]],
    ) -> None:
        """Both callbacks run on the event loop. The group waits for `release(places, lost)`."""
        self._consumer = consumer
        self._group = group
        self._cooperative = cooperative
        self._idle_wait = idle_wait
        self._assigned = assigned
        self._release = release
        self._loop = asyncio.get_running_loop()
        self._requests: SimpleQueue[tuple[Callable[[], object], Future[Any]]] = SimpleQueue()
        self._owned: set[TopicPartition] = set()
        self._changed_at = 0.0
        self._closing = False
        self._ended = tasks.spawn_thread("member", self._run)

    async def join(self, topics: list[str]) -> None:
        await self._request(partial(self._subscribe, topics))

    async def leave(self) -> None:
        await self._request(self._consumer.unsubscribe)

    async def committed(self, tps: list[TopicPartition]) -> Commits:
        return await self._request(partial(read_commits, self._consumer, tps))

    async def commit(self, commits: Commits) -> None:
        """Commits offsets with their metadata. Call it once at a time, or commits may overtake each other."""
        await self._request(partial(self._commit, commits))

    async def close(self) -> None:
        self._closing = True
        self._requests.put((lambda: None, Future()))
        await self._ended.wait()

    async def _request(self, work: Callable[[], Result]) -> Result:
        future: Future[Result] = Future()
        self._requests.put((work, future))
        return await asyncio.wrap_future(future)

    def _run(self) -> None:
        while not self._closing:
            self._serve(
                _BUSY_POLL if time.monotonic() < self._changed_at + _BUSY_SECONDS else self._idle_wait
            )
            try:
                for item in self._consumer.consume(100, 0):
                    if error := item.error():
                        self._on_error(error)
            except KafkaException as exception:
                self._on_error(exception.args[0])
        self._consumer.close()

    def _serve(self, timeout: float) -> None:
        with suppress(Empty):
            work, future = self._requests.get(timeout=timeout)
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(work())
                except KafkaException as exception:
                    future.set_exception(translate(f"use the group {self._group}", exception.args[0]))

    def _subscribe(self, topics: list[str]) -> None:
        self._changed_at = time.monotonic()
        if self._owned:
            # The client puts off leaving during a rebalance, and a subscription then cancels it.
            self._loop.call_soon_threadsafe(self._assigned, list(self._owned))
        self._consumer.subscribe(
            topics,
            on_assign=partial(self._guarded, self._on_assign),
            on_revoke=partial(self._guarded, partial(self._on_release, lost=False)),
            on_lost=partial(self._guarded, partial(self._on_release, lost=True)),
        )

    def _commit(self, commits: Commits) -> None:
        # The client would commit for a partition that it has lost, over its next owner's progress.
        if not commits.keys() <= self._owned:
            raise KafkaException(KafkaError(KafkaError._ASSIGNMENT_LOST))
        offsets = [ClientPartition(*tp, *commit) for tp, commit in commits.items()]
        for result in self._consumer.commit(offsets=offsets, asynchronous=False):
            if result.error:
                raise KafkaException(result.error)

    def _guarded(
        self, callback: Callable[[list[TopicPartition]], None], _: Consumer, given: list[Any]
    ) -> None:
        """An exception that escapes into the client leaves it in a broken state."""
        try:
            callback([TopicPartition(item.topic, item.partition) for item in given])
        except Exception as error:
            tasks.report(self._loop, error)
        self._changed_at = time.monotonic()

    def _on_assign(self, tps: list[TopicPartition]) -> None:
        self._owned.update(tps)
        self._loop.call_soon_threadsafe(self._assigned, tps)
        partitions = [ClientPartition(*tp, OFFSET_END) for tp in tps]
        (self._consumer.incremental_assign if self._cooperative else self._consumer.assign)(partitions)
        self._consumer.pause(partitions)

    def _on_release(self, tps: list[TopicPartition], lost: bool) -> None:
        if lost:
            self._owned.difference_update(tps)
        released = asyncio.run_coroutine_threadsafe(self._release(tps, lost), self._loop)
        while not released.done():
            self._serve(_BUSY_POLL)
        self._owned.difference_update(tps)
        released.result()

    def _on_error(self, error: KafkaError) -> None:
        if fix := _FIXES.get(error.name()):
            raise SetupError(f"cannot join the group {self._group}: {fix} ({error.str()})")
        trouble = translate(f"join the group {self._group}", error)
        if isinstance(trouble, SetupError):
            raise trouble
        if error.fatal() or error.code() == KafkaError._FATAL:
            raise SetupError(str(trouble))
        if error.code() not in (KafkaError._PARTITION_EOF, KafkaError._AUTO_OFFSET_RESET):
            log.warning("trouble in the consumer group", group=self._group, error=error.str())
