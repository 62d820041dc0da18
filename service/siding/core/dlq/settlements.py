"""Finds who settled a dead letter, among however many marks its partition has."""

from siding.core.offsets import Offsets
from siding.core.state import Settled

# A ragged replay leaves hundreds of marks, of which only a few reach into any block of this many offsets.
_BLOCK = 1024


class Settlements:
    def __init__(self, marks: list[Settled]) -> None:
        self._marks = [(mark, mark.offsets()) for mark in marks]
        self._by_block: dict[int, list[tuple[Settled, Offsets]]] = {}

    def of(self, offset: int) -> list[Settled]:
        """Oldest first; none while the letter is pending."""
        start = offset - offset % _BLOCK
        if start not in self._by_block:
            block = range(start, start + _BLOCK)
            self._by_block[start] = [pair for pair in self._marks if pair[1].meets(block)]
        return [mark for mark, offsets in self._by_block[start] if offset in offsets]
