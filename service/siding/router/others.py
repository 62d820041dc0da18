"""Learns from the group's commits whether another instance holds the route."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from siding import clock, tasks
from siding.config.models import Route
from siding.core import checkpoint
from siding.core.errors import SidingError
from siding.core.hold import Hold
from siding.kafka.feed import Feed
from siding.kafka.link import Link

_INTERVAL = 2.0


async def listen_for_holds(
    link: Link, route: Route, feeds: list[Feed], hold: Hold, wake: Callable[[], None]
) -> None:
    """Kafka is asked only while this instance has retries to serve and no success of its own to go by."""
    while True:
        await asyncio.sleep(tasks.until_tick(_INTERVAL))
        source = link.cluster.known[route.topic]
        asking = feeds[-1].partitions and hold.lacks_evidence(clock.now().steady)
        others = [place for place in source.places() if place not in feeds[0].partitions] if asking else []
        with suppress(SidingError):  # what was last heard stands
            commits = (await feeds[0].read_commits(others)).values() if others else ()
            held = any(checkpoint.decode(metadata, offset, source.id).held for offset, metadata in commits)
            if hold.borrowed:
                wake()  # it may be about to end
            hold.hear(held, clock.now().steady)
