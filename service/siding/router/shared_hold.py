"""Learns from the group's commits whether another instance holds the route."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from siding import clock, tasks
from siding.config.models import Route
from siding.core.delivery.hold import Hold
from siding.core.errors import SidingError
from siding.core.progress import checkpoint
from siding.kafka.clients import KafkaClients
from siding.kafka.feed import Feed

_INTERVAL = 2.0


async def listen_for_holds(
    kafka: KafkaClients, route: Route, source: Feed, due: Feed, hold: Hold, wake: Callable[[], None]
) -> None:
    """Kafka is asked only while this instance has retries to serve and no success of its own to go by."""
    while True:
        await asyncio.sleep(tasks.until_tick(_INTERVAL))
        topic = kafka.cluster.known[route.topic]
        asking = due.partitions and hold.lacks_evidence(clock.now().steady)
        others = [tp for tp in topic.tps() if tp not in source.partitions] if asking else []
        with suppress(SidingError):  # what was last heard stands
            commits = await source.read_commits(others) if others else {}
            held = bool(checkpoint.in_hold(commits, topic.id))
            if hold.borrowed:
                wake()  # it may be about to end
            hold.hear(held, clock.now().steady)
