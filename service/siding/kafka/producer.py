"""Produces records from the event loop, and reports on each."""

import asyncio
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Producer

from siding.core.errors import SidingError
from siding.core.retry.policy import Copy
from siding.kafka.client.factory import ClientFactory
from siding.kafka.errors import NoPermission, translate

# Called on the event loop with None once the broker has confirmed the record, otherwise with the error.
Report = Callable[[KafkaError | None, Any], None]
Sending = tuple[str, Copy, Report]  # to a topic

_REPORT_INTERVAL = 0.02
_AWAITED_INTERVAL = 0.001
_TOO_LARGE = (KafkaError.MSG_SIZE_TOO_LARGE, KafkaError.RECORD_LIST_TOO_LARGE)


def too_large(error: KafkaError) -> bool:
    return error.code() in _TOO_LARGE


class Writer:
    def __init__(self, clients: ClientFactory, alone: bool = False) -> None:
        self._make = partial(clients.producer, alone)
        self._producer: Producer | None = None
        self._loop = asyncio.get_running_loop()
        self._timer: asyncio.TimerHandle | None = None

    def open(self, topic: str) -> Producer:
        """The first write does this by itself. Any topic that exists will do."""
        self._producer = self._make()
        self._loop.run_in_executor(None, _hasten, self._producer, topic)
        return self._producer

    def write(self, sendings: Iterable[Sending]) -> None:
        self._produce(sendings)
        if self._timer is None:
            self._timer = self._loop.call_later(_REPORT_INTERVAL, self._collect_reports)

    async def write_all(self, topic: str, copies: Iterable[tuple[int, Copy]]) -> dict[int, KafkaError]:
        """Waits for the broker's word on each numbered copy, and returns the errors by number."""
        errors: dict[int, KafkaError] = {}
        waiting = 0

        def report(number: int, error: KafkaError | None, _: object) -> None:
            nonlocal waiting
            waiting -= 1
            if error is not None:
                errors[number] = error

        sendings = [(topic, copy, partial(report, number)) for number, copy in copies]
        waiting += len(sendings)
        self._produce(sendings)
        producer = self._producer
        while waiting and producer is not None:
            await asyncio.sleep(_AWAITED_INTERVAL)
            self._poll(producer, f"write to {topic}")
        return errors

    def serve(self) -> None:
        """Lets the client run its callbacks: reports, logs and token refreshes."""
        if self._producer is not None:
            self._poll(self._producer, "write to any topic")

    def _produce(self, sendings: Iterable[Sending]) -> None:
        for topic, (partition, key, value, headers), report in sendings:
            producer = self.open(topic) if self._producer is None else self._producer
            try:
                # By position, since the client is slow to parse keywords.
                producer.produce(topic, value, key, partition, report, None, 0, headers)  # type: ignore[arg-type]
            except BufferError:
                self._loop.call_soon(report, KafkaError(KafkaError._QUEUE_FULL), None)
            except KafkaException as exception:
                self._loop.call_soon(report, exception.args[0], None)

    def _poll(self, producer: Producer, doing: str) -> None:
        try:
            producer.poll(0)
        except KafkaException as exception:
            self._producer = None  # the console goes on, and its next write gets a new one
            # Whoever may write to no topic gets no producer id, which is fatal to the producer.
            if isinstance(denial := translate(doing, exception.args[0]), NoPermission):
                raise denial from None
            raise SidingError(f"the Kafka producer failed for good: {exception.args[0].str()}") from None

    def _collect_reports(self) -> None:
        self.serve()
        waiting = self._producer is not None and len(self._producer)
        self._timer = self._loop.call_later(_REPORT_INTERVAL, self._collect_reports) if waiting else None


def _hasten(producer: Producer, topic: str) -> None:
    """A new producer asks for its id after half a second, or as soon as it has looked a topic up.

    The first look-up may go over the bootstrap connection, which does not count.
    """
    with suppress(KafkaException):
        for _ in range(2):
            producer.list_topics(topic, 1.0)
