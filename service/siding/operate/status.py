"""Where a route stands: each source partition, and each topic in which records wait."""

import asyncio
from typing import Literal

from msgspec import Struct

from siding import clock
from siding.core.progress import checkpoint
from siding.core.progress.checkpoint import Commits
from siding.core.record import TopicPartition
from siding.core.units import format_duration
from siding.kafka import provision
from siding.kafka.admin import Member
from siding.observe.lag import Lag, LagReader
from siding.operate.route_admin import RouteAdmin

PartitionState = Literal["running", "paused", "held", "stopped", "unowned"]


class PartitionStatus(Struct):
    partition: int
    state: PartitionState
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
    queue: str  # `failed`, a tier's delay, `due` or `dlq`; `source` if that is missing
    name: str
    depth: int | None  # None while the topic does not exist
    oldest_seconds: float | None


class InstanceStatus(Struct):
    """What an instance reports. It reports nothing while all is well."""

    by: str  # its host
    at: int  # since when
    state: str
    reason: str


class RouteStatus(Struct):
    topic: str
    group: str
    has_handler: bool
    paused: bool  # as a whole
    partitions: list[PartitionStatus]
    queues: list[QueueStatus]
    instances: list[InstanceStatus]


async def status(admin: RouteAdmin) -> RouteStatus:
    route, lag_reader = admin.route, LagReader(admin.kafka)
    reports = admin.state.reports(clock.now().wall_ms).values()
    instances = [InstanceStatus(report.by, report.at, report.state, report.reason) for report in reports]
    stopped = any(instance.state == "stopped" for instance in instances)
    partitions, queues = await asyncio.gather(
        _partitions(admin, lag_reader, stopped), _queues(admin, lag_reader)
    )
    paused = None in admin.state.pauses()
    return RouteStatus(
        route.topic, route.group, route.handler is not None, paused, partitions, queues, instances
    )


async def source_lags(
    admin: RouteAdmin, lag_reader: LagReader, commits: Commits, tps: list[TopicPartition]
) -> dict[TopicPartition, Lag]:
    source = admin.topic(admin.names.source)
    starts = (admin.route.start == "latest" and admin.state.start_offsets(source.id)) or {}
    firsts = {TopicPartition(source.name, number): offset for number, offset in starts.items()}
    return await lag_reader.lags(await admin.cluster.extents(tps), commits, firsts)


async def _partitions(admin: RouteAdmin, lag_reader: LagReader, stopped: bool) -> list[PartitionStatus]:
    # With a `state` topic the route has run, so its source was deleted rather than mistyped.
    if admin.names.source not in admin.topics and admin.names.state in admin.topics:
        return []
    source, group = admin.topic(admin.names.source), admin.route.group
    tps = source.tps()
    members, commits = await asyncio.gather(admin.cluster.members(group), admin.cluster.committed(group, tps))
    lags = await source_lags(admin, lag_reader, commits, tps)
    owners = {tp: member for member in members for tp in member.tps}
    held = checkpoint.in_hold(commits, source.id)
    return [_partition(admin, tp, lags[tp], owners.get(tp), tp in held, stopped) for tp in tps]


def _partition(
    admin: RouteAdmin, tp: TopicPartition, lag: Lag, owner: Member | None, held: bool, stopped: bool
) -> PartitionStatus:
    pauses = admin.state.pauses()
    pause = pauses.get(None) or pauses.get(tp.partition)
    owned: PartitionState = "held" if held else "running"
    unowned: PartitionState = "stopped" if stopped else "unowned"
    return PartitionStatus(
        tp.partition,
        "paused" if pause else owned if owner else unowned,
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


async def _queues(admin: RouteAdmin, lag_reader: LagReader) -> list[QueueStatus]:
    route, names = admin.route, admin.names
    [existing] = await provision.retry_topics(admin.cluster, [route])
    tiers = dict.fromkeys([*(names.retry(tier.delay) for tier in route.tiers), *existing])
    read_by = [
        *([] if names.source in admin.topics else [("source", names.source, route.group)]),
        *([] if route.handler else [("failed", names.failed, names.own_group("router"))]),
        *((format_duration(names.delay_of(tier) or 0), tier, names.own_group("scheduler")) for tier in tiers),
        *([] if names.due == names.source else [("due", names.due, route.group)]),
    ]

    async def queue(label: str, name: str, group: str) -> QueueStatus:
        if name not in admin.topics and name not in existing:
            return QueueStatus(label, name, None, None)
        tps = admin.cluster.known[name].tps()
        commits = await admin.cluster.committed(group, tps)
        lags = (await lag_reader.lags(await admin.cluster.extents(tps), commits, {})).values()
        oldest = min((lag.head.timestamp for lag in lags if lag.head), default=None)
        return QueueStatus(label, name, sum(lag.records for lag in lags), _seconds_since(oldest))

    async def dlq() -> QueueStatus:
        if names.dlq not in admin.topics:
            return QueueStatus("dlq", names.dlq, None, None)
        topic = admin.topics[names.dlq]
        pending = await lag_reader.pending(topic.id, await admin.cluster.extents(topic.tps()), admin.state)
        return QueueStatus("dlq", names.dlq, pending.records, _seconds_since(pending.oldest_ms))

    return list(await asyncio.gather(*(queue(*reading) for reading in read_by), dlq()))


def _seconds_since(epoch_ms: int | None) -> float | None:
    """A record may have no timestamp, or one in the future."""
    return None if epoch_ms is None or epoch_ms < 0 else max(clock.now().wall_ms - epoch_ms, 0) / 1000
