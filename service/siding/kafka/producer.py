"""Writes records from the event loop, and reports the broker's word on each."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import TypeVar

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka import Producer as Client

from siding.core.errors import SetupError, SidingError
from siding.core.progress.reader import WriteError
from siding.core.retry.forward import Copy
from siding.kafka.client import replacing
from siding.kafka.client.factory import ClientFactory
from siding.kafka.errors import NoPermission, TooLarge, translate

Token = TypeVar("Token")
# A record's topic and content, by the caller's token for it. Made only when needed, since it is large.
Content = Callable[[Token], tuple[str, Copy]]
# Gets the token, and None once the broker has confirmed it.
Report = Callable[[Token, WriteError | None], None]

_REPORT_INTERVAL = 0.02
_AWAITED_INTERVAL = 0.001
_TOO_LARGE = (KafkaError.MSG_SIZE_TOO_LARGE, KafkaError.RECORD_LIST_TOO_LARGE)
# Near a topic's usual limit, a record may have fitted its source only because it was compressed.
_ALONE_FROM_BYTES = 1_000_000


def as_error(topic: str, error: WriteError) -> SidingError:
    if error.too_large:
        return TooLarge(f"Kafka: cannot write to {topic}: a record is too large")
    return translate(
        f"write to {topic}", KafkaError(getattr(KafkaError, error.name, KafkaError.UNKNOWN), error.text)
    )


class Producer:
    """The broker refuses a batch as a whole. So a record is reported as too large only once it has been
    refused alone and compressed, by a second client that writes in that way."""

    def __init__(self, factory: ClientFactory) -> None:
        self._factory = factory
        self._clients: dict[bool, Client] = {}  # by whether it writes each record alone
        self._retired: list[Client] = []  # until they have reported on all that they were given
        self._has_written = False
        self._hurry_until = 0.0
        self._loop = asyncio.get_running_loop()
        self._timer: asyncio.TimerHandle | None = None

    def open(self, topic: str, alone: bool = False) -> Client:
        """The first write does this by itself. Any topic that exists will do."""
        if alone not in self._clients:
            self._clients[alone] = self._factory.producer(alone)
            self._loop.run_in_executor(None, _hasten, self._clients[alone], topic)
        return self._clients[alone]

    def write(self, tokens: Iterable[Token], content: Content[Token], report: Report[Token]) -> None:
        self._produce(tokens, content, report)
        if self._timer is None:
            self._collect_later()

    def hurry(self) -> None:
        """Looks for reports more often for a moment, since somebody waits for one."""
        self._hurry_until = self._loop.time() + 2 * _REPORT_INTERVAL
        if self._timer and self._timer.when() > self._loop.time() + _AWAITED_INTERVAL:
            self._timer.cancel()
            self._collect_later()

    async def write_all(self, topic: str, copies: Sequence[Copy]) -> dict[int, SidingError]:
        """Tries each copy once. Returns why each that is not confirmed failed, by its index."""
        results: dict[int, WriteError | None] = {}
        self._produce(range(len(copies)), lambda index: (topic, copies[index]), results.__setitem__)
        hurry_until = self._loop.time() + 1
        while len(results) < len(copies):
            await asyncio.sleep(_AWAITED_INTERVAL if self._loop.time() < hurry_until else 0.1)
            self._poll(f"write to {topic}")
        return {index: as_error(topic, error) for index, error in results.items() if error is not None}

    async def write_or_fail(self, topic: str, copies: Sequence[Copy]) -> None:
        """Returns once the broker has confirmed them all."""
        for error in (await self.write_all(topic, copies)).values():
            raise error

    def serve(self) -> None:
        """Lets the clients run their callbacks: reports, logs and token refreshes."""
        try:
            self._poll("write to any topic")
        except NoPermission:
            # At the start that is a mistake in the setup. Later, the copies are refused and tried again.
            if not self._has_written:
                raise
        if done := [client for client in self._retired if not len(client)]:
            self._retired = [client for client in self._retired if len(client)]
            self._loop.call_soon(self._loop.run_in_executor, None, done.clear)  # destroying a client blocks

    def replace(self) -> None:
        self._retired += self._clients.values()
        self._clients = {}

    async def sees_brokers(self, topic: str) -> bool:
        clients = list(self._clients.values())
        return await asyncio.to_thread(
            lambda: all(replacing.sees_brokers(client, topic) for client in clients)
        )

    def _produce(
        self, tokens: Iterable[Token], content: Content[Token], report: Report[Token], all_alone: bool = False
    ) -> None:
        def reported(token: Token, alone: bool, error: KafkaError | None, _: object) -> None:
            if error is None:
                report(token, None)
            elif error.code() in _TOO_LARGE and not alone:
                self._produce([token], content, report, all_alone=True)
            else:
                report(token, WriteError(error.name(), error.str(), error.code() in _TOO_LARGE))

        self._has_written, clients = True, self._clients
        for token in tokens:
            topic, (partition, key, value, headers) = content(token)
            alone = all_alone or len(value or b"") >= _ALONE_FROM_BYTES
            callback = partial(reported, token, alone)
            try:
                client = clients[alone] if alone in clients else self.open(topic, alone)
                # By position, since the client is slow to parse keywords.
                client.produce(topic, value, key, partition, callback, None, 0, headers)  # type: ignore[arg-type]
            except BufferError:
                self._loop.call_soon(callback, KafkaError(KafkaError._QUEUE_FULL), None)
            except KafkaException as exception:
                self._loop.call_soon(callback, exception.args[0], None)
            except SetupError as error:  # a certificate's file is being replaced
                self._loop.call_soon(callback, KafkaError(KafkaError._INVALID_ARG, str(error)), None)

    def _poll(self, doing: str) -> None:
        try:
            for client in [*self._clients.values(), *self._retired]:
                client.poll(0)
        except KafkaException as exception:
            self.replace()  # the console goes on, and its next write gets a new client
            # Whoever may write to no topic gets no producer id, which is fatal to the client.
            if isinstance(denial := translate(doing, exception.args[0]), NoPermission):
                raise denial from None
            raise SidingError(f"the Kafka producer failed for good: {exception.args[0].str()}") from None

    def _collect_reports(self) -> None:
        self.serve()
        self._timer = None
        if self._retired or any(map(len, self._clients.values())):
            self._collect_later()

    def _collect_later(self) -> None:
        interval = _AWAITED_INTERVAL if self._loop.time() < self._hurry_until else _REPORT_INTERVAL
        self._timer = self._loop.call_later(interval, self._collect_reports)


def _hasten(client: Client, topic: str) -> None:
    """A new producer asks for its id after half a second, or as soon as it has looked a topic up.

    The first look-up may go over the bootstrap connection, which does not count.
    """
    with suppress(KafkaException):
        for _ in range(2):
            client.list_topics(topic, 1.0)
