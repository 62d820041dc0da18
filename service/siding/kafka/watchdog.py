"""Replaces the clients that have fallen silent, as may happen after brokers fail."""

import asyncio
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import count

import structlog

from siding.core.errors import SidingError
from siding.kafka.client.replacing import Replaceable
from siding.kafka.cluster import Cluster
from siding.kafka.fetcher import Fetcher, FetchPosition

log = structlog.get_logger()

# A probe holds its client up, so clients are probed often only after trouble with a connection.
_PROBE_INTERVAL, _AFTER_TROUBLE, _ROUTINE_PROBE_INTERVAL = 1.0, 30.0, 300.0
_PARTITIONS_A_ROUND = 500


async def watch_brokers(cluster: Cluster, clients: Callable[[], Iterable[Replaceable]], topic: str) -> None:
    """A client is replaced if it sees no broker twice in a row, while the admin client does."""
    blind: list[Replaceable] = []
    probed_at, named_brokers = time.monotonic(), True
    while True:
        await asyncio.sleep(_PROBE_INTERVAL)
        now = time.monotonic()
        if not (
            blind or now < cluster.troubled_at + _AFTER_TROUBLE or now > probed_at + _ROUTINE_PROBE_INTERVAL
        ):
            continue
        were_blind, blind, probed_at = blind, [], now
        with suppress(SidingError):
            named_before, named_brokers = named_brokers, await cluster.names_brokers(topic)
            if named_before and not named_brokers:
                log.warning("Kafka names no broker, so the bootstrap servers are asked again")
            probed = list(clients()) if named_brokers else []
            answers = await asyncio.gather(*(client.sees_brokers(topic) for client in probed))
            if not all(answers) and await cluster.names_brokers(topic):
                blind = [client for client, seen in zip(probed, answers, strict=True) if not seen]
        if stuck := [client for client in blind if client in were_blind]:
            log.warning(
                "Kafka answers, but some clients see no broker, so they are replaced", clients=len(stuck)
            )
            for client in stuck:
                client.replace()
                blind.remove(client)


async def watch_fetching(
    cluster: Cluster, fetchers: Callable[[], Iterable[Fetcher]], interval: float
) -> None:
    """A fetcher is replaced if it has nothing to give, and a partition with readable records stands still."""
    behind: dict[FetchPosition, int] = {}
    for turn in count():
        await asyncio.sleep(interval)
        idle: list[FetchPosition] = []
        for fetcher in fetchers():
            ran_dry, fetcher.ran_dry = fetcher.ran_dry, False
            positions = list(fetcher.positions.values()) if ran_dry else []
            if stuck := [p.partition.tp for p in positions if behind.get(p) == p.partition.offsets.next]:
                log.warning("records wait but none arrives, so the reader is replaced", **stuck[0]._asdict())
                fetcher.replace()
            else:
                idle += positions
        # Asking about a partition takes time, so where there are many they take turns.
        first = turn % (len(idle) // _PARTITIONS_A_ROUND + 1) * _PARTITIONS_A_ROUND
        offsets = {p: p.partition.offsets.next for p in idle[first : first + _PARTITIONS_A_ROUND]}
        behind = {}
        with suppress(SidingError):  # looked at again next time
            ends = await cluster.stable_ends(await cluster.available({p.partition.tp for p in offsets}))
            behind = {p: offset for p, offset in offsets.items() if offset < ends.get(p.partition.tp, 0)}
