"""Picks the handler that a route's settings ask for, and imports only that one."""

from siding.config import models
from siding.config.urls import address
from siding.handlers.interface import Answers, Handler


def make_handler(config: models.Handler, answers: Answers) -> Handler:
    if config.url:
        from siding.handlers.http.handler import HttpHandler

        return HttpHandler(config.url, config, answers)
    from siding.handlers.python.handler import PythonHandler

    return PythonHandler(config, answers)


def process_of(route: models.Route) -> object:
    """Equal for routes whose calls end up in the same process, and so die together."""
    return address(route.handler.url) if route.handler and route.handler.url else route.names
