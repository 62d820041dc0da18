"""How the fetchers ask, by the kind of topic and by how much the process reads. The file's properties win."""

from collections.abc import Sequence
from enum import Enum, auto

from siding.config.models import Route

FOR_LARGE_BATCHES = {"max.partition.fetch.bytes": 1100 << 10}  # above what a topic takes by default


class Kind(Enum):
    SOURCES = auto()
    RETRIES = auto()  # `due` and `failed`
    TIERS = auto()  # and `state`


def properties(kind: Kind, routes: Sequence[tuple[Route, int]]) -> dict[str, int]:
    """Each route comes with its source's count of partitions."""
    partitions = max(sum(count for _, count in routes), 1)
    # An idle fetch costs time for each partition, but a partition that is added waits for it to end.
    wait_ms = _within(100, partitions * (4 if kind is Kind.TIERS else 1) // 2, 2000)
    settings = {
        "fetch.wait.max.ms": wait_ms,
        # One fetch of every partition should fit into the read-ahead.
        "max.partition.fetch.bytes": _within(128, 4096 // partitions, 256) << 10,
    }
    if kind is Kind.SOURCES:
        # This also limits a whole fetch. If that is too small for all routes, they get records in bursts.
        return settings | {"queued.max.messages.kbytes": _within(4, len(routes), 20) << 10}
    shortest_ms = min((tier.delay for route, _ in routes for tier in route.tiers), default=0) * 1000
    if kind is Kind.TIERS and wait_ms <= min(shortest_ms / 4, 500):
        # Each copy would otherwise end the fetch and start a new one of all partitions. It can wait.
        return settings | {"fetch.min.bytes": 64 << 10}
    return settings


def _within(least: int, value: int, most: int) -> int:
    return min(max(value, least), most)
