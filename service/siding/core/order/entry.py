"""The records of a `waiting` topic. docs/formats.md has the format."""

from collections.abc import Mapping
from hashlib import blake2b
from operator import attrgetter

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
# A longer key is cut short and given a hash, so that it fits any entry and takes little memory.
LONGEST_KEY, _KEPT_OF_A_KEY = 128, 100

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


_key = attrgetter("key")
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
    stored: Record | None = None  # as it was read back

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
        key = forward.record.key
        bare = replace(forward.record, key=key and _shortened(key), value=None, headers=b"")
        self.forward = replace(forward, record=bare, history=replace(forward.history, stub=True))
        return True


def header_in(named: Mapping[str, bytes | None]) -> Header | None:
    """None for a record that is not Siding's."""
    try:
        return _decode(named.get("siding-entry") or b"")
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None


def key_of(record: Record, ordering: str) -> Key | None:
    key = KEY_OF[ordering or "none"](record)
    return _shortened(key) if isinstance(key, bytes) else key


def keys_of(records: list[Record], ordering: str) -> list[Key | None]:
    """As `key_of`, but quick for short keys."""
    if ordering == "key" and max(map(len, filter(None, map(_key, records))), default=0) <= LONGEST_KEY:
        return list(map(_key, records))
    return [key_of(record, ordering) for record in records]


def place_in(named: Mapping[str, bytes | None], record: Record, sequence: int) -> tuple[Key, int]:
    """The key of a `park` or a `lock`, and its record's offset in the source."""
    ordering, _, source_offset = headers.ordered(named.get("siding-ordered"))
    key = key_of(record, ordering)
    return sequence if key is None else key, source_offset


def _shortened(key: bytes) -> bytes:
    return (
        key
        if len(key) <= LONGEST_KEY
        else key[:_KEPT_OF_A_KEY] + blake2b(key, digest_size=14).hexdigest().encode()
    )
