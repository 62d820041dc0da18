"""Turns pydantic's findings into mistakes in the file's own terms."""

from collections.abc import Iterator
from difflib import get_close_matches
from typing import Any, get_args

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from siding.config.mistakes import Key, Mistake, spell
from siding.config.models import Section, Settings

REQUIRED = "is required"
_A_MAP = "expected a map of `key: value` lines"
_PROBLEMS = {
    "missing": REQUIRED,
    "value_error": "{error}",
    "model_type": _A_MAP,
    "dict_type": _A_MAP,
    "string_type": "expected text; quote a value that starts with [ or {{",
    "path_type": "expected a file's path",
    "literal_error": "expected {expected}",
    "too_long": "expected at most {max_length} entries",
    "greater_than": "expected more than {gt:g}",
    "greater_than_equal": "expected at least {ge:g}",
    "less_than_equal": "expected at most {le:g}",
    "finite_number": "expected a number",
    **dict.fromkeys(("int_type", "int_parsing", "int_from_float"), "expected a whole number"),
    **dict.fromkeys(("float_type", "float_parsing"), "expected a number"),
    **dict.fromkeys(("bool_type", "bool_parsing"), "expected true or false"),
}


def explain(error: ValidationError) -> Iterator[Mistake]:
    for finding in error.errors():
        key = tuple(part for part in finding["loc"] if part != "[key]")
        if finding["type"] == "extra_forbidden":
            yield Mistake(key, f"unknown key; {_suggestion(key)}")
        else:
            value = finding["input"]
            # What stands in place of a map is often a line of it, secret and all.
            shown = isinstance(value, str) and finding["type"] not in ("model_type", "dict_type")
            yield Mistake(key, _problem(finding), value if shown else None)


def _problem(finding: ErrorDetails) -> str:
    if finding["input"] is None and finding["type"] != "value_error":
        return "has no value"
    if finding["type"] in _PROBLEMS:
        return _PROBLEMS[finding["type"]].format_map(finding.get("ctx", {}))
    return finding["msg"]


def _suggestion(key: Key) -> str:
    section = tuple(part for part in key[:-1] if isinstance(part, str))
    known = list(_keys(Settings, ()))
    siblings = [other[-1] for other in known if other[:-1] == section] + ([] if section else ["defaults"])
    name = str(key[-1])[:80].lower().replace("-", "_")
    if name not in siblings and (elsewhere := [other for other in known if other[-1] == name]):
        home = spell(elsewhere[0][:-1])
        return f"it belongs under {home}" if home else "it belongs at the top level"
    if close := get_close_matches(name, siblings, n=1):
        return f"did you mean {close[0]}?"
    return f"expected one of {', '.join(siblings)}"


def _keys(annotation: Any, outer: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    """Every key that a type holds, at any depth."""
    if isinstance(annotation, type) and issubclass(annotation, Section):
        for name, field in annotation.model_fields.items():
            key = (*outer, field.alias or name)
            yield key
            yield from _keys(field.annotation, key)
    for inner in get_args(annotation):
        yield from _keys(inner, outer)
