"""Mistakes that lie between keys, or between routes."""

from collections.abc import Iterator, Mapping
from graphlib import CycleError, TopologicalSorter
from urllib.parse import urlsplit

from siding.config.mistakes import Mistake
from siding.config.models import Handler, Route
from siding.config.needs import needs
from siding.config.values import topic_name
from siding.core.units import format_duration

_ROLES = {
    "retry": "a retry topic",
    "due": "the due topic",
    "waiting": "the waiting topic",
    "dlq": "the DLQ",
    "failed": "the failed topic",
    "state": "the state topic",
}


def route_mistakes(route: Route) -> Iterator[Mistake]:
    """Mistakes within one route, with keys relative to it."""
    if route.handler:
        yield from _handler_mistakes(route.handler)
    if route.schema_ and (route.schema_.avro is None) == (route.schema_.registry is None):
        yield Mistake(("schema",), "needs exactly one of avro (a schema file) and registry (a URL)")
    longest = max((tier.longest_wait(route.jitter) for tier in route.tiers), default=0)
    if route.topics.retention is not None and route.topics.retention < longest:
        yield Mistake(
            ("topics", "retention"),
            f"must be at least the longest wait of a tier, {format_duration(longest)} with jitter, "
            "or Kafka may delete a record before it is due",
        )
    if route.keeps_order and route.names.due == route.topic:
        yield Mistake(
            ("topics", "names", "due"),
            "is the source, where a retry would stand behind the records that wait for it: "
            "give it a topic of its own, or set `overtaking: true`",
        )
    yield from _name_mistakes(route)


def _handler_mistakes(handler: Handler) -> Iterator[Mistake]:
    if (handler.url is None) == (handler.python is None):
        yield Mistake(("handler",), "needs exactly one of url and python")
    elif handler.url:
        if "workers" in handler.model_fields_set:
            yield Mistake(("handler", "workers"), "is for a python handler; with url, use concurrency")
        if "@" in urlsplit(handler.url).netloc and "authorization" in map(str.lower, handler.headers):
            yield Mistake(("handler", "url"), "has a user, and headers has Authorization: keep one of them")
    else:
        used = {"headers": handler.headers, "statuses": handler.statuses, "batch": handler.batch > 1}
        for key in filter(used.get, used):
            yield Mistake(("handler", key), "is for a handler with a url, not for a python one")


def _name_mistakes(route: Route) -> Iterator[Mistake]:
    taken = {route.topic: "the source"}
    illegal = []
    for name, kind, _ in needs(route):
        key = ("topics", "names", kind)
        try:
            topic_name(name)
        except ValueError as error:
            illegal.append((kind, error, name))
        other = taken.get(name)
        if kind != "retry" and route.names.delay_of(name) is not None:
            other = _ROLES["retry"]
        if other and (kind, other) != ("due", "the source"):
            problem = f"{_ROLES[kind]} has the same name as {other}, so their records would mix or loop"
            yield Mistake(key, problem, name)
        taken.setdefault(name, _ROLES[kind])
    if illegal:
        kind, reason, name = illegal[0]
        kinds = ", ".join(dict.fromkeys(kind for kind, _, _ in illegal))
        yield Mistake((), f"cannot name {_ROLES[kind]}: {reason}; set topics.names for {kinds}", name)
    if route.names.delay_of(route.topic) is not None and all(n.name != route.topic for n in needs(route)):
        yield Mistake(("topics", "names", "retry"), "also fits the source, which would be drained as a tier")


def shared_mistakes(routes: Mapping[int, Route]) -> Iterator[Mistake]:
    """Mistakes between routes, which are given by their place in the file."""
    first: dict[tuple[str, str], int] = {}
    for index, route in routes.items():
        if (twin := first.setdefault((route.topic, route.group), index)) != index:
            yield Mistake(("routes", index), f"has the same topic and group as routes[{twin}]")
    routes = {index: routes[index] for index in first.values()}

    owners: dict[str, tuple[int, str]] = {}
    for index, route in routes.items():
        for name, kind, _ in needs(route):
            owner, role = owners.setdefault(name, (index, kind))
            if owner != index:
                problem = f"{_ROLES[kind]} is also {_ROLES[role]} of routes[{owner}]"
                yield Mistake(("routes", index), f"{problem}; give each its own in topics.names", name)
    yield from _foreign_tiers(routes, owners)

    feeds: dict[int, list[int]] = {}
    for index, route in routes.items():
        owner, role = owners.get(route.topic, (index, ""))
        if owner != index and role == "dlq":
            feeds[index] = [owner]
        elif owner != index:
            problem = f"is {_ROLES[role]} of routes[{owner}]; of another route's topics, read only the DLQ"
            yield Mistake(("routes", index, "topic"), problem, route.topic)
    try:
        TopologicalSorter(feeds).prepare()
    except CycleError as error:
        cycle = error.args[1]
        path = " -> ".join(f"routes[{index}]" for index in cycle)
        yield Mistake(("routes", cycle[0]), f"dead letters would go round in a cycle for ever: {path}")


def _foreign_tiers(routes: Mapping[int, Route], owners: Mapping[str, tuple[int, str]]) -> Iterator[Mistake]:
    """The scheduler drains every topic that fits a route's retry template, configured as a tier or not."""
    users = {route.topic: index for index, route in routes.items()}
    users |= {name: index for name, (index, _) in owners.items()}
    topics = sorted(users)
    for index, route in routes.items():
        own = {need.name for need in needs(route)}
        for name in route.names.tiers_among(topics):
            if (user := users[name]) != index and name not in own:
                problem = f"would drain a topic of routes[{user}] as a tier; change topics.names.retry"
                yield Mistake(("routes", index), problem, name)
                break
