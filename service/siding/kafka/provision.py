"""The topics that a route needs: created where they are missing, refused where they would lose records."""

import asyncio
from collections.abc import Iterator, Mapping

import structlog

from siding.config.models import Route
from siding.config.needs import Need, all_topics, configured_tiers, needs
from siding.core.errors import SetupError
from siding.core.record import Topic
from siding.core.units import format_duration
from siding.kafka.cluster import Cluster, NewTopicSpec
from siding.kafka.errors import Denied, KafkaUnavailable

log = structlog.get_logger()

MAX_SOURCE_PARTITIONS = 10_000
HEADER_ROOM = 64 << 10
OWN_HEADERS = 1 << 10
_MAX_INT = 2**31 - 1
_REFUSED_SETTINGS = ("POLICY_VIOLATION", "INVALID_", "TOPIC_EXCEPTION")


def specify(route: Route, need: Need, source: Topic, source_configs: Mapping[str, str]) -> NewTopicSpec:
    configs = {"retention.bytes": "-1"}
    if in_sync := source_configs.get("min.insync.replicas"):
        configs["min.insync.replicas"] = in_sync
    if need.kind == "state":
        return NewTopicSpec(need.name, 1, source.replication, configs | {"cleanup.policy": "compact"})
    retention = route.topics.dlq_retention if need.kind == "dlq" else route.topics.retention
    configs |= {"cleanup.policy": "delete", "retention.ms": str(round(retention * 1000) if retention else -1)}
    if limit := source_configs.get("max.message.bytes"):
        configs["max.message.bytes"] = str(min(int(limit) + HEADER_ROOM, _MAX_INT))
    partitions = source.partitions if route.topics.partitions == "source" else route.topics.partitions
    return NewTopicSpec(need.name, partitions, source.replication, configs)


def hazards(need: Need, configs: Mapping[str, str]) -> Iterator[str]:
    """The settings of an existing topic that would lose what Siding writes to it."""
    policy, retention = configs.get("cleanup.policy", "delete"), int(configs.get("retention.ms", -1)) / 1000
    if need.kind == "state":
        if "delete" in policy and retention >= 0:
            yield f"{need.name} would forget what operators decide: set its cleanup.policy to compact"
    elif "compact" in policy:
        yield f"{need.name} is compacted, which loses records of one key: set its cleanup.policy to delete"
    if need.longest_wait and 0 <= retention <= need.longest_wait:
        yield (
            f"{need.name} would delete records before they are due: "
            f"raise its retention.ms well above {format_duration(need.longest_wait)}"
        )


def too_small(need: Need, configs: Mapping[str, str], source_configs: Mapping[str, str]) -> int:
    """By how many bytes the source's largest record, with Siding's headers, would not fit the topic."""
    limits = configs.get("max.message.bytes"), source_configs.get("max.message.bytes")
    if need.kind == "state" or not (limits[0] and limits[1]):
        return 0
    return max(min(int(limits[1]) + OWN_HEADERS, _MAX_INT) - int(limits[0]), 0)


def check_partitions(routes: list[Route], found: Mapping[str, Topic]) -> None:
    """Raises SetupError if one process cannot take them all. A source counts once for each of its routes."""
    partitions = sum(found[route.topic].partitions for route in routes if route.topic in found)
    if partitions > MAX_SOURCE_PARTITIONS:
        advice = ": split the routes among processes with --route" if len(routes) > 1 else ""
        raise SetupError(
            f"the routes' sources have {partitions} partitions, "
            f"and a process takes {MAX_SOURCE_PARTITIONS}{advice}"
        )


async def find_topics(cluster: Cluster, routes: list[Route]) -> dict[str, Topic]:
    """Those of the routes' topics that exist. Raises SetupError for a source that does not."""
    own = {need.name for route in routes for need in needs(route) if need.name != route.topic}
    found = await cluster.describe(own | {route.topic for route in routes})
    # A route may read another's DLQ, which is then made first.
    if absent := [route.topic for route in routes if route.topic not in found and route.topic not in own]:
        raise SetupError("\n".join(f"the source topic {name} does not exist" for name in absent))
    return found


async def prepare(cluster: Cluster, routes: list[Route], always_create: bool = False) -> None:
    """Creates nothing unless all is well with every route. Afterwards the cluster knows their topics."""
    needed = [(route, need) for route in routes for need in needs(route)]
    found = await find_topics(cluster, routes)
    check_partitions(routes, found)
    missing = [(route, need) for route, need in needed if need.name not in found]
    if listed := ", ".join(
        need.name for route, need in missing if not (always_create or route.topics.create)
    ):
        raise SetupError(f"missing topics: {listed}; create them with `siding topics --create`")
    try:
        configs = await cluster.configs(found)
    except Denied as denied:
        if missing:
            raise
        log.warning("the topics' settings are not checked", error=str(denied))
        return
    if problems := [p for _, need in needed if need.name in found for p in hazards(need, configs[need.name])]:
        raise SetupError("\n".join(problems))
    if specs := [
        specify(r, need, found[r.topic], configs[r.topic]) for r, need in missing if r.topic in found
    ]:
        await create(cluster, specs)
    if len(specs) < len(missing):
        await prepare(cluster, routes, always_create)


async def create(cluster: Cluster, specs: list[NewTopicSpec], rehearse: bool = False) -> None:
    try:
        await cluster.create(specs, rehearse)
    except KafkaUnavailable as trouble:
        # Too few live brokers for the replication is an outage; the other refusals will not pass.
        if trouble.code.startswith(_REFUSED_SETTINGS) and trouble.code != "INVALID_REPLICATION_FACTOR":
            raise SetupError(str(trouble)) from None
        raise
    if rehearse:
        return
    names = [spec.name for spec in specs]
    log.info("topics created", topics=names)
    while names := list(names - (await cluster.describe(names)).keys()):
        await asyncio.sleep(0.02)


async def retry_topics(cluster: Cluster, routes: list[Route]) -> list[list[str]]:
    """Each route's retry topics, with those that are no longer configured: records may still wait there."""
    everything = await cluster.topic_names()
    taken = {name for route in routes for name in all_topics(route)}
    strangers = sorted(name for name in everything if name not in taken)
    former = [route.names.tiers_among(strangers) for route in routes]
    await cluster.describe({name for names in former for name in names})
    return [
        [name for name in (*configured_tiers(route), *names) if name in cluster.known]
        for route, names in zip(routes, former, strict=True)
    ]
