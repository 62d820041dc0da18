"""Makes a schema safe to decode anyone's bytes with."""

from contextvars import ContextVar
from io import BytesIO
from itertools import count
from typing import Any

from fastavro import parse_schema, schemaless_reader
from fastavro.read import LOGICAL_READERS

from siding.schemas.resolving import INNER, RECORDS

MAX_EMPTY_ITEMS = 10_000
# Turning bytes into a Decimal takes quadratic time. A digit needs less than half a byte.
_SPARE_DECIMAL_BYTES = 64

# Counts the items of the value being decoded that take no bytes, since its length does not bound them.
empty_items: ContextVar["count[int]"] = ContextVar("empty_items")


class Excess(Exception):
    """A value is past one of Siding's limits."""


class Hardened:
    """A resolved schema, changed so that it reads the same bytes at a bounded cost.

    With `logical_types`, dates and the like must fit their Python types. With `piecemeal`, each record and
    each item of an array or map goes through Python code, which drops it and lets other threads run.
    """

    def __init__(self, schema: Any, logical_types: bool, piecemeal: bool) -> None:
        self._has_empty_items = False
        self._logical_types = logical_types
        self._piecemeal = piecemeal
        self._empty = {"null"}  # the names of the types that take no bytes
        self._wrappers = count()
        self.parsed = parse_schema(self._harden(schema))

    def read(self, stream: BytesIO) -> Any:
        """One datum. Raises Excess, or whatever fastavro does."""
        if self._has_empty_items:
            empty_items.set(count())
        return schemaless_reader(stream, self.parsed)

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
        elif kind in RECORDS:
            schema["fields"] = [field | {"type": self._harden(field["type"])} for field in schema["fields"]]
            if all(self._is_empty(field["type"]) for field in schema["fields"]):
                self._empty.add(schema["name"])
            if self._piecemeal:
                schema |= {"type": "record", "logicalType": "siding-dropped"}
        elif inner := INNER.get(kind):
            items = schema[inner] = self._harden(schema[inner])
            # A map's item has a key, so it is never empty.
            if kind == "array" and self._is_empty(items):
                self._has_empty_items = True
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
