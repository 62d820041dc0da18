"""What a commit says about a partition, and its form as commit metadata. See docs/formats.md."""

import base64
import zlib
from collections.abc import Mapping, Sequence

import msgspec
from msgspec import Struct, msgpack

from siding.core.record import TopicPartition
from siding.core.spans import Steps, from_edges, from_steps, to_edges, to_steps

# Brokers allow 4,096 bytes by default, and the client appends a NUL.
MAX_CHARACTERS = 4095
_PREFIX = "siding/1 "
_MAX_INFLATED_BYTES = 1 << 20


class Checkpoint(Struct, frozen=True):
    offset: int  # the lowest unfinished one
    finished: Sequence[range] = ()  # beyond `offset`, in rising order
    open: bool = False  # still true when the next owner reads it: the last one did not stop cleanly
    suspects: frozenset[int] = frozenset()  # may have killed the handler
    crashed: frozenset[int] = frozenset()  # were alone with the handler, and not seen to come back
    held: bool = False  # the owner's route is in a hold


class _Stored(Struct, array_like=True):
    topic_id: str
    offset: int
    open: bool
    crashed: Steps
    suspects: Steps
    finished: Steps
    held: bool


def encode(checkpoint: Checkpoint, topic_id: str, limit: int = MAX_CHARACTERS) -> str:
    """What does not fit is left out, highest offsets first. That costs repeats, never records."""
    offset = checkpoint.offset
    stored = _Stored(
        topic_id,
        offset,
        checkpoint.open,
        to_steps(offset, sorted(checkpoint.crashed)),
        to_steps(offset, sorted(checkpoint.suspects)),
        to_steps(offset, to_edges(checkpoint.finished)),
        checkpoint.held,
    )
    while True:
        packed = msgpack.encode(stored)
        metadata = _PREFIX + base64.b64encode(zlib.compress(packed)).decode()
        fits = min(limit / len(metadata), _MAX_INFLATED_BYTES / len(packed))
        if fits >= 1:
            return metadata
        longest = max(stored.finished, stored.suspects, stored.crashed, key=len)
        if not longest:
            return ""
        del longest[int(len(longest) * fits * 0.95) // 2 * 2 :]


def decode(metadata: str, offset: int, topic_id: str) -> Checkpoint:
    """Metadata that is not Siding's, or was written for another offset or topic, says nothing."""
    stored = _read(metadata, offset)
    if stored is None or stored.topic_id != topic_id:
        return Checkpoint(offset)
    return Checkpoint(
        offset,
        from_edges(from_steps(offset, stored.finished)),
        stored.open,
        frozenset(from_steps(offset, stored.suspects)),
        frozenset(from_steps(offset, stored.crashed)),
        stored.held,
    )


def in_hold(commits: Mapping[TopicPartition, tuple[int, str]], topic_id: str) -> set[TopicPartition]:
    """The partitions whose last commit says that their owner's route is in a hold."""
    return {tp for tp, (offset, metadata) in commits.items() if decode(metadata, offset, topic_id).held}


def topic_id_in(metadata: str, offset: int) -> str | None:
    stored = _read(metadata, offset)
    return None if stored is None else stored.topic_id


def _read(metadata: str, offset: int) -> _Stored | None:
    if not metadata.startswith(_PREFIX):
        return None
    try:
        inflater = zlib.decompressobj()
        packed = inflater.decompress(base64.b64decode(metadata.removeprefix(_PREFIX)), _MAX_INFLATED_BYTES)
        stored = msgpack.decode(packed, type=_Stored)
    except (ValueError, RecursionError, zlib.error, msgspec.DecodeError):
        return None
    return stored if inflater.eof and stored.offset == offset else None
