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
    link: Link, route: Route, source: Feed, due: Feed, hold: Hold, wake: Callable[[], None]
) -> None:
    """Kafka is asked only while this instance has retries to serve and no success of its own to go by."""
    while True:
        await asyncio.sleep(tasks.until_tick(_INTERVAL))
        topic = link.cluster.known[route.topic]
        asking = due.partitions and hold.lacks_evidence(clock.now().steady)
        others = [place for place in topic.places() if place not in source.partitions] if asking else []
        with suppress(SidingError):  # what was last heard stands
            commits = await source.read_commits(others) if others else {}
            held = bool(checkpoint.in_hold(commits, topic.id))
            if hold.borrowed:
                wake()  # it may be about to end
            hold.hear(held, clock.now().steady)
