"""The file's JSON Schema, for editors: `python -m siding.config.schema > config/siding.schema.json`."""

import json
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from siding.config.models import Settings

_REFERENCE = {"$ref": "#/$defs/Reference"}


class _AsTyped(GenerateJsonSchema):
    """The models hold values as Siding uses them; the schema is of values as people type them."""

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def field_title_should_be_set(self, schema: object) -> bool:
        return False

    def str_schema(self, schema: core_schema.StringSchema) -> JsonSchemaValue:
        # Siding reads a group `7` as text, where an editor sees a number.
        return {"type": ["string", "number", "boolean"]}


def json_schema() -> dict[str, Any]:
    schema = Settings.model_json_schema(schema_generator=_AsTyped)
    sections = schema["$defs"]
    route = sections["Route"]["properties"]
    route["tiers"]["items"] = {"anyOf": [sections["Tier"]["properties"]["delay"], route["tiers"]["items"]]}
    route["outage"]["anyOf"].append({"type": "boolean"})
    for section in (schema, *sections.values()):
        section["properties"] = {key: _or_reference(value) for key, value in section["properties"].items()}
    sections["Reference"] = {"type": "string", "pattern": r"\$\{.+\}"}
    schema["properties"]["defaults"] = {"$ref": "#/$defs/Route"}
    # The defaults may hold a topic or a group.
    complete_routes = {"routes": {"items": {"required": sections["Route"].pop("required")}}}
    return schema | {
        "$schema": _AsTyped.schema_dialect,
        "title": "Siding's configuration",
        "patternProperties": {"^x-": {}},
        "if": {"required": ["defaults"]},
        "else": {"properties": complete_routes},
    }


def _or_reference(value: dict[str, Any]) -> dict[str, Any]:
    if "items" in value:
        return value | {"items": _or_reference(value["items"])}
    if "$ref" in value or value.get("type") == "object":
        return {"anyOf": [value, {"type": "null"}]}
    return {"anyOf": [*value.get("anyOf", [value]), _REFERENCE]}


if __name__ == "__main__":
    print(json.dumps(json_schema(), indent=2))
