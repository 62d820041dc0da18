"""The topics that a route needs beside its source."""

from typing import NamedTuple

from siding.config.models import Route


class Need(NamedTuple):
    name: str
    kind: str  # retry, due, waiting, dlq, failed or state
    longest_wait: float = 0.0


def needs(route: Route) -> list[Need]:
    """Every topic of the route but its source, unless the source is its due topic too."""
    names = route.names
    tiers = {names.retry(tier.delay): tier.longest_wait(route.jitter) for tier in route.tiers}
    return [
        *(Need(name, "retry", wait) for name, wait in tiers.items()),
        Need(names.due, "due"),
        *([Need(names.waiting, "waiting")] if route.keeps_order else []),
        Need(names.dlq, "dlq"),
        *([] if route.handler else [Need(names.failed, "failed")]),
        Need(names.state, "state"),
    ]


def follows_the_source(route: Route, need: Need) -> bool:
    """Whether the topic needs a partition for each of the source's, since one instance serves the two."""
    return route.keeps_order and need.kind in ("due", "waiting")


def all_topics(route: Route) -> set[str]:
    """Its source too."""
    return {route.topic, *(need.name for need in needs(route))}


def configured_tiers(route: Route) -> list[str]:
    return [need.name for need in needs(route) if need.kind == "retry"]
