"""Produces records from the event loop, and reports on each."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Producer

from siding.core.errors import SidingError
from siding.core.headers import Headers
from siding.kafka.clients import Clients, Manner
from siding.kafka.errors import translate

# Called on the event loop with None once the broker has confirmed the record, otherwise with the error.
Report = Callable[[KafkaError | None, Any], None]

_REPORT_INTERVAL = 0.02
_TOO_LARGE = (KafkaError.MSG_SIZE_TOO_LARGE, KafkaError.RECORD_LIST_TOO_LARGE)


def too_large(error: KafkaError) -> bool:
    return error.code() in _TOO_LARGE


class Writer:
    def __init__(self, clients: Clients, manner: Manner) -> None:
        self._make = partial(clients.producer, manner)
        # A new producer takes half a second to get its id, for which a due record should not wait.
        self._producer: Producer | None = None if manner == "alone" else self._make()
        self._loop = asyncio.get_running_loop()
        self._timer: asyncio.TimerHandle | None = None

    def write(
        self,
        topic: str,
        partition: int,
        key: bytes | None,
        value: bytes | None,
        headers: Headers,
        report: Report,
    ) -> None:
        if self._producer is None:
            self._producer = self._make()
        try:
            # By position, since the client is slow to parse keywords.
            self._producer.produce(topic, value, key, partition, report, None, 0, headers)  # type: ignore[arg-type]
        except BufferError:
            self._loop.call_soon(report, KafkaError(KafkaError._QUEUE_FULL), None)
        except KafkaException as exception:
            self._loop.call_soon(report, exception.args[0], None)
        if self._timer is None:
            self._timer = self._loop.call_later(_REPORT_INTERVAL, self._collect_reports)

    async def write_one(self, topic: str, partition: int, key: bytes, value: bytes | None) -> None:
        """Returns once the broker has confirmed the record."""
        outcome: asyncio.Queue[KafkaError | None] = asyncio.Queue()
        self.write(topic, partition, key, value, [], lambda error, _: outcome.put_nowait(error))
        if error := await outcome.get():
            raise translate(f"write to {topic}", error)

    def serve(self) -> None:
        """Lets the client run its callbacks: reports, logs and token refreshes."""
        if self._producer is not None:
            try:
                self._producer.poll(0)
            except KafkaException as exception:
                raise SidingError(f"the Kafka producer failed for good: {exception.args[0].str()}") from None

    def _collect_reports(self) -> None:
        self.serve()
        waiting = self._producer is not None and len(self._producer)
        self._timer = self._loop.call_later(_REPORT_INTERVAL, self._collect_reports) if waiting else None
