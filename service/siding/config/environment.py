"""The `SIDING_*` variables, which beat the file."""

from typing import Any

from pydantic_settings import BaseSettings, SettingsConfigDict

from siding.config.mistakes import Key


class _Variables(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="SIDING_", env_nested_delimiter="__", env_ignore_empty=True, enable_decoding=False
    )

    kafka: dict[str, Any] | str = {}
    metrics: dict[str, Any] | str = {}
    drain_timeout: str | None = None
    defaults: dict[str, Any] | str = {}
    routes: dict[str, Any] | str = {}


def overrides() -> dict[Key, tuple[str, str]]:
    """For each key that a variable sets: the variable's name and its value."""
    found: dict[Key, tuple[str, str]] = {}

    def collect(path: tuple[str, ...], value: Any) -> None:
        if isinstance(value, dict):
            for name, inner in value.items():
                collect((*path, name), inner)
        elif value is not None:
            found[_key(path)] = "SIDING_" + "__".join(path).upper(), value

    collect((), _Variables().model_dump())
    return found


def _key(path: tuple[str, ...]) -> Key:
    # A variable's name cannot hold a dot. log_level is the one property that is spelled with an underscore.
    if path[0] == "kafka" and path[1:] not in ((), ("log_level",)):
        return "kafka", ".".join(path[1:]).replace("_", ".")
    return path
