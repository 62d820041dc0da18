"""The records of a `waiting` topic. docs/formats.md has the format."""

from collections.abc import Mapping

import msgspec
from msgspec import Struct, json, msgpack
from msgspec.structs import replace

from siding.core import headers
from siding.core.delivery.key_queue import KEY_OF
from siding.core.record import Record
from siding.core.retry.forward import Copy, Forward

OPEN, PARK, LOCK, DONE = "open/1", "park/1", "lock/1", "done/1"
# Each owner of a partition numbers its entries from a multiple of this.
SEQUENCES_PER_OWNER = 10**12

# What stays in order: a record's key, or the whole partition. A record without an order has its sequence.
Key = bytes | int
# A key, the sequence of its record that is finished, and the dead letter's reason if it did not succeed.
Finished = tuple[Key, int, str]


class Header(Struct, omit_defaults=True, gc=False):
    """The value of `siding-entry`."""

    type: str
    sequence: int
    owner: str = ""  # lets the writer of an `open` know it from another's
    topic_id: str = ""  # of the source that the record came from
    replaces: int = 0  # the sequence under which a `lock`'s record was here before


_encode, _decode = json.Encoder().encode, json.Decoder(Header).decode
decode_finished = msgpack.Decoder(list[Finished]).decode


class Entry(Struct, eq=False, gc=False):
    """One that is to be written."""

    topic: str
    partition: int
    header: Header
    size: int = 0
    forward: Forward | None = None  # the record of a `park` or a `lock`
    finished: list[Finished] = []  # of a `done`
    # Once the entry counts, these keys may go on and these records are finished.
    keys: list[Key] = []
    records: list[Record] = []

    def copy(self) -> Copy:
        own = ("siding-entry", _encode(self.header))
        if self.forward is None:
            return self.partition, None, msgpack.encode(self.finished) if self.finished else None, [own]
        _, key, value, written = self.forward.copy(1)
        return self.partition, key, value, [*written, own]

    def shrink_to_stub(self) -> bool:
        """Leaves only the key and the origin, unless that is all it has. The source has the rest."""
        forward = self.forward
        if not (forward and forward.history) or forward.history.stub:
            return False
        bare = replace(forward.record, value=None, headers=b"")
        self.forward = replace(forward, record=bare, history=replace(forward.history, stub=True))
        return True


def header_in(named: Mapping[str, bytes | None]) -> Header | None:
    """None for a record that is not Siding's."""
    try:
        return _decode(named.get("siding-entry") or b"")
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None


def place_in(named: Mapping[str, bytes | None], record: Record, sequence: int) -> tuple[Key, int]:
    """The key of a `park` or a `lock`, and its record's offset in the source."""
    ordering, source_offset = headers.ordered(named.get("siding-ordered"))
    key = KEY_OF[ordering or "none"](record)
    return sequence if key is None else key, source_offset
