"""What a route's `state` topic says: operators' decisions and instances' reports. See docs/formats.md."""

from typing import Literal

import msgspec
from msgspec import Struct, json

from siding.core.offsets import Offsets, Steps, without


class _Entry(Struct, kw_only=True, tag_field="type"):
    by: str
    at: int  # epoch milliseconds


class Start(_Entry, tag="start/1"):
    """The source's end offsets, by partition, when the route first started with `start: latest`."""

    topic_id: str
    offsets: dict[int, int]


class Pause(_Entry, tag="pause/1"):
    partition: int | None  # None for the whole route


class Skip(_Entry, tag="skip/1"):
    topic_id: str
    partition: int
    first: int
    last: int


class Settled(_Entry, tag="settled/1"):
    """Dead letters of one partition that need no more attention."""

    action: Literal["replayed", "discarded"]
    topic_id: str
    partition: int
    steps: Steps  # the edges of their offset ranges

    def offsets(self) -> Offsets:
        return Offsets.of_steps(0, self.steps)


class Report(_Entry, tag="report/1"):
    """What only one instance knows about the route. Readers pass over fields that they do not know."""

    until: int  # epoch milliseconds; a killed instance cannot take its report back
    state: str
    reason: str = ""


Entry = Start | Pause | Skip | Settled | Report
encode = json.Encoder().encode
_decode = json.Decoder(Entry).decode


class State:
    def __init__(self) -> None:
        self.entries: dict[bytes, Entry] = {}  # by key, oldest first

    def copy(self) -> "State":
        copy = State()
        copy.entries.update(self.entries)
        return copy

    def apply(self, key: bytes | None, value: bytes | None) -> bool:
        """Takes the topic's next record. Returns False for one that this release cannot read."""
        if key is None:
            return False
        self.entries.pop(key, None)
        if value is not None:
            try:
                self.entries[key] = _decode(value)
            except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
                return False
        return True

    def start_offsets(self, topic_id: str) -> dict[int, int] | None:
        """Instances that start together each write their own; the first in the log counts.

        A topic that was made anew since then is read from its beginning.
        """
        first = next((e for e in self.entries.values() if isinstance(e, Start)), None)
        return None if first is None else first.offsets if first.topic_id == topic_id else {}

    def pauses(self) -> dict[int | None, Pause]:
        return {e.partition: e for e in self.entries.values() if isinstance(e, Pause)}

    def skips(self, topic_id: str, partition: int) -> list[range]:
        return [
            range(e.first, e.last + 1)
            for e in self.entries.values()
            if isinstance(e, Skip) and (e.topic_id, e.partition) == (topic_id, partition)
        ]

    def settled(self, topic_id: str, partition: int) -> list[Settled]:
        return [
            e
            for e in self.entries.values()
            if isinstance(e, Settled) and (e.topic_id, e.partition) == (topic_id, partition)
        ]

    def pending(self, topic_id: str, partition: int, extent: range) -> list[range]:
        """Of the offsets that a DLQ partition holds, those that are not settled."""
        return without(extent, [mark.offsets() for mark in self.settled(topic_id, partition)])

    def reports(self, wall_ms: int) -> dict[bytes, Report]:
        """Those that have not expired, by key."""
        return {key: e for key, e in self.entries.items() if isinstance(e, Report) and e.until > wall_ms}
