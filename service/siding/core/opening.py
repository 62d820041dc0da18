"""Where a new owner starts on a partition."""

from siding.core.progress import checkpoint
from siding.core.progress.checkpoint import Checkpoint


def starting_point(
    commit: tuple[int, str] | None, topic_id: str, extent: range, first_offset: int
) -> tuple[Checkpoint, str | None]:
    """Also says why a commit is not to be trusted, if it is not. `first_offset` is the route's `start`."""
    afresh = Checkpoint(max(first_offset if first_offset <= extent.stop else 0, extent.start))
    if commit is None:
        return afresh, None
    offset, metadata = commit
    # Kafka drops a deleted topic's commits, but an instance that has not noticed yet commits again.
    # Another cluster's commit is a mirror's, and its offset holds.
    written_for = checkpoint.topic_id_in(metadata, offset)
    if written_for and written_for != topic_id and _cluster(written_for) == _cluster(topic_id):
        return Checkpoint(extent.start), "it was made for an earlier topic of this name"
    inherited = checkpoint.decode(metadata, offset, topic_id)
    # Going on from the end would pass over whatever was written since the log was cut.
    if max([offset, *(span.stop for span in inherited.finished[-1:])]) > extent.stop:
        return (Checkpoint(offset) if offset <= extent.stop else afresh), "the log ends before it"
    return inherited, None


def _cluster(topic_id: str) -> str:
    return topic_id.rpartition(":")[0]
