"""`siding demo`"""

import logging

import click

from siding.cli.process import run_to_exit
from siding.demo.show import Demo
from siding.observe import logs


@click.command(epilog="Example: siding demo --seconds 60")
@click.option(
    "--seconds",
    type=click.IntRange(1, 600),
    default=20,
    show_default=True,
    metavar="N",
    help="How long orders keep coming.",
)
def demo(seconds: int) -> None:
    """Watch Siding at work. Needs no Kafka and no file."""
    # The view tells of holds and dead letters itself.
    logs.configure(level=logging.ERROR)
    run_to_exit(Demo(seconds).run())
