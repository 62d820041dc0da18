"""Deletes the front of the DLQ."""

from msgspec import Struct

from siding.core.errors import SidingError
from siding.core.record import TopicPartition
from siding.core.state import Entry, Settled
from siding.operate.dlq.topic import Dlq


class Purged(Struct):
    deleted: int
    pending: int  # of those
    preview: bool


async def purge(dlq: Dlq, before_ms: int, force: bool, preview: bool) -> Purged:
    """Each partition is cut at its first dead letter that is not older than `before_ms`."""
    admin, topic = dlq.admin, dlq.topic
    cuts = await dlq.reached(before_ms)
    fronts = {number: range(dlq.extents[number].start, cut) for number, cut in cuts.items()}
    pending = sum(len(span) for p, front in fronts.items() for span in dlq.pending(p, front))
    purged = Purged(sum(map(len, fronts.values())), pending, preview)
    if preview:
        return purged
    if pending and not force:
        raise SidingError(
            f"{pending:,} of the {purged.deleted:,} dead letters are pending, so nothing is deleted: "
            "replay or discard them, or add --force"
        )

    def is_outdated(entry: Entry) -> bool:
        if not isinstance(entry, Settled) or entry.topic_id != topic.id:
            return False
        return sum(entry.steps) <= fronts.get(entry.partition, range(0)).stop

    if purged.deleted:
        await admin.cluster.delete_before(
            {TopicPartition(topic.name, number): front.stop for number, front in fronts.items() if front}
        )
    if outdated := admin.keys_of(is_outdated):
        await admin.decide(dict.fromkeys(outdated))
    return purged
