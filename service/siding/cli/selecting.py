"""The options with which the `dlq` commands select dead letters."""

from collections.abc import Callable
from dataclasses import fields
from functools import reduce, wraps
from typing import Any

import click

from siding import clock
from siding.cli import operating
from siding.core.call import Cause, Reason
from siding.core.dlq.selection import Selection
from siding.operate.arguments import parse_id, parse_time
from siding.operate.dlq.topic import Dlq
from siding.operate.route_admin import RouteAdmin


def time(text: str) -> int:
    return parse_time(text, clock.now().wall_ms)


def some_text(text: str) -> str:
    """A shell's unset variable must not select everything."""
    if not text:
        raise ValueError("must not be empty")
    return text


from_topic = click.option(
    "--from-topic", type=some_text, metavar="NAME", help="Read another tool's DLQ in place of the route's."
)
_CAUSES, _REASONS = (click.Choice([word.value for word in kind]) for kind in (Cause, Reason))
_OPTIONS = (
    click.option(
        "--since", type=time, metavar="TIME", help="Dead since then: an age such as 2h, or ISO 8601."
    ),
    click.option("--until", type=time, metavar="TIME", help="Dead before then."),
    click.option("--cause", "causes", type=_CAUSES, multiple=True, help="Of the last failure. Repeatable."),
    click.option("--reason", "reasons", type=_REASONS, multiple=True, help="Why it is dead. Repeatable."),
    click.option(
        "--error",
        type=some_text,
        metavar="TEXT",
        help="The error holds this, in any case; * stands for any text.",
    ),
    click.option("--key", metavar="KEY", help="The whole key, as text or as 0x and hex digits."),
    click.option("--id", "ids", type=parse_id, multiple=True, metavar="P:OFFSET", help="Repeatable."),
    click.option("-n", "--limit", type=click.IntRange(1, 10**9), metavar="N", help="Only the oldest N."),
    from_topic,
)


def on_selection(work: operating.Work) -> Callable[..., None]:
    """Makes a command of a coroutine that takes a DLQ and a selection."""

    @wraps(work)
    async def with_admin(admin: RouteAdmin, from_topic: str | None, **arguments: Any) -> None:
        chosen = {f.name: arguments.pop(f.name) for f in fields(Selection) if f.name in arguments}
        await work(await Dlq.open(admin, from_topic), Selection(**chosen), **arguments)

    return operating.on_route(reduce(lambda command, option: option(command), reversed(_OPTIONS), with_admin))
