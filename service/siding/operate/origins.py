"""Fetches the records that stubs stand for."""

from collections import defaultdict

from siding.core import headers
from siding.core.foreign import SHARE_GROUP
from siding.core.letter import Letter
from siding.core.offsets import Offsets, rounds
from siding.core.record import History, Place, Record
from siding.core.stubs import is_origin
from siding.operate.desk import Desk

_CLOCK_SKEW_MS = 60_000
_BRIDGED_GAP = 20
_URL_SAFE = str.maketrans("+/", "-_")


def history_of(desk: Desk, letter: Letter) -> History:
    history = letter.history()
    # A share group gives the topic's id when it does not know its name.
    if letter.tool == SHARE_GROUP:
        source = desk.topics.get(desk.names.source)
        if source and history.topic == source.id.rpartition(":")[2].translate(_URL_SAFE):
            history.topic = source.name
    return history


async def fetch_origins(desk: Desk, stubs: list[Letter]) -> list[Record | None]:
    """The record of each stub, with only the user's headers; None where it is no longer in Kafka."""
    histories = [history_of(desk, stub) for stub in stubs]
    # Anyone can write a header, so a stub may only point into the route's own topics.
    readable = {place for topic in desk.topics.values() for place in topic.places()}
    wanted: defaultdict[Place, Offsets] = defaultdict(Offsets)
    for topic, partition, offset in sorted({(h.topic, h.partition, h.offset) for h in histories}):
        if (place := Place(topic, partition)) in readable:
            wanted[place].add(offset, offset + 1)
    found = {}
    for stretches in rounds(wanted, _BRIDGED_GAP):
        for record in await desk.link.scanner.read(stretches):
            if record.offset in wanted[record.partition.place]:
                headers.take_own(record)
                found[*record.partition.place, record.offset] = record
    origins = [found.get((h.topic, h.partition, h.offset)) for h in histories]
    return [
        origin if origin and (is_origin(origin, history) or _is_likely(desk, stub, origin)) else None
        for stub, history, origin in zip(stubs, histories, origins, strict=True)
    ]


def _is_likely(desk: Desk, stub: Letter, origin: Record) -> bool:
    """Applications and other tools need not say when their record was written."""
    if desk.route.handler and stub.tool == "siding":
        return False
    return origin.timestamp <= stub.timestamp + _CLOCK_SKEW_MS and stub.key in (None, origin.key)
