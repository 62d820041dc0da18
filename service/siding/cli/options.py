"""The options that all commands share."""

from pathlib import Path

import click

config = click.option(
    "-c",
    "--config",
    type=click.Path(path_type=Path),
    envvar="SIDING_CONFIG",
    show_envvar=True,
    required=True,
    metavar="FILE",
    help="The configuration file.",
)
route = click.option("--route", metavar="TOPIC[:GROUP]", help="One of the file's routes.")
