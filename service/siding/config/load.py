"""From a file, or a map built in code, to checked settings."""

import os
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from siding.config.checks import route_mistakes, shared_mistakes
from siding.config.client import drain_mistakes, property_mistakes
from siding.config.defaults import with_defaults
from siding.config.document import Document
from siding.config.explain import REQUIRED, explain
from siding.config.mistakes import Key, Mistake, Origins, outwards
from siding.config.models import Route, Settings

MAX_ROUTES = 1000
# A group takes up to five Kafka clients, and each takes one of the 1,024 thread keys that a process has.
MAX_GROUPS = 100
_VARIABLES = tuple(f"SIDING_{key.upper()}" for key in (*Settings.model_fields, "defaults"))


def load(path: Path) -> Settings:
    """The settings in a YAML file, with the environment applied. SetupError lists every mistake."""
    document = Document(path)
    _apply_environment(document)
    return _Validation(document.data, path.parent.absolute()).settings(document.origins, document.mistakes)


def parse(data: dict[str, Any]) -> Settings:
    """The settings in a map with the file's keys, where a number as a duration means seconds."""
    return _Validation(data, Path()).settings(Origins("configuration"), [])


def _apply_environment(document: Document) -> None:
    if not any(name.upper().startswith(_VARIABLES) for name in os.environ):
        return
    # Importing pydantic-settings takes a noticeable part of start-up.
    from siding.config.environment import overrides

    for key, (variable, value) in overrides().items():
        document.origins.variables |= {k: variable for k in outwards(key) if k not in document.origins.lines}
        document.origins.variables[key] = variable
        document.origins.secrets.add(value)
        document.mistakes = [mistake for mistake in document.mistakes if mistake.key != key]
        if key[0] == "routes":
            problem = "a variable cannot reach into routes; write ${NAME} in the file"
            document.mistakes.append(Mistake(key, problem))
            continue
        section: Any = document.data
        for name in key[:-1]:
            if not isinstance(section.get(name), dict):
                section[name] = {}
            section = section[name]
        section[key[-1]] = value


class _Validation:
    """Checks each part by itself, so that one mistake does not hide the others."""

    def __init__(self, data: dict[str, Any], directory: Path) -> None:
        self._data = data
        self._directory = directory
        self._mistakes: list[Mistake] = []

    def settings(self, origins: Origins, earlier: list[Mistake]) -> Settings:
        routes = self._routes(self._defaults())
        self._mistakes += shared_mistakes(routes)
        if (groups := len({route.group for route in routes.values()})) > MAX_GROUPS:
            self._mistakes.append(
                Mistake(("routes",), f"have {groups} groups, and a file takes {MAX_GROUPS}")
            )
        rest = {key: value for key, value in self._data.items() if key != "defaults"}
        settings, mistakes = self._validate(rest | {"routes": list(routes.values())})
        self._mistakes += mistakes
        if isinstance(kafka := self._data.get("kafka") or {}, dict):
            self._mistakes += property_mistakes(kafka)
        if settings:
            self._mistakes += drain_mistakes(settings.kafka, settings.drain_timeout)
        # The first complaint about a key is its cause; any other only follows from it.
        explained = {mistake.key for mistake in earlier}
        mistakes = earlier + [mistake for mistake in self._mistakes if mistake.key not in explained]
        if mistakes or settings is None:
            raise origins.refuse(mistakes)
        return settings

    def _validate(self, data: dict[str, Any]) -> tuple[Settings | None, list[Mistake]]:
        try:
            return Settings.model_validate(data, context={"directory": self._directory}), []
        except ValidationError as error:
            return None, list(explain(error))

    def _route(self, data: Any) -> tuple[Route | None, list[Mistake]]:
        """One route, or its mistakes with keys relative to it."""
        settings, mistakes = self._validate({"routes": [data]})
        return settings.routes[0] if settings else None, [m._replace(key=m.key[2:]) for m in mistakes]

    def _defaults(self) -> dict[str, Any]:
        """Checked by themselves too, because a route may override or ignore the faulty key."""
        defaults = self._data.get("defaults") or {}
        is_map = isinstance(defaults, dict)
        _, mistakes = self._route({"topic": "t", "group": "g"} | defaults if is_map else defaults)
        self._mistakes += (self._placed(mistake, ("defaults",)) for mistake in mistakes)
        return defaults if is_map else {}

    def _routes(self, defaults: dict[str, Any]) -> dict[int, Route]:
        entries = self._data.get("routes")
        if not isinstance(entries, list) or not 0 < len(entries) <= MAX_ROUTES:
            problem = f"expected a list of 1 to {MAX_ROUTES} routes, each starting with `- topic: NAME`"
            self._mistakes.append(Mistake(("routes",), problem))
            return {}
        routes = {}
        for index, entry in enumerate(entries):
            route, mistakes = self._route(
                with_defaults(entry, defaults) if isinstance(entry, dict) else entry
            )
            if route:
                routes[index] = route
                mistakes += route_mistakes(route)
            self._mistakes += (self._placed(mistake, ("routes", index)) for mistake in mistakes)
        return routes

    def _placed(self, mistake: Mistake, outer: Key) -> Mistake:
        """The mistake under the key where its value was written: in the route, or else in the defaults."""
        inner = mistake.key
        for place in (outer, ("defaults",)) if inner else ():
            if _holds(self._data, (*place, *inner)):
                return mistake._replace(key=(*place, *inner))
        if inner[:1] == ("tiers",) and inner[2:] == ("delay",) and mistake.problem != REQUIRED:
            # A tier written as a bare delay.
            return self._placed(mistake._replace(key=inner[:2]), outer)
        return mistake._replace(key=(*outer, *inner))


def _holds(data: Any, key: Key) -> bool:
    try:
        reduce(getitem, key, data)
    except (LookupError, TypeError):
        return False
    return True
