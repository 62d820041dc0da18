"""`siding console`"""

import asyncio
import json
import signal
from pathlib import Path

import click

from siding.cli import operating, options, output
from siding.config.load import load
from siding.console.api import Api
from siding.console.server import Console
from siding.operate.route_admin import OperatorClients


@click.command(epilog="Example: siding console -c siding.yaml --port 8642")
@options.config
@options.route
@output.json_option
@click.option("--port", type=click.IntRange(0, 65535), default=0, metavar="N", help="[default: a free one]")
def console(config: Path, route: str | None, port: int, as_json: bool) -> None:
    """Watch routes and work on dead letters in a browser.

    It listens on 127.0.0.1 only. The address that it prints holds the token that the page needs.
    """
    settings = load(config)
    routes = settings.select(route)

    async def serve(kafka: OperatorClients) -> None:
        await kafka.cluster.describe([routes[0].topic])  # to fail here if Kafka cannot be reached
        api, stop = Api(kafka, routes), asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        url = Console(api, port).url
        click.echo(json.dumps({"url": url}) if as_json else url)
        output.note("Open this address in a browser. Ctrl-C ends the console.")
        await stop.wait()
        await api.close()

    operating.connected(settings, routes, serve)
