"""The dead letter that stands in for a record that cannot be copied."""

from msgspec.structs import replace

from siding.core import headers
from siding.core.names import Names
from siding.core.outcomes import Reason
from siding.core.record import History, Record
from siding.core.retry.policy import Forward

_MAX_KEY_BYTES = 1024


def stub(move: Forward, names: Names) -> Forward:
    """Points at the origin, where the record still is. A short key is kept, so that it can be searched."""
    record = move.record
    history = replace(headers.read(dict(move.headers), record), reason=Reason.UNCOPYABLE, due_at=0, stub=True)
    key = record.key if len(record.key or b"") <= _MAX_KEY_BYTES else None
    bare = replace(record, key=key, value=None, headers=b"")
    return Forward(bare, names.dlq, history.partition, move.commit_at_once, history, names.group)


def is_origin(found: Record, history: History) -> bool:
    """Of the record at a stub's offset. Another timestamp means that the topic was made anew."""
    return found.timestamp == history.timestamp
