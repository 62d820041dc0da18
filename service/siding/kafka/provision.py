"""The topics that a route needs: created where they are missing, refused where they would lose records."""

import asyncio
from collections.abc import Collection, Iterator, Mapping

import structlog

from siding.config.models import Route
from siding.config.needs import Need, all_topics, configured_tiers, follows_the_source, needs
from siding.core.errors import SetupError
from siding.core.record import Topic
from siding.core.units import format_duration
from siding.kafka.cluster import Cluster, NewTopicSpec
from siding.kafka.errors import Denied, KafkaUnavailable, NoPermission

log = structlog.get_logger()

MAX_SOURCE_PARTITIONS = 10_000
HEADER_ROOM = 64 << 10
OWN_HEADERS = 1 << 10
OR_OVERTAKING = "or set `overtaking: true` on the route to give up order across retries"
_MAX_INT = 2**31 - 1
_REFUSED_SETTINGS = ("POLICY_VIOLATION", "INVALID_", "TOPIC_EXCEPTION")


def specify(route: Route, need: Need, source: Topic, source_configs: Mapping[str, str]) -> NewTopicSpec:
    configs = {"retention.bytes": "-1"}
    if in_sync := source_configs.get("min.insync.replicas"):
        configs["min.insync.replicas"] = in_sync
    if need.kind == "state":
        return NewTopicSpec(need.name, 1, source.replication, configs | {"cleanup.policy": "compact"})
    # Siding itself deletes from `waiting` what is no longer needed.
    retention = {"dlq": route.topics.dlq_retention, "waiting": None}.get(need.kind, route.topics.retention)
    configs |= {"cleanup.policy": "delete", "retention.ms": str(round(retention * 1000) if retention else -1)}
    if limit := source_configs.get("max.message.bytes"):
        configs["max.message.bytes"] = str(min(int(limit) + HEADER_ROOM, _MAX_INT))
    partitions = source.partitions if route.topics.partitions == "source" else route.topics.partitions
    if follows_the_source(route, need):
        partitions = source.partitions and max(partitions, source.partitions)  # 0 if that is not known
    return NewTopicSpec(need.name, partitions, source.replication, configs)


def hazards(need: Need, configs: Mapping[str, str]) -> Iterator[str]:
    """The settings of an existing topic that would lose what Siding writes to it."""
    policy, retention = configs.get("cleanup.policy", "delete"), int(configs.get("retention.ms", -1)) / 1000
    if need.kind == "state":
        if "delete" in policy and retention >= 0:
            yield f"{need.name} would forget what operators decide: set its cleanup.policy to compact"
    elif "compact" in policy:
        yield f"{need.name} is compacted, which loses records of one key: set its cleanup.policy to delete"
    if need.kind == "waiting" and (retention >= 0 or int(configs.get("retention.bytes", -1)) >= 0):
        mend = "set its retention.ms and retention.bytes to -1"
        yield f"{need.name} would delete records that still wait: {mend}"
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


def too_few_partitions(route: Route, found: Mapping[str, Topic]) -> dict[str, str]:
    """The route's topics that need more partitions, each with the fault and its mends."""
    source = found.get(route.topic)
    return {
        topic.name: f"{topic.name} has {topic.partitions} partitions, and to keep order it needs the "
        f"{source.partitions} of {source.name}: add them with `siding topics --create`, {OR_OVERTAKING}"
        for need in needs(route)
        if follows_the_source(route, need) and source and (topic := found.get(need.name))
        if topic.partitions < source.partitions
    }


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
    denied: dict[str, NoPermission] = {}
    found = await cluster.describe(own | {route.topic for route in routes}, denied)
    if denied.keys() <= {route.names.waiting for route in routes}:
        _require_waiting(routes, dict.fromkeys(denied, ()))
    for error in denied.values():
        raise error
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
    if absent := [need for route, need in missing if not (always_create or route.topics.create)]:
        listed = ", ".join(need.name for need in absent)
        other_mend = f", {OR_OVERTAKING}" if all(need.kind == "waiting" for need in absent) else ""
        raise SetupError(f"missing topics: {listed}; create them with `siding topics --create`{other_mend}")
    for route in routes:
        await match_partitions(cluster, route, always_create)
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


async def match_partitions(cluster: Cluster, route: Route, always_create: bool = False) -> None:
    """Gives `due` and `waiting` as many partitions as the source has, or raises SetupError."""
    while short := too_few_partitions(route, cluster.known):
        if not (always_create or route.topics.create):
            raise SetupError("\n".join(short.values()))
        try:
            await cluster.add_partitions(dict.fromkeys(short, cluster.known[route.topic].partitions))
        except NoPermission:
            raise SetupError(
                "\n".join(f"no permission to Alter: {fault}" for fault in short.values())
            ) from None
        await asyncio.sleep(0.05)  # until the other brokers know
        await cluster.describe(short)
        log.info("partitions added", topics=list(short))


async def check_waiting(cluster: Cluster, routes: list[Route]) -> None:
    """Raises SetupError for a missing permission, which would otherwise show only much later."""
    names = [route.names.waiting for route in routes if route.keeps_order]
    _require_waiting(routes, await cluster.allowed_on_topics(names))


def _require_waiting(routes: list[Route], allowed: Mapping[str, Collection[str]]) -> None:
    problems = [
        f"no permission to {', '.join(lacking)} on the topic {name}: "
        f"grant what `siding topics` lists, {OR_OVERTAKING}"
        for route in routes
        if route.keeps_order and (name := route.names.waiting) in allowed
        if (lacking := [o for o in ("Read", "Write", "Delete") if o not in allowed[name]])
    ]
    if problems:
        raise SetupError("\n".join(problems))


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
    """Each route's retry topics, with those that are no longer configured: records may still wait there.

    For the same reason, the cluster afterwards knows a `waiting` topic that a route has given up.
    """
    everything = await cluster.topic_names()
    taken = {name for route in routes for name in all_topics(route)}
    strangers = sorted(name for name in everything if name not in taken)
    former = [route.names.tiers_among(strangers) for route in routes]
    waiting = {route.names.waiting for route in routes if route.handler}.intersection(strangers)
    await cluster.describe({name for names in former for name in names} | waiting)
    return [
        [name for name in (*configured_tiers(route), *names) if name in cluster.known]
        for route, names in zip(routes, former, strict=True)
    ]
