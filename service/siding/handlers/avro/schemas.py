"""Turns a schema's text into a self-contained schema, and that into one that is safe to decode with."""

import json
from collections.abc import Iterable
from contextvars import ContextVar
from itertools import count
from typing import Any

from fastavro import parse_schema
from fastavro.read import LOGICAL_READERS
from fastavro.schema import SchemaParseException

MAX_EMPTY_ITEMS = 10_000
# Turning bytes into a Decimal takes quadratic time. A digit needs less than half a byte.
_SPARE_DECIMAL_BYTES = 64
_RECORDS = ("record", "error")
_INNER = {"array": "items", "map": "values"}
_FIXED_SIZES = {"duration": 12, "uuid": 16}

# Counts the items of the value being decoded that take no bytes, since its length does not bound them.
empty_items: ContextVar["count[int]"] = ContextVar("empty_items")


class Excess(Exception):
    """A value is past one of Siding's limits."""


def resolve(text: str | bytes, references: Iterable[str] = ()) -> Any:
    """The schema with each named type defined where it is first used. A reference follows those it uses."""
    named: dict[str, Any] = {}
    defined: set[str] = set()

    def inline(schema: Any) -> Any:
        if isinstance(schema, list):
            return [inline(branch) for branch in schema]
        if isinstance(schema, str):
            return inline(named[schema]) if schema in named else schema
        if (name := schema.get("name")) in defined:
            return name
        schema = {key: value for key, value in schema.items() if not key.startswith("__")}
        if name:
            defined.add(name)
            schema["namespace"] = name.rpartition(".")[0]
        if schema["type"] in _RECORDS:
            schema["fields"] = [field | {"type": inline(field["type"])} for field in schema["fields"]]
        elif inner := _INNER.get(schema["type"]):
            schema[inner] = inline(schema[inner])
        return schema

    for reference in references:
        parse_schema(json.loads(reference, object_hook=_lenient), named)
    return inline(parse_schema(json.loads(text, object_hook=_lenient), named))


def _lenient(part: dict[str, Any]) -> dict[str, Any]:
    """Registries hold schemas that fastavro would refuse.

    Decoding uses no default, and the specification says to ignore a logical type that is invalid.
    """
    part.pop("default", None)
    if "logicalType" in part and not _has_valid_logical_type(part):
        del part["logicalType"]
    return part


def _has_valid_logical_type(part: dict[str, Any]) -> bool:
    logical_type, kind = part["logicalType"], part.get("type")
    if not isinstance(logical_type, str):
        return False
    if logical_type != "decimal":
        return kind != "fixed" or part.get("size") == _FIXED_SIZES.get(logical_type)
    if kind not in ("bytes", "fixed"):
        return False
    try:
        parse_schema(part)
    except SchemaParseException:
        return False
    return True


class Hardened:
    """A resolved schema, changed so that it reads the same bytes at a bounded cost.

    With `logical_types`, dates and the like must fit their Python types. With `piecemeal`, each record and
    each item of an array or map goes through Python code, which drops it and lets other threads run.
    """

    def __init__(self, schema: Any, logical_types: bool, piecemeal: bool) -> None:
        self.has_empty_items = False
        self._logical_types = logical_types
        self._piecemeal = piecemeal
        self._empty = {"null"}  # the names of the types that take no bytes
        self._wrappers = count()
        self.parsed = parse_schema(self._harden(schema))

    def _harden(self, schema: Any) -> Any:
        if isinstance(schema, list):
            return [self._harden(branch) for branch in schema]
        if isinstance(schema, str):
            return schema
        schema, kind = dict(schema), schema["type"]
        if not self._logical_types:
            schema.pop("logicalType", None)
        if (kind, schema.get("logicalType")) == ("bytes", "decimal"):
            schema["logicalType"] = "siding-decimal"
        elif kind in _RECORDS:
            schema["fields"] = [field | {"type": self._harden(field["type"])} for field in schema["fields"]]
            if all(self._is_empty(field["type"]) for field in schema["fields"]):
                self._empty.add(schema["name"])
            if self._piecemeal:
                schema |= {"type": "record", "logicalType": "siding-dropped"}
        elif inner := _INNER.get(kind):
            items = schema[inner] = self._harden(schema[inner])
            # A map's item has a key, so it is never empty.
            if kind == "array" and self._is_empty(items):
                self.has_empty_items = True
                schema[inner] = self._wrapped(items, "siding-empty")
            elif self._piecemeal:
                schema[inner] = self._wrapped(items, "siding-dropped")
        return schema

    def _is_empty(self, schema: Any) -> bool:
        name = schema.get("name", schema["type"]) if isinstance(schema, dict) else schema
        return isinstance(name, str) and name in self._empty

    def _wrapped(self, items: Any, logical_type: str) -> dict[str, Any]:
        """A record of one field is encoded as that field alone."""
        name, fields = f"SidingItem{next(self._wrappers)}", [{"name": "item", "type": items}]
        return {"type": "record", "name": name, "logicalType": logical_type, "fields": fields}


def _count_empty(*_: Any) -> None:
    if next(empty_items.get()) >= MAX_EMPTY_ITEMS:
        raise Excess(f"it has more than {MAX_EMPTY_ITEMS} array items that take no bytes")


def _bound_decimal(data: bytes, schema: Any, _: Any) -> None:
    if len(data) > schema["precision"] + _SPARE_DECIMAL_BYTES:
        raise Excess("a decimal is far longer than its precision")


LOGICAL_READERS["record-siding-empty"] = _count_empty
LOGICAL_READERS["record-siding-dropped"] = lambda *_: None
LOGICAL_READERS["bytes-siding-decimal"] = _bound_decimal
