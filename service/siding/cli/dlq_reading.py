"""`siding dlq list`, `show` and `stats`"""

import sys
from operator import attrgetter
from typing import Any

import click

from siding.cli import operating, output, selecting
from siding.core import display
from siding.core.display import Shown, moment, printable
from siding.core.dlq.dead_letter import DeadLetter, DeadLetterId
from siding.core.dlq.selection import Selection
from siding.operate.arguments import parse_id
from siding.operate.dlq import inspecting
from siding.operate.dlq.inspecting import Detail, Payload, Payloads
from siding.operate.dlq.search import Search
from siding.operate.dlq.topic import Dlq
from siding.operate.route_admin import RouteAdmin

# A longer list is printed page by page, each sorted by itself.
_PAGE_LETTERS = 10_000
_PAGE_BYTES = 32 << 20
_GONE = "this is a stub, and its origin is no longer in Kafka"

_all = click.option("--all", "with_settled", is_flag=True, help="Also those that were replayed or discarded.")


@click.command(
    "list", epilog="Example: siding dlq list -c siding.yaml --since 2h --cause rejected --limit 20"
)
@selecting.on_selection
@_all
@click.option("--payloads", is_flag=True, help="Also print keys, values and headers.")
async def list_letters(
    dlq: Dlq, selection: Selection, with_settled: bool, payloads: bool, as_json: bool
) -> None:
    """List pending dead letters, oldest first."""
    page: list[DeadLetter] = []
    size = printed = 0
    shown = Payloads(dlq.admin) if payloads else None
    with output.progress_bar("Reading", not sys.stdout.isatty() or selection.looks_inside) as progress:
        async for letters in Search(dlq, selection, with_settled).run(progress):
            page += letters
            size += sum(len(letter.value or b"") for letter in letters)
            if len(page) >= _PAGE_LETTERS or size >= _PAGE_BYTES:
                await _print_page(dlq, page, with_settled, shown, as_json)
                page, size, printed = [], 0, printed + len(page)
    if page:
        await _print_page(dlq, page, with_settled, shown, as_json)
    elif not printed:
        output.note(_nothing(with_settled))


@click.command(epilog="Example: siding dlq show -c siding.yaml 0:42")
@operating.on_route
@selecting.from_topic
@click.argument("id", type=parse_id)
async def show(admin: RouteAdmin, id: DeadLetterId, from_topic: str | None, as_json: bool) -> None:
    """Show one dead letter in full. ID is its PARTITION:OFFSET in the DLQ."""
    detail = await inspecting.detail(await Dlq.open(admin, from_topic), id)
    if as_json:
        exact = detail.payload.exact() if detail.payload else {}
        output.json_lines([detail.summary | {"decisions": detail.decisions} | exact])
        if not detail.payload:
            output.note(_GONE)
    else:
        _print_detail(detail)


@click.command(epilog="Example: siding dlq stats -c siding.yaml --since 1d")
@selecting.on_selection
@_all
async def stats(dlq: Dlq, selection: Selection, with_settled: bool, as_json: bool) -> None:
    """Group pending dead letters by cause and by similar error.

    An error has * where the group's errors differ. Give it to --error to select them.
    """
    with output.progress_bar("Reading") as progress:
        problems = await Search(dlq, selection, with_settled).problems(progress)
    if not problems:
        output.note(_nothing(with_settled))
    elif as_json:
        output.json_lines(map(inspecting.problem_summary, problems))
    else:
        output.table(
            ("COUNT", "CAUSE", "FIRST SEEN", "LAST SEEN", "EXAMPLE", "ERROR"),
            [
                (p.count, p.cause, moment(p.first_seen), moment(p.last_seen), p.example, p.error)
                for p in problems
            ],
        )


def _nothing(with_settled: bool) -> str:
    return f"No {'' if with_settled else 'pending '}dead letter matches."


async def _print_page(
    dlq: Dlq, letters: list[DeadLetter], with_state: bool, payloads: Payloads | None, as_json: bool
) -> None:
    letters.sort(key=attrgetter("timestamp", "partition.number", "offset"))
    if not (payloads or as_json):
        titles = ("ID", *["STATE"] * with_state, "DEAD AT", "ORIGIN", "CAUSE", "REASON", "ATTEMPTS", "ERROR")
        output.table(titles, [_row(inspecting.summary(dlq, letter), with_state) for letter in letters])
    elif not payloads:
        output.json_lines(inspecting.summary(dlq, letter) for letter in letters)
    else:
        for letter in letters:
            told, payload = inspecting.summary(dlq, letter), await payloads.of(letter)
            if as_json:
                output.json_lines([told | (payload.exact() if payload else {})])
            else:
                _print_detail(Detail(told, [], payload))
                output.say()


def _row(told: dict[str, Any], with_state: bool) -> tuple[object, ...]:
    rest = (told[name] for name in ("cause", "reason", "attempts", "error"))
    return (told["id"], *[told["state"]] * with_state, moment(told["dead_at"]), _origin(told), *rest)


def _origin(told: dict[str, Any]) -> str:
    return f"{told['topic']}/{told['partition']}@{told['offset']}"


def _print_detail(detail: Detail) -> None:
    told = detail.summary
    _field("id", told["id"])
    _field("state", told["state"])
    _field("origin", f"{_origin(told)}, written {moment(told['timestamp'])}")
    if told["first_failed_at"]:
        _field("first failed", moment(told["first_failed_at"]))
    _field("dead at", moment(told["dead_at"]))
    for name in ("group", "cause", "reason", "attempts", "replays", "error"):
        if told[name]:
            _field(name, str(told[name]))
    if told["tool"] != "siding":
        _field("tool", told["tool"])
    for decision in detail.decisions:
        _field(decision.action, f"by {decision.by} at {moment(decision.at)}")
    if told["stub"]:
        _field("stub", "fetched from its origin" if detail.payload else _GONE)
    if detail.payload:
        _print_payload(detail.payload)


def _print_payload(payload: Payload) -> None:
    _field("key", _spelled(display.show(payload.key)))
    for name, raw in payload.headers:
        _field("header", f"{printable(name)}: {_spelled(display.show(raw))}")
    if payload.undecoded:
        _field("not decoded", payload.undecoded)
    if payload.value:
        _field("value", f"{payload.shown.format}, {output.counted(len(payload.value), 'byte')}")
        click.echo(printable(payload.shown.text, keep="\n\t"))
    else:
        _field("value", _spelled(payload.shown))


def _spelled(shown: Shown) -> str:
    return "(null)" if shown.format == "null" else shown.text or "(empty)"


def _field(name: str, text: str) -> None:
    indented = printable(text, keep="\n\t").replace("\n", "\n" + " " * 14)
    click.echo(click.style(f"{name:<14}", bold=True) + indented)
