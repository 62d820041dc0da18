"""`siding resume`"""

import click

from siding.cli import operating, output
from siding.operate import pausing
from siding.operate.route_admin import RouteAdmin


@click.command(epilog="Example: siding resume -c siding.yaml --partition 3")
@operating.on_route
@click.option("-p", "--partition", type=int, metavar="P", help="Only this one.  [default: every pause]")
async def resume(admin: RouteAdmin, partition: int | None, as_json: bool) -> None:
    """End a pause."""
    was_paused = await pausing.resume(admin, partition)
    label = operating.label(admin.route, partition)
    if as_json:
        output.json_lines([{"partition": partition, "paused": False, "was_paused": was_paused}])
    else:
        output.say(f"Resumed {label}." if was_paused else f"Nothing to resume: {label} is not paused.")
