"""Merges `defaults` into a route: maps merge, lists replace."""

from typing import Any

_HTTP_KEYS = ("url", "headers", "statuses", "batch")
_PYTHON_KEYS = ("python", "workers")
# For each section that comes in kinds: the key that chooses a kind, and the keys that it rules out.
_RULED_OUT: dict[str, dict[str, tuple[str, ...]]] = {
    "handler": {"url": _PYTHON_KEYS, "python": _HTTP_KEYS},
    "schema": {"avro": ("registry",), "registry": ("avro",)},
}


def with_defaults(route: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    inherited = dict(defaults)
    for section, kinds in _RULED_OUT.items():
        shared, own = defaults.get(section), route.get(section)
        if not isinstance(shared, dict):
            continue
        kind = _kind(own, kinds) or _kind(shared, kinds)
        if own is None and (section in route or not kind):
            # Null opts out, and settings that choose no kind are only for routes that do.
            del inherited[section]
        elif kind:
            # Defaults that choose two kinds stay as they are, to be refused, unless the route chooses.
            dropped = set(kinds[kind]) - set(() if _kind(own, kinds) else kinds)
            inherited[section] = {key: value for key, value in shared.items() if key not in dropped}
    return _merge(inherited, route)


def _kind(section: Any, kinds: dict[str, Any]) -> str | None:
    if not isinstance(section, dict):
        return None
    return next((kind for kind in kinds if section.get(kind) is not None), None)


def _merge(base: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    merged = base | over
    for key, value in over.items():
        if isinstance(base.get(key), dict) and isinstance(value, dict | None):
            merged[key] = _merge(base[key], value or {})
    return merged
