"""Turns a schema's text, and the texts that it refers to, into one self-contained schema."""

import json
from collections.abc import Iterable
from typing import Any

from fastavro import parse_schema
from fastavro.schema import SchemaParseException

RECORDS = ("record", "error")
INNER = {"array": "items", "map": "values"}
_FIXED_SIZES = {"duration": 12, "uuid": 16}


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
        if schema["type"] in RECORDS:
            schema["fields"] = [field | {"type": inline(field["type"])} for field in schema["fields"]]
        elif inner := INNER.get(schema["type"]):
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
