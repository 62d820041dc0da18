"""Which dead letters an operator means."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from itertools import zip_longest
from typing import Self

from siding.core import headers, spans
from siding.core.letter import Letter, LetterId
from siding.core.record import Place
from siding.core.units import parse_duration


@dataclass(frozen=True)
class Selection:
    """A letter must meet every condition that is set. Times are epoch milliseconds."""

    since: int | None = None
    until: int | None = None
    causes: Sequence[str] = ()
    reasons: Sequence[str] = ()
    error: str | None = None  # found anywhere, in any case; `*` stands for any text
    key: str | None = None  # the whole key, as text or as `0x` and hex digits
    ids: Sequence[LetterId] = ()
    limit: int | None = None  # the oldest so many
    ends: Mapping[int, int] | None = None  # by partition: leaves out what arrived after a preview

    @property
    def looks_inside(self) -> bool:
        """Whether a letter has to be read to tell if it is meant."""
        texts_and_times = (self.since, self.until, self.error, self.key)
        return bool(self.causes or self.reasons) or any(field is not None for field in texts_and_times)

    @property
    def keys(self) -> set[bytes]:
        """The bytes that `key` may stand for; none if it is unset."""
        if self.key is None:
            return set()
        keys = {self.key.encode(errors="surrogateescape")}
        if self.key.startswith("0x"):
            with suppress(ValueError):
                keys.add(bytes.fromhex(self.key[2:]))
        return keys

    def among(self, letters: list[Letter]) -> list[Letter]:
        """Applies the conditions that look inside."""
        if keys := self.keys:
            letters = [letter for letter in letters if letter.key in keys]
        if self.since is not None:
            letters = [letter for letter in letters if letter.timestamp >= self.since]
        if self.until is not None:
            letters = [letter for letter in letters if letter.timestamp < self.until]
        for name, words in (("siding-cause", self.causes), ("siding-reason", self.reasons)):
            if wanted := {word.encode() for word in words}:
                letters = [letter for letter in letters if letter.named.get(name) in wanted]
        if self.error is not None:
            # Atomic groups keep a search with many stars linear.
            pattern = "".join(f"(?>.*?{_pattern_of(piece)})" for piece in self.error.split("*"))
            found = re.compile(pattern, re.IGNORECASE | re.DOTALL).match
            letters = [letter for letter in letters if found(headers.text(letter.named.get("siding-error")))]
        return letters


def _pattern_of(text: str) -> str:
    """Errors are shown with escapes such as `\\n`, so one of those also stands for its character."""
    parts = re.split(r"(\\(?:[nrt]|x[0-9a-f]{2}|u[0-9a-f]{4}))", text)
    return "".join(f"(?:{re.escape(p)}|{p})" if index % 2 else re.escape(p) for index, p in enumerate(parts))


def parse_time(text: str, now_ms: int) -> int:
    """Epoch milliseconds of an age such as `2h`, or of an ISO 8601 time; local unless it has a zone."""
    with suppress(ValueError):
        return now_ms - round(parse_duration("0" if text == "now" else text) * 1000)
    try:
        return round(datetime.fromisoformat(text).timestamp() * 1000)
    except (ValueError, OverflowError):
        raise ValueError("expected an age such as 2h, or a time such as 2027-01-31T14:00Z") from None


def parse_id(text: str) -> LetterId:
    if not (match := re.fullmatch(r"([0-9]{1,9}):([0-9]{1,18})", text)):
        raise ValueError("expected PARTITION:OFFSET, such as 0:42")
    return LetterId(int(match[1]), int(match[2]))


def parse_offsets(text: str) -> range:
    match = re.fullmatch(r"([0-9]{1,18})(?:\.\.([0-9]{1,18}))?", text)
    if not match or not (offsets := range(int(match[1]), int(match[2] or match[1]) + 1)):
        raise ValueError("expected an offset such as 42, or a rising range such as 42..50")
    return offsets


class Offsets:
    """A set of offsets that grows at its upper end, kept as the edges of its ranges."""

    def __init__(self, ranges: Iterable[range] = ()) -> None:
        self.edges: list[int] = []
        for span in ranges:
            self.add(span.start, span.stop)

    @classmethod
    def of_edges(cls, edges: list[int]) -> Self:
        offsets = cls()
        offsets.edges = edges
        return offsets

    def add(self, start: int, stop: int) -> None:
        if self.edges and self.edges[-1] == start:
            self.edges[-1] = stop
        elif start < stop:
            self.edges += (start, stop)

    def __contains__(self, offset: int) -> bool:
        return bisect_right(self.edges, offset) % 2 == 1

    def __len__(self) -> int:
        return sum(self.edges[1::2]) - sum(self.edges[::2])

    def meets(self, span: range) -> bool:
        """True also where only an empty range of the set lies inside."""
        return span.start in self or bisect_right(self.edges, span.start) < bisect_left(self.edges, span.stop)

    def among(self, letters: list[Letter]) -> list[Letter]:
        """The letters must be in rising order."""
        if not letters:
            return letters
        edges = self.edges
        first, last = (bisect_right(edges, letters[index].offset) for index in (0, -1))
        if first == last:
            return letters if first % 2 else []
        return [letter for letter in letters if bisect_right(edges, letter.offset, first, last) % 2]

    def stretches(self, gap: int) -> list[range]:
        """Ranges that cover the set, joined wherever at most `gap` offsets lie between."""
        edges = self.edges
        pairs = zip(edges[1::2], edges[2::2], strict=False)
        breaks = [edge for stop, start in pairs if start - stop > gap for edge in (stop, start)]
        return spans.from_edges([*edges[:1], *breaks, *edges[-1:]])


def rounds(wanted: Mapping[Place, Offsets], gap: int) -> list[dict[Place, range]]:
    """How to read them all: in each round, the next stretch of every partition that has one left."""
    return [
        {place: stretch for place, stretch in zip(wanted, stretches, strict=True) if stretch}
        for stretches in zip_longest(*(offsets.stretches(gap) for offsets in wanted.values()))
    ]
