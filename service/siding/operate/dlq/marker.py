"""Notes in the `state` topic which dead letters are settled."""

from collections import defaultdict
from typing import Literal
from uuid import uuid4

from siding import clock
from siding.core.dlq.dead_letter import DeadLetter
from siding.core.offsets import Offsets, to_steps
from siding.core.state import Settled
from siding.operate.dlq.topic import Dlq

# A batch ends at either of these.
_BATCH_LETTERS = 2000
_BATCH_SECONDS = 1.0
# A mark is rewritten under its key as it grows, so that compaction leaves one. A ragged one is left as it is.
_MAX_GROWING_EDGES = 64


class Marker:
    def __init__(self, dlq: Dlq, action: Literal["replayed", "discarded"]) -> None:
        dlq.admin.topic(dlq.admin.names.state)
        self._dlq = dlq
        self._action = action
        self._growing: defaultdict[int, tuple[bytes, Offsets]] = defaultdict(
            lambda: (f"settled/{uuid4().hex}".encode(), Offsets())
        )
        self._unwritten: defaultdict[int, int] = defaultdict(int)  # letters, by partition
        self._written_at = clock.now().steady

    async def check_writable(self) -> None:
        """Without this, someone who may write copies but no marks would repeat a batch at every try."""
        await self._dlq.admin.decide({b"settled/probe": None})

    def add(self, letters: list[DeadLetter]) -> None:
        """Takes letters of one partition, in rising order from call to call."""
        if letters:
            number = letters[0].partition.number
            _, offsets = self._growing[number]
            for letter in letters:
                offsets.add(letter.offset, letter.offset + 1)
            self._unwritten[number] += len(letters)

    def batch_is_over(self) -> bool:
        is_full = sum(self._unwritten.values()) >= _BATCH_LETTERS
        return is_full or clock.now().steady >= self._written_at + _BATCH_SECONDS

    async def write(self) -> None:
        admin, entries = self._dlq.admin, {}
        for number in self._unwritten:
            key, offsets = self._growing[number]
            if len(offsets.edges) > _MAX_GROWING_EDGES:
                del self._growing[number]
            steps = to_steps(0, offsets.edges)
            entries[key] = Settled(self._action, self._dlq.topic.id, number, steps, **admin.signature())
        self._unwritten.clear()
        self._written_at = clock.now().steady
        await admin.decide(entries)
