"""The Kafka clients of a process, which all its routes share."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeVar

import structlog
from confluent_kafka import Consumer

from siding.config.models import Route
from siding.kafka.client.factory import ClientFactory
from siding.kafka.cluster import Cluster
from siding.kafka.errors import KafkaUnavailable
from siding.kafka.fetch_settings import FOR_LARGE_BATCHES, Kind, properties
from siding.kafka.fetcher import Fetcher
from siding.kafka.fetcher_pool import FetcherPool
from siding.kafka.producer import Producer
from siding.kafka.scanner import Scanner

log = structlog.get_logger()
Result = TypeVar("Result")

# Seconds between looks for records while they flow. A tier's records are going to wait anyway.
_PROMPT, _RELAXED = 0.002, 0.02


class KafkaClients:
    def __init__(self, factory: ClientFactory, cluster: Cluster, read_group: str) -> None:
        """`read_group` is the id of the consumers that only fetch."""
        self.factory = factory
        self.cluster = cluster
        self.scanner = Scanner(factory, read_group)
        self.producer = Producer(factory)
        # With their sources' partitions; fetchers are sized for them.
        self.routes: list[tuple[Route, int]] = []
        self._read_group = read_group
        # Kept apart, or retries would queue behind a source's prefetched backlog.
        self.sources = FetcherPool(partial(self._new_consumer, Kind.SOURCES), _PROMPT, paced=True)
        self.retries = FetcherPool(partial(self._new_consumer, Kind.RETRIES), _PROMPT, paced=False)
        self.tiers = FetcherPool(partial(self._new_consumer, Kind.TIERS), _RELAXED, paced=False)

    @property
    def fetchers(self) -> list[Fetcher]:
        return [*self.sources.all, *self.retries.all, *self.tiers.all]

    def forget_topics(self) -> None:
        """Replaces the clients that read or write, since they remember a deleted topic's leaders."""
        self.producer.replace()
        self.scanner.replace()
        for fetcher in self.fetchers:
            fetcher.replace()

    async def keep_serving(self) -> None:
        """The clients that have no thread of their own need polling, also while they are idle."""
        while True:
            for client in (self.cluster, self.scanner, self.producer):
                client.serve()
            await asyncio.sleep(0.5)

    def _new_consumer(self, kind: Kind, large: bool) -> Consumer:
        settings = FOR_LARGE_BATCHES if large else properties(kind, self.routes)
        return self.factory.reader(self._read_group, settings)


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
