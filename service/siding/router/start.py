"""Where a source partition without a commit starts."""

import socket
from uuid import uuid4

from siding import clock
from siding.config.models import Route
from siding.core.record import TopicPartition
from siding.core.state import Start
from siding.kafka.clients import KafkaClients, with_retries
from siding.kafka.state_log import StateLog


async def first_offsets(kafka: KafkaClients, route: Route, state_log: StateLog) -> dict[TopicPartition, int]:
    """`latest` means the route's first start, so that a restart or a new partition skips nothing."""
    if route.start == "earliest":
        return {}
    source = kafka.cluster.known[route.topic]
    while (offsets := state_log.state.start_offsets(source.id)) is None:
        await with_retries(lambda: _note_start(kafka, route, state_log))
    return {TopicPartition(route.topic, number): offset for number, offset in offsets.items()}


async def _note_start(kafka: KafkaClients, route: Route, state_log: StateLog) -> None:
    source = kafka.cluster.known[route.topic]
    offsets = {tp.partition: end for tp, end in (await kafka.cluster.ends(source.tps())).items()}
    start = Start(source.id, offsets, by=socket.gethostname(), at=clock.now().wall_ms)
    await state_log.write({f"start/{uuid4().hex}".encode(): start})
    await state_log.catch_up()
