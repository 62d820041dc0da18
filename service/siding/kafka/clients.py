"""What all routes of a process share on the way to Kafka."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

import structlog

from siding.core.progress.read_ahead import ReadAhead
from siding.kafka.client.factory import ClientFactory
from siding.kafka.cluster import Cluster
from siding.kafka.errors import KafkaUnavailable
from siding.kafka.producer import Writer
from siding.kafka.scanner import Scanner
from siding.kafka.tempo import Tempo

log = structlog.get_logger()
Result = TypeVar("Result")


class KafkaClients:
    def __init__(self, clients: ClientFactory, cluster: Cluster, scanner_group: str, routes: int = 1) -> None:
        self.tempo = Tempo(routes)
        self.clients = clients
        self.cluster = cluster
        self.scanner = Scanner(clients, scanner_group)
        self.writer = Writer(clients)
        self.lone_writer = Writer(clients, alone=True)
        self.read_ahead = ReadAhead()

    async def keep_serving(self) -> None:
        """The clients that have no thread of their own need polling, also while they are idle."""
        while True:
            for client in (self.cluster, self.scanner, self.writer, self.lone_writer):
                client.serve()
            await asyncio.sleep(0.5)


async def with_retries(request: Callable[[], Awaitable[Result]]) -> Result:
    """Repeats a request until Kafka answers it."""
    pause = 0.02
    while True:
        try:
            return await request()
        except KafkaUnavailable as trouble:
            # A topic that was just created takes a moment to reach every broker.
            if pause > 0.5 or trouble.code.startswith("_"):
                log.warning("waiting for Kafka", error=str(trouble))
        await asyncio.sleep(pause)
        pause = min(pause * 2, 1.0)
