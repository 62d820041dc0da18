"""Finds what would keep a route from running safely. It changes nothing."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Literal, NamedTuple

from siding.config.models import Route
from siding.config.needs import Need, needs
from siding.core.delivery.intake import split_by_size
from siding.core.errors import SetupError, SidingError
from siding.core.record import Topic
from siding.kafka import provision
from siding.kafka.acls import acls
from siding.kafka.admin_requests import TIMEOUT
from siding.kafka.client.factory import ClientFactory
from siding.kafka.cluster import Cluster
from siding.kafka.errors import NoPermission
from siding.kafka.scanner import Scanner
from siding.schemas import validator_for

SAMPLE = 50  # records
_OWN_GROUPS = ("scheduler", "router")


class Finding(NamedTuple):
    """A `problem` needs a change. What is `unchecked` could not be reached."""

    level: Literal["problem", "unchecked", "warning", "note"]
    message: str


def check_files(properties: Mapping[str, str], routes: list[Route]) -> None:
    """Raises SetupError for what the client, or a schema's parser, refuses. Nothing connects."""
    trials: list[Callable[[], object]] = [lambda: ClientFactory(properties).rehearse()]
    trials += [partial(validator_for, route) for route in routes if route.handler]
    mistakes = []
    for trial in trials:
        try:
            trial()
        except SetupError as error:
            mistakes.append(str(error))
    if mistakes:
        raise SetupError("\n".join(dict.fromkeys(mistakes)))


async def check_size(cluster: Cluster, routes: list[Route]) -> None:
    """Raises SetupError if `run` would refuse these routes as too much for one process."""
    with suppress(NoPermission):  # the route's inspection names it
        provision.check_partitions(routes, await cluster.describe({route.topic for route in routes}))


