"""Replaces a reader that no longer fetches a partition, as may happen in silence after brokers fail."""

import asyncio
from contextlib import suppress

import structlog

from siding.core.errors import SidingError
from siding.kafka.cluster import Cluster
from siding.kafka.fetcher import Tap
from siding.kafka.inflow import Inflow

log = structlog.get_logger()


async def watch_reading(inflow: Inflow, cluster: Cluster, interval: float) -> None:
    behind: dict[Tap, int] = {}
    while True:
        await asyncio.sleep(interval)
        positions = inflow.positions()
        stuck = [tap.partition.tp for tap, offset in behind.items() if positions.get(tap) == offset]
        behind = {}
        with suppress(SidingError):  # looked at again next time
            if stuck:
                log.warning("records wait but none arrives, so the reader is replaced", **stuck[0]._asdict())
                inflow.replace_reader()
            else:
                ends = await cluster.stable_ends([tap.partition.tp for tap in positions])
                behind = {tap: at for tap, at in positions.items() if at < ends[tap.partition.tp]}
