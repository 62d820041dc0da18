"""The live view, drawn to fit 80 columns and 24 lines."""

import time
from collections import Counter
from collections.abc import Iterable

from rich.console import Group, RenderableType
from rich.panel import Panel
from rich.table import Column, Table
from rich.text import Text

from siding.demo import words
from siding.demo.journal import Journal

_WIDTHS = (16, 7, 27, 7, 22)
_TRAVEL_SECONDS = 0.25
_STORIES = 5
_NAMED_IN_A_TIER = 3


def picture(journal: Journal, down: bool, held: bool, clock: str) -> RenderableType:
    caption = Text(words.caption(journal, down, held), "magenta" if down or held else "cyan")
    latest = sorted(list(journal.troubled)[-_STORIES:])
    page = Table.grid(Column(width=sum(_WIDTHS)))
    parts: tuple[RenderableType, ...] = (
        words.TITLE + Text(clock.rjust(sum(_WIDTHS) - len(words.TITLE)), "dim"),
        "",
        _main_line(journal, down, held),
        _branches(journal),
        _siding(journal),
        "",
        caption,
        "",
        *(words.story(journal.troubled[number], held) for number in latest),
        words.story_of_events(journal),
    )
    for part in parts:
        page.add_row(part)
    return page


def _main_line(journal: Journal, down: bool, held: bool) -> Table:
    waiting = sum(not journey.waits for journey in journal.unfinished)
    done = Counter(j.done_on == 1 for j in journal.journeys.values() if j.done_on)
    health = "[red]down: 503 to everything" if down else "[green]up"
    flow = "[bold magenta]Siding holds and probes" if held else "Siding delivers"
    return _row(
        _box("Kafka", "blue", f"{len(journal.journeys):>4} orders", f"{waiting:>4} waiting"),
        _arrow([] if held else journal.moves["sent"], "blue"),
        _box("your application", "red" if down else "none", health, flow),
        _arrow(journal.moves["done"], "green"),
        _box("done", "green", f"{done[True]:>4} first attempt", f"{done[False]:>4} on a retry"),
    )


def _branches(journal: Journal) -> Group:
    indent, rejected = " " * 21, _track(journal.moves["rejected"], 13)
    return Group(
        f"{indent}[yellow]failed │   ▲ retried[/]      [red]╰{rejected} reject ╮",
        f"{indent}[yellow]       ▼   │ when due[/]{' ' * 27}[red]▼",
    )


def _siding(journal: Journal) -> Table:
    tiers = []
    for tier in journal.tiers:
        waiting = [f"#{journey.number}" for journey in journal.troubled.values() if journey.tier == tier]
        more = f" +{extra}" if (extra := len(waiting) - _NAMED_IN_A_TIER) > 0 else ""
        tiers.append(f"{tier} [yellow]{' '.join(waiting[:_NAMED_IN_A_TIER])}{more}")
    dead = Counter(journey.dead_for for journey in journal.troubled.values())
    return _row(
        "",
        "",
        _box("retry topics", "yellow", *tiers),
        Group("", "", _arrow(journal.moves["exhausted"], "red")),
        _box("DLQ", "red", f"{dead['permanent']:>4} rejected", "", f"{dead['attempts']:>4} out of tries"),
    )


def _row(*cells: RenderableType) -> Table:
    row = Table.grid(*(Column(width=width) for width in _WIDTHS))
    row.add_row(*cells)
    return row


def _box(title: str, colour: str, *lines: str) -> Panel:
    content = Text("\n", no_wrap=True).join(map(Text.from_markup, lines))
    return Panel(content, title=f"[bold]{title}", title_align="left", border_style=colour)


def _arrow(moves: Iterable[float], colour: str) -> str:
    return f"\n[{colour}]{_track(moves, _WIDTHS[1] - 1)}▶"


def _track(moves: Iterable[float], length: int) -> str:
    """A line with a dot for each record that took it a moment ago."""
    dots = {int((time.monotonic() - moved_at) / _TRAVEL_SECONDS * length) for moved_at in moves}
    return "".join("●" if place in dots else "─" for place in range(length))
