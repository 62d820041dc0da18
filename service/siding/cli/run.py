"""`siding run`"""

import asyncio
import resource
import signal
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import click
import structlog

from siding import tasks
from siding.cli import options
from siding.cli.process import run_to_exit
from siding.config.load import load
from siding.config.models import Route, Settings
from siding.kafka.admin_requests import TIMEOUT
from siding.kafka.client.factory import ClientFactory
from siding.kafka.clients import KafkaClients
from siding.kafka.cluster import Cluster
from siding.observe import logs, tracing
from siding.observe.gauges import Gauges
from siding.observe.server import MetricsServer
from siding.runtime.running_route import ROLES
from siding.runtime.supervisor import Supervisor

log = structlog.get_logger()


@click.command(epilog="Example: siding run -c siding.yaml")
@options.config
@options.route
@click.option("--role", type=click.Choice(ROLES), help="Run only this role.  [default: both]")
def run(config: Path, route: str | None, role: str | None) -> None:
    """Deliver records, move failures aside, and re-emit them when due."""
    settings = load(config)
    routes = settings.select(route)
    logs.configure()
    tracing.start()
    _allow_open_files()
    run_to_exit(_serve(settings, routes, [role] if role else ROLES))


def _allow_open_files() -> None:
    """The usual 1,024 are too few for many routes, or for a high concurrency."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):  # macOS has no hard limit, and may refuse that as a soft one
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


async def _serve(settings: Settings, routes: list[Route], roles: Collection[str]) -> None:
    loop, stop = asyncio.get_running_loop(), asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stop.set)
    factory = ClientFactory(settings.kafka)
    kafka = KafkaClients(factory, Cluster(factory), routes[0].names.own_group("read"))
    supervisor = Supervisor(kafka, roles, settings.drain_timeout)
    server = MetricsServer(*settings.metrics.listen, supervisor.snapshots, Gauges(kafka))

    async def start() -> None:
        await supervisor.apply(routes)
        server.ready = True
        names = [route.label for route in routes]
        log.info("started", routes=names, metrics=f"{settings.metrics.listen.host}:{server.port}")

    starting = tasks.spawn(start())
    # A start that waits for Kafka must not hold back the application, or the rollout that mends the outage.
    loop.call_later(TIMEOUT, setattr, server, "ready", True)
    await stop.wait()
    log.info("stopping")
    # A second Ctrl-C does not wait.
    loop.remove_signal_handler(signal.SIGINT)
    starting.cancel()
    await supervisor.stop()
    await tracing.flush()
    log.info("stopped")
