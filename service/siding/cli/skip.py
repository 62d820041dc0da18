"""`siding skip`"""

import click

from siding.cli import operating, output
from siding.operate import skipping
from siding.operate.arguments import parse_offsets
from siding.operate.route_admin import RouteAdmin


@click.command(epilog="Example: siding skip -c siding.yaml --partition 3 --offset 1042 --yes")
@operating.on_route
@click.option("-p", "--partition", type=int, metavar="P", required=True, help="The source partition.")
@click.option(
    "-o", "--offset", "offsets", type=parse_offsets, metavar="N[..M]", required=True, help="M is included."
)
@operating.yes_option
async def skip(admin: RouteAdmin, partition: int, offsets: range, yes: bool, as_json: bool) -> None:
    """Move unfinished records to the DLQ.

    That includes a record that locks its key. The instance that owns the partition does it, also while
    paused. On a route without a handler this command does it and moves the group's offset, so the group
    must be stopped.
    """
    with output.progress_bar("Skipping", yes and not admin.route.handler) as progress:
        skipped = await skipping.skip(admin, partition, offsets, not yes, progress)
    span = f"offset {skipped.first}" + (f"..{skipped.last}" if skipped.last > skipped.first else "")
    where = operating.label(admin.route, partition)
    what = f"{output.counted(skipped.unfinished, 'record')} ({span}) in {where}"
    if as_json:
        output.json_lines([skipped])
    elif not yes:
        output.say(f"Would move to the DLQ {what}.")
    elif admin.route.handler:
        output.say(f"Skipping {what}, as soon as an instance owns the partition.")
    else:
        output.say(f"Moved to the DLQ {what}. The group goes on at offset {skipped.last + 1}.")
    if not yes:
        output.note(operating.PREVIEW_NOTE)
