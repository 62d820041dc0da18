"""What a commit says about a partition, and its form as commit metadata. See docs/formats.md."""

import base64
import zlib
from collections.abc import Mapping, Sequence
from typing import Annotated

import msgspec
from msgspec import Meta, Struct, msgpack

from siding.core.offsets import Offsets, Steps, from_steps, to_steps
from siding.core.record import TopicPartition

# Brokers allow 4,096 bytes by default, and the client appends a NUL.
MAX_CHARACTERS = 4095
_PREFIX = "siding/1 "
_MAX_INFLATED_BYTES = 1 << 20


# The offset and the metadata of each partition that has a commit.
Commits = dict[TopicPartition, tuple[int, str]]


class Checkpoint(Struct, frozen=True):
    offset: int  # the lowest unfinished one
    finished: Sequence[range] = ()  # beyond `offset`, in rising order
    open: bool = False  # still true when the next owner reads it: the last one did not stop cleanly
    suspects: frozenset[int] = frozenset()  # may have killed the handler
    crashed: frozenset[int] = frozenset()  # were alone with the handler, and not seen to come back
    held: bool = False  # the owner's route is in a hold
    first_to_read: int | None = None  # only in `waiting`, where the next owner starts below `offset`


class _Stored(Struct, array_like=True, omit_defaults=True):
    topic_id: str
    offset: int
    open: bool
    crashed: Steps
    suspects: Steps
    finished: Steps
    held: bool
    first_to_read: Annotated[int, Meta(ge=0)] | None = None


def encode(checkpoint: Checkpoint, topic_id: str, limit: int = MAX_CHARACTERS) -> str:
    """What does not fit is left out, highest offsets first. That costs repeats, never records."""
    offset = checkpoint.offset
    stored = _Stored(
        topic_id,
        offset,
        checkpoint.open,
        to_steps(offset, sorted(checkpoint.crashed)),
        to_steps(offset, sorted(checkpoint.suspects)),
        to_steps(offset, Offsets(checkpoint.finished).edges),
        checkpoint.held,
        checkpoint.first_to_read,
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
        Offsets.of_steps(offset, stored.finished).ranges(),
        stored.open,
        frozenset(from_steps(offset, stored.suspects)),
        frozenset(from_steps(offset, stored.crashed)),
        stored.held,
        stored.first_to_read,
    )


def in_hold(commits: Mapping[TopicPartition, tuple[int, str]], topic_id: str) -> set[TopicPartition]:
    """The partitions whose last commit says that their owner's route is in a hold."""
    return {tp for tp, (offset, metadata) in commits.items() if decode(metadata, offset, topic_id).held}


def starting_point(
    commit: tuple[int, str] | None, topic_id: str, extent: range, first_offset: int
) -> tuple[Checkpoint, str | None]:
    """Where a new owner starts, and why it does not trust the commit, if it does not.

    `extent` is the offsets that the partition holds, and `first_offset` is the route's `start`.
    """
    afresh = Checkpoint(max(first_offset if first_offset <= extent.stop else 0, extent.start))
    if commit is None:
        return afresh, None
    offset, metadata = commit
    # Kafka drops a deleted topic's commits, but an instance that has not noticed yet commits again.
    # A commit that names another cluster was mirrored from there, and its offset is valid.
    written_for = topic_id_in(metadata, offset)
    if written_for and written_for != topic_id and _cluster(written_for) == _cluster(topic_id):
        return Checkpoint(extent.start), "it was made for an earlier topic of this name"
    inherited = decode(metadata, offset, topic_id)
    # The log was truncated. Going on from its end would pass over whatever was written since.
    if max([offset, *(span.stop for span in inherited.finished[-1:])]) > extent.stop:
        return (Checkpoint(offset) if offset <= extent.stop else afresh), "the log ends before it"
    return inherited, None


def _cluster(topic_id: str) -> str:
    return topic_id.rpartition(":")[0]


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
