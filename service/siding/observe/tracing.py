"""Turns tracing on when OpenTelemetry's variables ask for it. Until then, nothing of it is imported."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Callable
from typing import TYPE_CHECKING

import structlog

from siding.config.models import Route
from siding.handlers.interface import Answers, Handler

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import TracerProvider

log = structlog.get_logger()

# A collector that does not answer must not hold up a stop.
_FLUSH_SECONDS = 2.0

_provider: TracerProvider | None = None


def start() -> None:
    """These variables are often set for a whole cluster, so one that cannot be followed is only logged."""
    global _provider
    if not (exporters := _exporters()):
        return
    try:
        from siding.observe.spans import make_provider

        _provider = make_provider(exporters)
    except ImportError:
        log.warning("tracing is off: OTEL_* variables ask for it, but the extra `tracing` is not installed")
    except (ValueError, RuntimeError) as error:
        log.warning("tracing is off: the OTEL_* variables cannot be followed", error=str(error))


def traced(make_handler: Callable[[Answers], Handler], answers: Answers, route: Route) -> Handler:
    """The handler itself, unless tracing is on."""
    if _provider is None:
        return make_handler(answers)
    from siding.observe.spans import TracedHandler

    return TracedHandler(make_handler, answers, route, _provider)


async def flush() -> None:
    if _provider is not None:
        flushing = asyncio.get_running_loop().run_in_executor(None, _provider.shutdown)
        await asyncio.wait([flushing], timeout=_FLUSH_SECONDS)


def _exporters() -> list[str]:
    """The wanted exporters, by the names of their entry points."""
    if _variable("SDK_DISABLED") == "true":
        return []
    names = _variable("TRACES_EXPORTER") or ("otlp" if _otlp("ENDPOINT") else "none")
    otlp = "otlp_proto_grpc" if _otlp("PROTOCOL") == "grpc" else "otlp_proto_http"
    wanted = [name.strip() for name in names.split(",")]
    return [otlp if name == "otlp" else name for name in wanted if name != "none"]


def _otlp(name: str) -> str:
    return _variable(f"EXPORTER_OTLP_TRACES_{name}") or _variable(f"EXPORTER_OTLP_{name}")


def _variable(name: str) -> str:
    return os.environ.get(f"OTEL_{name}", "").strip().lower()
