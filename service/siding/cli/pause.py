"""`siding pause`"""

import click

from siding.cli import operating, output
from siding.operate import pausing
from siding.operate.route_admin import RouteAdmin


@click.command(epilog="Example: siding pause -c siding.yaml --partition 3")
@operating.on_route
@click.option("-p", "--partition", type=int, metavar="P", help="Only this source partition.")
async def pause(admin: RouteAdmin, partition: int | None, as_json: bool) -> None:
    """Stop delivering, on every instance, until `siding resume`.

    Pausing the whole route stops its retries too. Calls in flight may end.
    """
    await pausing.pause(admin, partition)
    if as_json:
        output.json_lines([{"partition": partition, "paused": True}])
    else:
        output.say(f"Paused {operating.label(admin.route, partition)}. Instances stop within about a second.")
