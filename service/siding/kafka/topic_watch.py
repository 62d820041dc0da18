"""Keeps what is known of the routes' topics up to date."""

import asyncio
from contextlib import suppress

from siding.config.models import Route
from siding.config.needs import needs
from siding.core.errors import SidingError
from siding.kafka.clients import KafkaClients
from siding.kafka.errors import Denied, KafkaUnavailable


async def watch_topics(kafka: KafkaClients, routes: list[Route]) -> None:
    """Notices new partitions. A topic that is gone or made anew needs a new start, which sorts it out."""
    cluster = kafka.cluster
    ids = {name: topic.id for name, topic in cluster.known.items()}
    needed = {name for r in routes for name in (r.topic, *(n.name for n in needs(r)))}
    missing: set[str] = set()
    while True:
        await asyncio.sleep(kafka.tempo.survey_interval)
        with suppress(KafkaUnavailable, Denied):
            found = await cluster.describe(ids)
            # One broker may not know a topic yet, so it has to be missing twice.
            if gone := missing - found.keys():
                raise SidingError(f"deleted while Siding ran: {', '.join(sorted(gone))}")
            missing = needed - found.keys()
            for name, topic in found.items():
                if topic.id != ids[name]:
                    raise SidingError(f"{name} was deleted and made anew, so its offsets no longer hold")
