"""The two ways to watch: a live view on a terminal, and lines of text anywhere else."""

import click
from rich.console import Console
from rich.live import Live

from siding.demo import words
from siding.demo.journal import Journal
from siding.demo.picture import picture


class LiveScreen:
    def __init__(self, console: Console, journal: Journal) -> None:
        self._journal = journal
        self._live = Live(console=console, auto_refresh=False)
        self._live.start()

    def draw(self, down: bool, held: bool, clock: str) -> None:
        self._live.update(picture(self._journal, down, held, clock), refresh=True)

    def close(self) -> None:
        self._live.stop()


class PlainScreen:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._caption = ""
        self._told: set[int] = set()
        self._told_of_events = False
        click.echo(words.TITLE.plain)

    def draw(self, down: bool, held: bool, clock: str) -> None:
        if (caption := words.caption(self._journal, down, held)) != self._caption:
            self._caption = caption
            click.echo(f"\n{click.wrap_text(caption, 79)}\n")
        for number, journey in self._journal.troubled.items():
            if journey.ended and number not in self._told:
                self._told.add(number)
                click.echo(words.story(journey, held).plain.replace("→", "->"))
        if self._journal.events_waited and not (self._journal.events_waiting or self._told_of_events):
            self._told_of_events = True
            click.echo(words.story_of_events(self._journal).plain.replace("→", "->"))

    def close(self) -> None:
        """Nothing is left to restore."""
