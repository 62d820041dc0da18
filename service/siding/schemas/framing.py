"""Where a record names its schema: a format byte and an id, before the value's data or in a header."""

from uuid import UUID

from siding.core import headers

_HEADER = "__value_schema_id"
_PACKED_HEADER = _HEADER.encode()
# By format byte: 0 stands before a 4-byte number, and 1 before a GUID.
_LENGTHS = {b"\0": 5, b"\1": 17}
STARTS = (0, *_LENGTHS.values())


def tag_of(value: bytes, packed_headers: bytes) -> tuple[bytes, int]:
    """The format byte with its id, or nothing, and where in the value the data starts."""
    if _PACKED_HEADER in packed_headers:
        for name, tag in headers.unpack(packed_headers):
            if name == _HEADER and tag is not None:
                return (tag if len(tag) == _LENGTHS.get(tag[:1]) else b""), 0
    start = _LENGTHS.get(value[:1], 0)
    return (value[:start] if len(value) >= start else b""), start


def id_of(tag: bytes) -> int | UUID:
    return UUID(bytes=tag[1:]) if tag[0] else int.from_bytes(tag[1:], signed=True)
