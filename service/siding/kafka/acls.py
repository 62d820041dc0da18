"""The permissions that a route needs: for `run`, for operators, and for an application's own consumer."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from siding.config.models import Route
from siding.config.needs import Need, follows_the_source, needs

Holder = Literal["run", "operator", "application"]
Resource = Literal["topic", "group"]
Pattern = Literal["literal", "prefixed"]
OPERATIONS = ("Describe", "Read", "Write", "Delete", "Create", "Alter", "DescribeConfigs")


class Acl(NamedTuple):
    holder: Holder
    resource: Resource
    name: str
    pattern: Pattern
    operations: tuple[str, ...]

    def covers(self, name: str) -> bool:
        return name.startswith(self.name) if self.pattern == "prefixed" else name == self.name


def acls(routes: list[Route]) -> list[Acl]:
    """One entry for each holder and resource. Read and Write each include Describe."""
    merged: dict[tuple[Holder, Resource, str, Pattern], set[str]] = {}
    for route in routes:
        for acl in (*_for_run(route), *_for_operator(route), *_for_application(route)):
            merged.setdefault(acl[:4], set()).update(acl.operations)
    listed = [Acl(*key, tuple(filter(wanted.__contains__, OPERATIONS))) for key, wanted in merged.items()]
    return sorted(listed, key=lambda acl: ("run", "operator", "application").index(acl.holder))


def _for_run(route: Route) -> Iterator[Acl]:
    yield Acl("run", "topic", route.topic, "literal", ("Read", "DescribeConfigs"))
    for kind, name, pattern in _topics(route):
        # Siding deletes the entries of `waiting` that are no longer needed.
        write = {"failed": (), "waiting": ("Write", "Delete")}.get(kind, ("Write",))
        create = _to_create(route, Need(name, kind)) if route.topics.create else ()
        yield Acl("run", "topic", name, pattern, ("Read", *write, *create, "DescribeConfigs"))
    yield Acl("run", "group", route.group, "literal", ("Read" if route.handler else "Describe",))
    yield Acl("run", "group", route.names.own_group(""), "prefixed", ("Read",))


def _for_operator(route: Route) -> Iterator[Acl]:
    # Writing to the source is for `dlq replay --to-source` alone.
    yield Acl("operator", "topic", route.topic, "literal", ("Read", "Write", "DescribeConfigs"))
    changes = {
        "due": ("Write",),
        "state": ("Write",),
        # Without a handler, `skip` writes the dead letters itself, and moves the group's offset.
        "dlq": ("Delete",) if route.handler else ("Write", "Delete"),
    }
    for kind, name, pattern in _topics(route):
        operations = ("Read", *changes.get(kind, ()), *_to_create(route, Need(name, kind)), "DescribeConfigs")
        yield Acl("operator", "topic", name, pattern, operations)
    yield Acl("operator", "group", route.group, "literal", ("Describe" if route.handler else "Read",))
    yield Acl("operator", "group", route.names.own_group(""), "prefixed", ("Describe",))


def _for_application(route: Route) -> Iterator[Acl]:
    if not route.handler:
        yield Acl("application", "topic", route.names.due, "literal", ("Read",))
        yield Acl("application", "topic", route.names.failed, "literal", ("Write",))


def _to_create(route: Route, need: Need) -> tuple[str, ...]:
    """Adding partitions takes Alter."""
    if need.name == route.topic:
        return ()
    return ("Create", "Alter") if follows_the_source(route, need) else ("Create",)


def _topics(route: Route) -> Iterator[tuple[str, str, Pattern]]:
    """A prefix also reaches former tiers, but is used only if it is the route's own."""
    names = route.names
    prefix = names.retry_prefix
    by_prefix = route.topic in prefix and route.group in prefix and not names.retry_suffix
    by_prefix &= not route.topic.startswith(prefix)
    if by_prefix:
        yield "retry", prefix, "prefixed"
    for need in needs(route):
        if not (by_prefix and need.kind == "retry"):
            yield need.kind, need.name, "literal"
