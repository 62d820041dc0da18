"""The topics that a file needs, as they are to be made."""

from typing import NamedTuple

from siding.config.models import Route
from siding.config.needs import needs
from siding.core.record import Topic
from siding.kafka import provision
from siding.kafka.cluster import Cluster


class Wanted(NamedTuple):
    """None stands for what only the cluster can tell."""

    name: str
    kind: str
    source: str
    partitions: int | None
    replication: int | None
    configs: dict[str, str]
    exists: bool | None


def offline(routes: list[Route]) -> list[Wanted]:
    return [wanted for route in routes for wanted in _of_route(route, Topic(route.topic, "", 0, 0), {}, None)]


async def with_former_order(cluster: Cluster, routes: list[Route]) -> list[Route]:
    """A route that has given up order is listed as it was while its `waiting` exists.

    Records may still wait there, and a tool that applies the list would delete the topic or its ACLs.
    """
    former = [route.names.waiting for route in routes if route.handler and not route.keeps_order]
    found = await cluster.describe(former, denied={})
    ordered = {"ordering": "key", "overtaking": False}
    return [route.model_copy(update=ordered) if route.names.waiting in found else route for route in routes]


async def online(cluster: Cluster, routes: list[Route]) -> list[Wanted]:
    found = await provision.find_topics(cluster, routes)
    sources = dict(found)
    configs = await cluster.configs({route.topic for route in routes if route.topic in found})
    listed: list[Wanted] = []
    # A route may read another's DLQ, which is then the pattern for its topics even before it is made.
    waiting = list(routes)
    while waiting:
        route = waiting.pop(next(i for i, route in enumerate(waiting) if route.topic in sources))
        for wanted in _of_route(route, sources[route.topic], configs[route.topic], found):
            listed.append(wanted)
            sources.setdefault(
                wanted.name, Topic(wanted.name, "", wanted.partitions or 0, wanted.replication or 0)
            )
            configs.setdefault(wanted.name, wanted.configs)
    return listed


def _of_route(
    route: Route, source: Topic, source_configs: dict[str, str], found: dict[str, Topic] | None
) -> list[Wanted]:
    listed = []
    for need in needs(route):
        if need.name != route.topic:
            _, partitions, replication, configs = provision.specify(route, need, source, source_configs)
            exists = None if found is None else need.name in found
            listed.append(
                Wanted(
                    need.name,
                    need.kind,
                    route.topic,
                    partitions or None,
                    replication or None,
                    configs,
                    exists,
                )
            )
    return listed
