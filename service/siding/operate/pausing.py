"""Pauses and resumes a route, or one of its source partitions."""

from siding.core.errors import SetupError
from siding.core.state import Pause
from siding.operate.desk import Desk, check_partition


async def pause(desk: Desk, partition: int | None) -> None:
    if not desk.route.handler:
        raise SetupError(
            f"this route has no handler: the application reads {desk.names.source}, so Siding cannot pause it"
        )
    if partition is not None:
        check_partition(desk.topic(desk.names.source), partition)
    key = b"pause/all" if partition is None else b"pause/%d" % partition
    await desk.decide({key: Pause(partition, **desk.signature())})


async def resume(desk: Desk, partition: int | None) -> bool:
    """Without a partition, ends every pause. Returns whether anything was paused."""
    source = desk.topic(desk.names.source)
    if partition is not None:
        check_partition(source, partition)
        if None in desk.state.pauses():
            raise SetupError("the whole route is paused, so it can only be resumed as a whole")
    keys = desk.keys_of(lambda entry: isinstance(entry, Pause) and partition in (None, entry.partition))
    if keys:
        await desk.decide(dict.fromkeys(keys))
    return bool(keys)
