"""Pauses and resumes a route, or one of its source partitions."""

from siding.core.errors import SetupError
from siding.core.state import Pause
from siding.operate.route_admin import RouteAdmin, check_partition


async def pause(admin: RouteAdmin, partition: int | None) -> None:
    if not admin.route.handler:
        raise SetupError(
            f"this route has no handler: the application reads {admin.names.source}, "
            "so Siding cannot pause it"
        )
    if partition is not None:
        check_partition(admin.topic(admin.names.source), partition)
    key = b"pause/all" if partition is None else b"pause/%d" % partition
    await admin.decide({key: Pause(partition, **admin.signature())})


async def resume(admin: RouteAdmin, partition: int | None) -> bool:
    """Without a partition, ends every pause. Returns whether anything was paused."""
    source = admin.topic(admin.names.source)
    if partition is not None:
        check_partition(source, partition)
        if None in admin.state.pauses():
            raise SetupError("the whole route is paused, so it can only be resumed as a whole")
    keys = admin.keys_of(lambda entry: isinstance(entry, Pause) and partition in (None, entry.partition))
    if keys:
        await admin.decide(dict.fromkeys(keys))
    return bool(keys)
