"""Where a route stands: each source partition, and each topic in which records wait."""

import asyncio
import heapq
from typing import Literal

from msgspec import Struct

from siding import clock
from siding.core import display
from siding.core.order.locks import Locks
from siding.core.progress import checkpoint
from siding.core.progress.checkpoint import Commits
from siding.core.record import TopicPartition
from siding.core.units import format_duration
from siding.kafka import provision
from siding.kafka.admin import Member
from siding.observe.lag import Lag, LagReader
from siding.operate.route_admin import RouteAdmin

PartitionState = Literal["running", "paused", "held", "stopped", "unowned"]

_LISTED_KEYS = 5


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
    locked_keys: int
    waiting: int  # records behind those keys


class LockStatus(Struct):
    partition: int
    key: str | None  # as text or hexadecimal; None where the whole partition is locked
    waiting: int
    offset: int  # of the source record that the others wait for
    due_at: int | None  # of its retry; None while it is being delivered


class QueueStatus(Struct):
    queue: str  # `failed`, a tier's delay, `due`, `waiting` or `dlq`; `source` if that is missing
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
    locks: list[LockStatus]  # of the keys that hold the most records
    instances: list[InstanceStatus]


async def status(admin: RouteAdmin) -> RouteStatus:
    route, lag_reader = admin.route, LagReader(admin.kafka)
    reports = admin.state.reports(clock.now().wall_ms).values()
    instances = [InstanceStatus(report.by, report.at, report.state, report.reason) for report in reports]
    stopped = any(instance.state == "stopped" for instance in instances)
    locks = await admin.locks()
    partitions, queues = await asyncio.gather(
        _partitions(admin, lag_reader, stopped, locks), _queues(admin, lag_reader, locks)
    )
    paused, has_handler = None in admin.state.pauses(), route.handler is not None
    return RouteStatus(
        route.topic, route.group, has_handler, paused, partitions, queues, _fullest(locks), instances
    )


def _fullest(locks: dict[int, Locks]) -> list[LockStatus]:
    everything = ((number, *pair) for number, found in locks.items() for pair in found.keys.items())
    listed = []
    for number, key, locked in heapq.nlargest(_LISTED_KEYS, everything, lambda found: found[2].waiting):
        shown = display.show(key).text if isinstance(key, bytes) else None
        listed.append(
            LockStatus(number, shown, locked.waiting, locked.first.source_offset, locked.due_at or None)
        )
    return listed


async def source_lags(
    admin: RouteAdmin, lag_reader: LagReader, commits: Commits, tps: list[TopicPartition]
) -> dict[TopicPartition, Lag]:
    source = admin.topic(admin.names.source)
    starts = (admin.route.start == "latest" and admin.state.start_offsets(source.id)) or {}
    firsts = {TopicPartition(source.name, number): offset for number, offset in starts.items()}
    return await lag_reader.lags(await admin.cluster.extents(tps), commits, firsts)


async def _partitions(
    admin: RouteAdmin, lag_reader: LagReader, stopped: bool, locks: dict[int, Locks]
) -> list[PartitionStatus]:
    # With a `state` topic the route has run, so its source was deleted rather than mistyped.
    if admin.names.source not in admin.topics and admin.names.state in admin.topics:
        return []
    source, group = admin.topic(admin.names.source), admin.route.group
    tps = source.tps()
    members, commits = await asyncio.gather(admin.cluster.members(group), admin.cluster.committed(group, tps))
    lags = await source_lags(admin, lag_reader, commits, tps)
    owners = {tp: member for member in members for tp in member.tps}
    held = checkpoint.in_hold(commits, source.id)
    return [
        _partition(admin, tp, lags[tp], owners.get(tp), tp in held, stopped, locks.get(tp.partition, Locks()))
        for tp in tps
    ]


def _partition(
    admin: RouteAdmin,
    tp: TopicPartition,
    lag: Lag,
    owner: Member | None,
    held: bool,
    stopped: bool,
    locks: Locks,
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
        len(locks.keys),
        locks.waiting,
    )


async def _queues(admin: RouteAdmin, lag_reader: LagReader, locks: dict[int, Locks]) -> list[QueueStatus]:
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

    *queues, dead = await asyncio.gather(*(queue(*reading) for reading in read_by), dlq())
    if route.keeps_order or names.waiting in admin.topics:
        depth = sum(found.waiting for found in locks.values()) if names.waiting in admin.topics else None
        since = min(filter(None, (found.waiting_since() for found in locks.values())), default=None)
        queues.append(QueueStatus("waiting", names.waiting, depth, _seconds_since(since)))
    return [*queues, dead]


def _seconds_since(epoch_ms: int | None) -> float | None:
    """A record may have no timestamp, or one in the future."""
    return None if epoch_ms is None or epoch_ms < 0 else max(clock.now().wall_ms - epoch_ms, 0) / 1000
