"""Picks the handler that a route's settings ask for, and imports only that one."""

from collections.abc import Callable

from siding.config import models
from siding.core.errors import SidingError
from siding.handlers.interface import Answers, Handler


def make_handler(
    config: models.Handler, on_fault: Callable[[SidingError], None], answers: Answers
) -> Handler:
    """`on_fault` is told if the handler can no longer work, and has to be opened anew."""
    if config.url:
        from siding.handlers.http.handler import HttpHandler

        return HttpHandler(config.url, config, answers)
    from siding.handlers.python.handler import PythonHandler

    return PythonHandler(config, answers, on_fault)
