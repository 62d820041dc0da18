"""What commands print: tables for people, JSON lines for scripts, and never a raw control character."""

import json
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import click
import msgspec

from siding.core.display import printable

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON lines.")

_MIN_LAST_COLUMN = 30


def say(text: str = "", **style: Any) -> None:
    click.secho(printable(text), **style)


def note(text: str) -> None:
    """For people only, so it goes to stderr."""
    click.echo(printable(text), err=True)


def json_lines(items: Iterable[object]) -> None:
    # Unlike msgspec, this encoder also escapes the control characters above ASCII.
    sys.stdout.writelines(json.dumps(item, default=msgspec.to_builtins) + "\n" for item in items)


def table(titles: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """Numbers stand to the right, and None is `-`.

    On a terminal the last column is cut to fit. Where that would leave little, it gets a line of its own.
    """
    cells = [list(titles), *([_cell(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    numeric = [any(isinstance(row[index], int) for row in rows) for index in range(len(titles))]
    room = shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize
    is_narrow = sum(widths[:-1]) + 2 * len(widths[:-1]) + min(widths[-1], _MIN_LAST_COLUMN) > room

    def laid_out(row: list[str]) -> str:
        *front, last = (
            c.rjust(w) if right else c.ljust(w) for c, w, right in zip(row, widths, numeric, strict=True)
        )
        if is_narrow:
            return f"{'  '.join(front).rstrip()}\n{_cut(f'    {row[-1]}', room)}"
        return _cut("  ".join([*front, last]).rstrip(), room)

    click.echo("\n".join([click.style(laid_out(cells[0]), bold=True), *map(laid_out, cells[1:])]))


def _cut(line: str, room: int) -> str:
    return line if len(line) <= room else f"{line[: room - 1]}…"


def _cell(value: object) -> str:
    if value is None or value == "":
        return "-"
    return f"{value:,}" if isinstance(value, int) else printable(str(value))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


@contextmanager
def progress_bar(doing: str, wanted: bool = True) -> Iterator[Callable[[int, int], None]]:
    """Yields a function to call with how much of how much is done. Only a terminal gets the bar."""
    if not (wanted and sys.stderr.isatty()):
        yield lambda done, total: None
        return
    from rich import console, progress

    columns = (*progress.Progress.get_default_columns(), progress.MofNCompleteColumn())
    stderr = console.Console(stderr=True)
    with progress.Progress(*columns, console=stderr, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(doing, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
