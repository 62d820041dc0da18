"""`siding dlq replay`, `discard` and `purge`"""

import asyncio
import signal

import click

from siding.cli import operating, output, selecting
from siding.core.dlq.selection import Selection
from siding.core.errors import SidingError
from siding.operate.dlq import purging
from siding.operate.dlq.settling import Account, Discard, Replay, Settling
from siding.operate.dlq.topic import Dlq
from siding.operate.route_admin import RouteAdmin


@click.command(epilog="Example: siding dlq replay -c siding.yaml --cause unavailable --rate 500 --yes")
@selecting.on_selection
@click.option("--rate", type=click.IntRange(1, 10**9), metavar="N", help="Most records a second.")
@click.option("--to-source", is_flag=True, help="Write to the source topic, where every group sees them.")
@click.option("--again", is_flag=True, help="Also those that were replayed or discarded before.")
@operating.yes_option
async def replay(
    dlq: Dlq, selection: Selection, rate: int | None, to_source: bool, again: bool, yes: bool, as_json: bool
) -> None:
    """Deliver dead letters anew, with fresh attempts.

    Each is marked once its copy is confirmed, so an interrupted replay goes on where it was when it is run
    again. It leaves out what arrives after its start.
    """
    work = Replay(dlq, selection, not yes, again, to_source, rate)
    await _settle(work, "Replaying" if yes else "Reading", _way_on(selection, again), as_json)


@click.command(epilog="Example: siding dlq discard -c siding.yaml --error 'unknown customer *' --yes")
@selecting.on_selection
@operating.yes_option
async def discard(dlq: Dlq, selection: Selection, yes: bool, as_json: bool) -> None:
    """Mark dead letters as settled without replaying them. They stay in the topic."""
    work = Discard(dlq, selection, not yes)
    await _settle(work, "Discarding" if yes else "Reading", _way_on(selection), as_json)


@click.command(epilog="Example: siding dlq purge -c siding.yaml --before 30d --yes")
@operating.on_route
@click.option(
    "--before", type=selecting.time, metavar="TIME", required=True, help="An age such as 30d, or ISO 8601."
)
@click.option("--force", is_flag=True, help="Delete pending dead letters too.")
@operating.yes_option
async def purge(admin: RouteAdmin, before: int, force: bool, yes: bool, as_json: bool) -> None:
    """Delete old dead letters from Kafka, for good."""
    purged = await purging.purge(await Dlq.open(admin), before, force, not yes)
    if as_json:
        output.json_lines([purged])
    else:
        letters = output.counted(purged.deleted, "dead letter")
        output.say(f"{'Deleted' if yes else 'Would delete'} {letters}, {purged.pending:,} of them pending.")
    if not yes:
        needs_force = purged.pending and not force
        output.note(operating.PREVIEW_NOTE + (" Pending ones need --force too." if needs_force else ""))


def _way_on(selection: Selection, again: bool = False) -> str:
    if again:
        return "with --again, the same command would start over"
    if selection.limit:
        return "to go on, run it again with --limit lowered by what is done"
    return "run the same command again to go on"


async def _settle(work: Settling, doing: str, way_on: str, as_json: bool) -> None:
    loop = asyncio.get_running_loop()

    def stop() -> None:
        work.stop()
        loop.remove_signal_handler(signal.SIGINT)  # a second Ctrl-C does not wait

    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, stop)
    try:
        with output.progress_bar(doing) as progress:
            await work.run(progress)
    except SidingError:
        if work.account.selected:
            _print_account(work, as_json)
        raise
    _print_account(work, as_json)
    account = work.account
    if not account.complete:
        raise SidingError("interrupted" if account.preview else f"interrupted; {way_on}")
    if account.preview and isinstance(work, Replay) and account.replayed:
        output.note("A replayed record comes late: its key may have had later records since it failed.")
    if account.preview:
        output.note(operating.PREVIEW_NOTE)
    elif account.left_pending:
        raise SidingError(f"{output.counted(account.left_pending, 'dead letter')} could not be replayed")


def _print_account(work: Settling, as_json: bool) -> None:
    account: Account = work.account
    if as_json:
        output.json_lines([account])
        return
    lines = {"selected": account.selected}
    done = "would be " if account.preview else ""
    if isinstance(work, Replay):
        lines[f"{done}replayed to {work.target.name}"] = account.replayed
        lines["already settled"] = account.already_settled
        lines["could not be fetched"] = account.not_fetched
    else:
        lines[f"{done}discarded"] = account.discarded
        lines["already settled"] = account.already_settled
    rare = {
        "too large for that topic": account.too_large,
        "of another route": account.other_topic,
    }
    for words, count in (lines | {words: count for words, count in rare.items() if count}).items():
        output.say(f"{count:>{len(f'{account.selected:,}')},}  {words}")
