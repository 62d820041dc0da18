"""The `siding` command. Each subcommand is imported only when it is used, so that `run` starts quickly."""

import os
import signal
import sys
from importlib import import_module

import click

from siding.core.errors import SidingError

# Each is the function of that name in the module of that name.
_COMMANDS = ("run", "check", "topics", "status", "pause", "resume", "skip", "dlq", "console", "demo")


class _Commands(click.Group):
    def list_commands(self, _: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, _: click.Context, name: str) -> click.Command | None:
        return getattr(import_module(f"siding.cli.{name}"), name) if name in _COMMANDS else None


# click looks for a mistyped name among the keys of `commands`.
@click.group(
    cls=_Commands, commands=dict.fromkeys(_COMMANDS), context_settings={"help_option_names": ["-h", "--help"]}
)
@click.version_option(package_name="kafka-siding")
def siding() -> None:
    """Keeps one bad Kafka record from stalling its partition."""


def main() -> None:
    # As a container's first process, Siding would ignore this signal until a command handles it.
    signal.signal(signal.SIGTERM, lambda number, _: os._exit(128 + number))
    try:
        siding()
    except SidingError as error:
        click.echo(f"siding: {error}", err=True)
        sys.exit(error.exit_code)