class Inspection:
    def __init__(self, cluster: Cluster, scanner: Scanner, route: Route, routes: list[Route]) -> None:
        self._cluster = cluster
        self._scanner = scanner
        self._route = route
        self._reads_a_dlq = any(other.names.dlq == route.topic for other in routes)
        self._needs = [need for need in needs(route) if need.name != route.topic]
        self._found: dict[str, Topic] = {}
        self._missing: set[str] = set()
        self._configs: dict[str, dict[str, str]] = {}
        self._readable = True
        self._not_alterable: set[str] = set()

    async def findings(self) -> list[Finding]:
        await self._survey()
        found = [finding async for finding in self._permissions()]
        found += [finding async for finding in self._missing_topics()]
        found += [
            finding for need in self._needs if need.name in self._configs for finding in self._settings(need)
        ]
        short = provision.too_few_partitions(self._route, self._found)
        found += [self._more_partitions(name, fault) for name, fault in short.items()]
        return found + await self._unread_retries() + await self._newest_records()

    async def _survey(self) -> None:
        """Asks about each topic by itself, so that one that is forbidden does not hide the others."""
        for name in (self._route.topic, *(need.name for need in self._needs)):
            try:
                if described := await self._cluster.describe([name]):
                    self._found |= described
                    self._configs |= await self._cluster.configs([name])
                else:
                    self._missing.add(name)
            except NoPermission:
                continue

    async def _permissions(self) -> AsyncIterator[Finding]:
        route = self._route
        topics = [route.topic, *(need.name for need in self._needs)]
        groups = [route.group, *map(route.names.own_group, _OWN_GROUPS)]
        for acl in acls([route]):
            names = filter(acl.covers, topics if acl.resource == "topic" else groups)
            for name in names if acl.holder == "run" else ():
                allowed = await self._cluster.allowed(acl.resource, name)
                lacking = [] if allowed is None else [o for o in acl.operations if o not in allowed]
                if "Alter" in lacking:
                    self._not_alterable.add(name)
                # These two are judged only where a topic is missing, or has too few partitions.
                lacking = [operation for operation in lacking if operation not in ("Create", "Alter")]
                if lacking:
                    self._readable &= not (
                        acl.resource == "topic" and name == route.topic and "Read" in lacking
                    )
                    yield Finding(
                        "problem",
                        f"no permission to {', '.join(lacking)} on the {acl.resource} {name}"
                        + (f": grant it, {provision.OR_OVERTAKING}" if name == route.names.waiting else ""),
                    )
                    if acl.resource == "group":
                        break

    async def _missing_topics(self) -> AsyncIterator[Finding]:
        route = self._route
        if route.topic in self._missing:
            if self._reads_a_dlq:
                yield Finding(
                    "note", f"the source topic {route.topic} is another route's DLQ, and not made yet"
                )
            else:
                yield Finding("problem", f"the source topic {route.topic} does not exist")
        for need in self._needs:
            if need.name not in self._missing:
                continue
            if not route.topics.create:
                mend = "create it with `siding topics --create`"
                other = f", {provision.OR_OVERTAKING}" if need.kind == "waiting" else ""
                yield Finding("problem", f"{need.name} does not exist; {mend}{other}")
            elif route.topic in self._configs:
                yield await self._try_creating(need)

    async def _try_creating(self, need: Need) -> Finding:
        source = self._route.topic
        spec = provision.specify(self._route, need, self._found[source], self._configs[source])
        try:
            await provision.create(self._cluster, [spec], rehearse=True)
        except NoPermission:
            return Finding("problem", f"{need.name} does not exist, and there is no permission to Create it")
        except SidingError as error:
            return Finding("problem" if isinstance(error, SetupError) else "unchecked", str(error))
        return Finding("note", f"{need.name} does not exist yet; `siding run` will create it")

    def _more_partitions(self, name: str, fault: str) -> Finding:
        if self._route.topics.create and name not in self._not_alterable:
            return Finding("note", f"{name} has fewer partitions than the source; `siding run` will add them")
        return Finding("problem", fault)

    def _settings(self, need: Need) -> Iterator[Finding]:
        configs = self._configs[need.name]
        yield from (Finding("problem", hazard) for hazard in provision.hazards(need, configs))
        yield from _size(need, configs, self._configs.get(self._route.topic, {}))
        is_bounded = int(configs.get("retention.bytes", -1)) >= 0
        if "delete" in configs.get("cleanup.policy", "") and is_bounded and need.kind != "waiting":
            yield Finding(
                "warning", f"{need.name} drops unread records when it fills: set its retention.bytes to -1"
            )

    async def _unread_retries(self) -> list[Finding]:
        """Without a commit, most clients start at the end of a partition, past the retries that it holds."""
        route, due = self._route, self._found.get(self._route.names.due)
        if route.handler or not due or route.names.due == route.topic:
            return []
        try:
            extents = await self._cluster.extents(due.tps())
            commits = await self._cluster.committed(route.group, due.tps())
        except NoPermission:
            return []  # named among the permissions
        unread = [str(tp.partition) for tp, span in sorted(extents.items()) if span and tp not in commits]
        message = (
            f"{route.names.due} holds retries where the group {route.group} has no commit (partition "
            f"{', '.join(unread)}): the application must subscribe to it and start at its beginning, "
            "or they are lost"
        )
        return [Finding("warning", message)] if unread else []

    async def _newest_records(self) -> list[Finding]:
        """Checks their size and schema, as `run` would."""
        route, source = self._route, self._found.get(self._route.topic)
        if not (route.handler and route.schema_ and source and self._readable):
            return []
        extents = await self._cluster.extents(source.tps())
        filled = [(tp, span) for tp, span in extents.items() if span][:SAMPLE]
        records = await self._scanner.read({tp: span[-(SAMPLE // len(filled)) :] for tp, span in filled})
        if not (records := [record for record in records if record.value is not None]):
            return [Finding("note", f"the schema was not tried: {route.topic} has no recent values")]
        validator = validator_for(route)
        assert validator
        fitting, oversize = split_by_size(records, route.max_record_bytes)
        checking = asyncio.create_task(validator.faults(fitting))
        await asyncio.wait([checking], timeout=TIMEOUT)
        if checking.cancel():
            why = validator.unavailable_reason or "no answer in time"
            return [Finding("unchecked", f"the schema registry is out of reach: {why}")]
        refused = [*((record, failure.error) for record, failure in oversize), *checking.result().items()]
        if not refused:
            return [Finding("note", f"the schema fits the newest {len(records)} records")]
        record, why = refused[-1]
        message = (
            f"{len(refused)} of the newest {len(records)} records would go to the DLQ unseen, such as "
            f"partition {record.partition.number}, offset {record.offset}: {why}"
        )
        # A few bad records are what Siding is for; a wrong schema refuses most.
        return [Finding("problem" if 2 * len(refused) > len(records) else "warning", message)]


def _size(need: Need, configs: Mapping[str, str], source_configs: Mapping[str, str]) -> Iterator[Finding]:
    if short := provision.too_small(need, configs, source_configs):
        enough = int(source_configs["max.message.bytes"]) + provision.HEADER_ROOM
        advice = f"raise its max.message.bytes to {enough}"
        if short > provision.OWN_HEADERS:
            yield Finding("problem", f"{need.name} is too small for the source's records: {advice}")
        else:
            yield Finding(
                "warning", f"{need.name} has no room for headers on the source's largest records: {advice}"
            )
