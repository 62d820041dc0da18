"""Where a source partition without a commit starts."""

import socket
from uuid import uuid4

from siding import clock
from siding.config.models import Route
from siding.core.record import Place
from siding.core.state import Start
from siding.kafka.link import Link, patiently
from siding.kafka.state_log import StateLog


async def first_offsets(link: Link, route: Route, state_log: StateLog) -> dict[Place, int]:
    """`latest` means the route's first start, so that a restart or a new partition skips nothing."""
    if route.start == "earliest":
        return {}
    source = link.cluster.known[route.topic]
    while (offsets := state_log.state.start_offsets(source.id)) is None:
        await patiently(lambda: _note_start(link, route, state_log))
    return {Place(route.topic, number): offset for number, offset in offsets.items()}


async def _note_start(link: Link, route: Route, state_log: StateLog) -> None:
    source = link.cluster.known[route.topic]
    offsets = {place.partition: end for place, end in (await link.cluster.ends(source.places())).items()}
    start = Start(source.id, offsets, by=socket.gethostname(), at=clock.now().wall_ms)
    await state_log.write({f"start/{uuid4().hex}".encode(): start})
    await state_log.catch_up()
