"""`siding check`"""

from pathlib import Path

import click

from siding.cli import operating, options, output
from siding.config.load import load
from siding.config.models import Route
from siding.core.errors import SetupError, SidingError
from siding.operate.check import Finding, Inspection, check_files, check_size
from siding.operate.check_ladder import ladder
from siding.operate.route_admin import OperatorClients

_COLOURS = {"problem": "red", "unchecked": "red", "warning": "yellow", "note": None}


@click.command(epilog="Example: siding check -c siding.yaml --offline")
@options.config
@options.route
@click.option("--offline", is_flag=True, help="Connect to nothing.")
@output.json_option
def check(config: Path, route: str | None, offline: bool, as_json: bool) -> None:
    """Validate the file, and find what the cluster lacks."""
    settings = load(config)
    routes = settings.select(route)
    check_files(settings.kafka, routes)
    show = _print_json if as_json else _print

    async def inspect(kafka: OperatorClients) -> None:
        await check_size(kafka.cluster, routes)
        levels = []
        for one in routes:
            findings = await Inspection(kafka.cluster, kafka.scanner, one, settings.routes).findings()
            levels += [finding.level for finding in findings]
            show(one, findings)
        if problems := levels.count("problem"):
            raise SetupError(f"{output.counted(problems, 'problem')} found")
        if "unchecked" in levels:
            raise SidingError("not everything could be checked")
        output.note("No problems found.")

    if offline:
        for one in routes:
            show(one, [])
        output.note("The file is valid. Kafka was not asked.")
    else:
        operating.connected(settings, routes, inspect)


def _print(route: Route, findings: list[Finding]) -> None:
    output.say(route.label, bold=True)
    for line in ladder(route):
        output.say(f"  {line}")
    for level, message in findings:
        output.say(f"  {level}: {message}", fg=_COLOURS[level])
    output.say()


def _print_json(route: Route, findings: list[Finding]) -> None:
    name = {"topic": route.topic, "group": route.group}
    output.json_lines([{"type": "route", **name, "ladder": ladder(route)}])
    output.json_lines({"type": "finding", **name, **finding._asdict()} for finding in findings)
