"""Where a route stands: each source partition, and each topic in which records wait."""

import asyncio
from typing import Literal

from msgspec import Struct

from siding import clock
from siding.core import checkpoint
from siding.core.record import Place
from siding.core.units import format_duration
from siding.kafka import provision
from siding.kafka.admin import Member
from siding.kafka.commits import Commits
from siding.observe.lag import Lag, Surveyor
from siding.operate.desk import Desk


class PartitionStatus(Struct):
    partition: int
    state: Literal["running", "paused", "held", "unowned"]
    owner: str | None  # the member of the group
    host: str | None
    lag: int
    committed: int
    end: int
    oldest_offset: int | None
    oldest_seconds: float | None
    paused_by: str | None
    paused_at: int | None


class QueueStatus(Struct):
    queue: str  # `failed`, a tier's delay, `due` or `dlq`
    name: str
    depth: int | None  # None while the topic does not exist
    oldest_seconds: float | None


class RouteStatus(Struct):
    topic: str
    group: str
    has_handler: bool
    paused: bool  # as a whole
    partitions: list[PartitionStatus]
    queues: list[QueueStatus]


async def status(desk: Desk) -> RouteStatus:
    route, surveyor = desk.route, Surveyor(desk.link)
    partitions, queues = await asyncio.gather(_partitions(desk, surveyor), _queues(desk, surveyor))
    paused = None in desk.state.pauses()
    return RouteStatus(route.topic, route.group, route.handler is not None, paused, partitions, queues)


async def source_lags(
    desk: Desk, surveyor: Surveyor, commits: Commits, places: list[Place]
) -> dict[Place, Lag]:
    source = desk.topic(desk.names.source)
    starts = (desk.route.start == "latest" and desk.state.start_offsets(source.id)) or {}
    firsts = {Place(source.name, number): offset for number, offset in starts.items()}
    return await surveyor.lags_after(commits, places, firsts)


async def _partitions(desk: Desk, surveyor: Surveyor) -> list[PartitionStatus]:
    source, group = desk.topic(desk.names.source), desk.route.group
    places = source.places()
    members, commits = await asyncio.gather(
        desk.cluster.members(group), desk.cluster.committed(group, places)
    )
    lags = await source_lags(desk, surveyor, commits, places)
    owners = {place: member for member in members for place in member.places}
    held = checkpoint.in_hold(commits, source.id)
    return [_partition(desk, place, lags[place], owners.get(place), place in held) for place in places]


def _partition(desk: Desk, place: Place, lag: Lag, owner: Member | None, held: bool) -> PartitionStatus:
    pauses = desk.state.pauses()
    pause = pauses.get(None) or pauses.get(place.partition)
    return PartitionStatus(
        place.partition,
        "paused" if pause else "unowned" if not owner else "held" if held else "running",
        owner.id if owner else None,
        owner.host if owner else None,
        lag.records,
        lag.committed,
        lag.end,
        lag.head.offset if lag.head else None,
        _seconds_since(lag.head.timestamp if lag.head else None),
        pause.by if pause else None,
        pause.at if pause else None,
    )


async def _queues(desk: Desk, surveyor: Surveyor) -> list[QueueStatus]:
    route, names = desk.route, desk.names
    [existing] = await provision.retry_topics(desk.cluster, [route])
    tiers = dict.fromkeys([*(names.retry(tier.delay) for tier in route.tiers), *existing])
    read_by = [
        *([] if route.handler else [("failed", names.failed, names.own_group("router"))]),
        *((format_duration(names.delay_of(tier) or 0), tier, names.own_group("scheduler")) for tier in tiers),
        *([] if names.due == names.source else [("due", names.due, route.group)]),
    ]

    async def queue(label: str, name: str, group: str) -> QueueStatus:
        if name not in desk.topics and name not in existing:
            return QueueStatus(label, name, None, None)
        lags = (await surveyor.lags(group, desk.cluster.known[name].places(), {})).values()
        oldest = min((lag.head.timestamp for lag in lags if lag.head), default=None)
        return QueueStatus(label, name, sum(lag.records for lag in lags), _seconds_since(oldest))

    async def dlq() -> QueueStatus:
        if names.dlq not in desk.topics:
            return QueueStatus("dlq", names.dlq, None, None)
        pending = await surveyor.pending(desk.topics[names.dlq], desk.state)
        return QueueStatus("dlq", names.dlq, pending.records, _seconds_since(pending.oldest_ms))

    return list(await asyncio.gather(*(queue(*reading) for reading in read_by), dlq()))


def _seconds_since(epoch_ms: int | None) -> float | None:
    """A record may have no timestamp, or one in the future."""
    return None if epoch_ms is None or epoch_ms < 0 else max(clock.now().wall_ms - epoch_ms, 0) / 1000
