"""What the operator commands share: choosing routes, connecting, and reading their arguments."""

import logging
from collections.abc import Callable, Coroutine
from functools import wraps
from pathlib import Path
from typing import Any, NoReturn

import click

from siding import garbage
from siding.cli import options, output
from siding.cli.process import run_to_exit
from siding.config.load import load
from siding.config.models import Route, Settings
from siding.core.errors import SetupError
from siding.observe import logs
from siding.operate.route_admin import OperatorClients, RouteAdmin

Work = Callable[..., Coroutine[Any, Any, None]]

yes_option = click.option("-y", "--yes", is_flag=True, help="Do it. Without this, only preview.")
PREVIEW_NOTE = "Nothing was changed. Add --yes to do it."


def connected(
    settings: Settings, routes: list[Route], work: Callable[[OperatorClients], Coroutine[Any, Any, None]]
) -> NoReturn:
    """Runs the work with clients for Kafka, and exits."""
    # Trouble with Kafka ends a command with one line, so the clients' own account of it is left out.
    logs.configure(level=logging.INFO if "debug" in settings.kafka else logging.CRITICAL)
    garbage.collect_rarely()

    async def run() -> None:
        await work(OperatorClients.of(settings, routes[0]))

    run_to_exit(run())


def on_route(work: Work) -> Callable[..., None]:
    """Makes a command of a coroutine that takes one RouteAdmin. Adds --config, --route and --json."""

    @options.config
    @options.route
    @output.json_option
    @wraps(work)
    def command(config: Path, route: str | None, **arguments: Any) -> None:
        settings = load(config)
        routes = settings.select(route)
        if len(routes) > 1:
            choices = ", ".join(r.label for r in routes)
            raise SetupError(f"the file has several routes; choose one with --route: {choices}")

        async def with_admin(kafka: OperatorClients) -> None:
            await work(await RouteAdmin(kafka, routes[0]).refresh(), **arguments)

        connected(settings, routes, with_admin)

    return command


def label(route: Route, partition: int | None = None) -> str:
    return route.label if partition is None else f"partition {partition} of {route.label}"
