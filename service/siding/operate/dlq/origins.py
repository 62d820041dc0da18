"""Fetches the records that stubs stand for."""

from siding.core import headers
from siding.core.dlq.dead_letter import DeadLetter
from siding.core.dlq.foreign import SHARE_GROUP
from siding.core.record import History, Record
from siding.operate.route_admin import RouteAdmin

_CLOCK_SKEW_MS = 60_000
_URL_SAFE = str.maketrans("+/", "-_")


def history_of(admin: RouteAdmin, letter: DeadLetter) -> History:
    history = letter.history()
    # A share group gives the topic's id when it does not know its name.
    if letter.tool == SHARE_GROUP:
        source = admin.topics.get(admin.names.source)
        if source and history.topic == source.id.rpartition(":")[2].translate(_URL_SAFE):
            history.topic = source.name
    return history


async def fetch_origins(admin: RouteAdmin, stubs: list[DeadLetter]) -> list[Record | None]:
    """The record of each stub, with only the user's headers; None where it is no longer in Kafka."""
    histories = [history_of(admin, stub) for stub in stubs]
    origins = await admin.kafka.scanner.origins(histories, admin.topics.values())
    for origin in filter(None, origins):
        headers.take_own(origin)
    return [
        origin if origin and (history.is_origin(origin) or _is_likely(admin, stub, origin)) else None
        for stub, history, origin in zip(stubs, histories, origins, strict=True)
    ]


def _is_likely(admin: RouteAdmin, stub: DeadLetter, origin: Record) -> bool:
    """Applications and other tools need not say when their record was written."""
    if admin.route.handler and stub.tool == "siding":
        return False
    return origin.timestamp <= stub.timestamp + _CLOCK_SKEW_MS and stub.key in (None, origin.key)
