"""Dead-letters source records that are not finished, or that are in `waiting`."""

import random
from collections.abc import Iterator

from msgspec import Struct

from siding import clock
from siding.core import headers
from siding.core.call import Cause, Failure
from siding.core.errors import SetupError, SidingError
from siding.core.offsets import Offsets, without
from siding.core.order.locks import Locks
from siding.core.progress import checkpoint
from siding.core.record import Record, TopicPartition
from siding.core.retry.policy import Policy
from siding.core.state import Entry, Skip
from siding.kafka.errors import TooLarge
from siding.observe.lag import Lag, LagReader
from siding.operate.route_admin import Progress, RouteAdmin, check_partition
from siding.operate.status import source_lags

_RECORDS_AT_ONCE = 200


class Skipped(Struct):
    partition: int
    first: int
    last: int
    unfinished: (
        int  # offsets of the range that are not committed as finished, or that lock a key or wait for it
    )
    preview: bool


async def skip(admin: RouteAdmin, number: int, offsets: range, preview: bool, progress: Progress) -> Skipped:
    source = admin.topic(admin.names.source)
    check_partition(source, number)
    tp = TopicPartition(source.name, number)
    commits = await admin.cluster.committed(admin.route.group, source.tps())
    lag = (await source_lags(admin, LagReader(admin.kafka), commits, [tp]))[tp]
    locks = await admin.locks()
    waiting = [offset for offset in _source_offsets(locks.get(number)) if offset in offsets]
    if offsets.stop > max([lag.end, *(offset + 1 for offset in waiting)]):
        last = f"its last offset is {lag.end - 1}" if lag.end else "it is empty"
        raise SetupError(f"partition {number} has no offset {offsets[-1]}: {last}")
    committed, metadata = commits.get(tp, (0, ""))
    finished = checkpoint.decode(metadata, committed, source.id).finished
    unfinished = without(offsets, [Offsets([range(lag.committed)]), Offsets(finished)])
    uncommitted = Offsets(unfinished)
    unfinished += [range(offset, offset + 1) for offset in set(waiting) if offset not in uncommitted]
    if not unfinished:
        oldest = f"the oldest unfinished offset is {lag.head.offset}" if lag.head else "nothing is unfinished"
        raise SetupError(
            f"already handled or moved aside, so there is nothing to skip: {oldest} in partition {number}"
        )
    offsets = range(min(span.start for span in unfinished), max(span.stop for span in unfinished))
    if not admin.route.handler:
        await _check_movable(admin, tp, offsets, lag)
    if not preview and admin.route.handler:
        oldest_offsets = {
            p.partition: min([at, *_source_offsets(locks.get(p.partition))]) for p, (at, _) in commits.items()
        }
        await _tell_router(admin, number, offsets, oldest_offsets)
    elif not preview:
        await _skip_for_application(admin, tp, offsets, progress)
    return Skipped(number, offsets.start, offsets[-1], sum(map(len, unfinished)), preview)


def _source_offsets(locks: Locks | None) -> Iterator[int]:
    return (offset for locked in (locks.keys.values() if locks else ()) for offset in locked.source_offsets())


async def _tell_router(admin: RouteAdmin, number: int, offsets: range, oldest: dict[int, int]) -> None:
    """Skips below a partition's oldest unfinished offset have done their work, and are taken back."""
    topic_id = admin.topic(admin.names.source).id

    def is_over(entry: Entry) -> bool:
        return isinstance(entry, Skip) and (
            entry.topic_id != topic_id or entry.last < oldest.get(entry.partition, 0)
        )

    key = b"skip/%d/%d-%d" % (number, offsets.start, offsets[-1])
    entry = Skip(topic_id, number, offsets.start, offsets[-1], **admin.signature())
    await admin.decide({**dict.fromkeys(admin.keys_of(is_over)), key: entry})


async def _check_movable(admin: RouteAdmin, tp: TopicPartition, offsets: range, lag: Lag) -> None:
    admin.topic(admin.names.dlq)
    if members := await admin.cluster.members(admin.route.group):
        raise SetupError(
            f"this route has no handler, so a skip moves the offset of the group {admin.route.group}: "
            f"stop its consumers first ({len(members)} running)"
        )
    if lag.head and offsets.start > lag.head.offset:
        raise SetupError(
            f"the group stands at offset {lag.head.offset}, so a skip must start there: "
            "moving its offset would pass over the records between"
        )
    if offsets.stop > (await admin.cluster.stable_ends([tp]))[tp]:
        raise SidingError(
            f"offset {offsets[-1]} cannot be read yet, as behind an open transaction; try again when it can"
        )


async def _skip_for_application(
    admin: RouteAdmin, tp: TopicPartition, offsets: range, progress: Progress
) -> None:
    """The offset moves only over records whose dead letters are confirmed."""
    route = admin.route
    for start in offsets[::_RECORDS_AT_ONCE]:
        stretch = range(start, min(start + _RECORDS_AT_ONCE, offsets.stop))
        if records := await admin.kafka.scanner.read({tp: stretch}):
            await _dead_letter(admin, records)
        await admin.cluster.move_offset(route.group, tp, stretch.stop)
        progress(stretch.stop - offsets.start, len(offsets))


async def _dead_letter(admin: RouteAdmin, records: list[Record]) -> None:
    names, dlq = admin.names, admin.topic(admin.names.dlq)
    policy = Policy(admin.route.retries, random.random)
    failure = Failure(Cause.SKIPPED, f"skipped by {admin.signature()['by']}")
    headers.recall(records, names.source, names.group)
    forwards = [policy.charge(record, failure, clock.now().wall_ms).writable() for record in records]
    errors = await admin.kafka.producer.write_all(
        dlq.name, [forward.copy(dlq.partitions) for forward in forwards]
    )
    for error in errors.values():
        if not isinstance(error, TooLarge):
            raise error
    stubs = [forwards[index].stub().copy(dlq.partitions) for index in errors]
    await admin.kafka.producer.write_or_fail(dlq.name, stubs)
