"""Commit metadata and `state` records."""

import base64
import zlib
from pathlib import Path

from siding.core import display
from siding.core.offsets import Offsets
from siding.core.progress import checkpoint
from siding.core.progress.partition import Partition
from siding.core.record import TopicPartition
from siding.core.state import State
from tests.unit.rig import record_at

FIXTURES = Path(__file__).parents[1] / "fixtures"
SAMPLE = checkpoint.Checkpoint(7, [range(8, 20), range(21, 30)], True, frozenset({7, 20}), frozenset({20}))
METADATA = [checkpoint.encode(SAMPLE, "id").encode()]
CHECKPOINTS = [zlib.decompress(base64.b64decode(raw.split()[1])) for raw in METADATA]
STATES = [line.split(maxsplit=1)[1] for line in (FIXTURES / "state.txt").read_bytes().splitlines()]
STATES.append(b"\n".join(STATES))
_LOG_END = 1 << 62


def wrapped(packed):
    return "siding/1 " + base64.b64encode(zlib.compress(packed)).decode()


def metadata(data):
    _inherit(data.decode("latin-1"))


def inflated_metadata(data):
    _inherit(wrapped(data))


def _inherit(text):
    """Only what the metadata calls finished is passed over, and what follows can be committed."""
    inherited = checkpoint.decode(text, 7, "id")
    if any(span.stop > _LOG_END for span in inherited.finished):
        return  # the group drops a checkpoint that reaches past the end of the log
    partition = Partition(TopicPartition("orders", 0), "id", inherited)
    taken, _ = partition.take([record_at(n, partition=partition) for n in range(7, 40)], 40, False)
    finished = Offsets(inherited.finished)
    assert [record.offset for record in taken] == [n for n in range(7, 40) if n not in finished]
    partition.finish(taken[::2])
    now = partition.checkpoint()
    again = checkpoint.decode(checkpoint.encode(now, "id", limit=1 << 20), now.offset, "id")
    assert (now.offset >= 7, again) == (True, now)


def state_records(data):
    """A record a line. Each is read or passed over, and only a mark settles a dead letter."""
    state = State()
    for number, value in enumerate(data.split(b"\n")):
        assert state.apply(key := b"%d" % number, value) == (key in state.entries)
    settled = [mark.offsets() for mark in state.settled("dlq-id", 0)]
    pending = [offset for span in state.pending("dlq-id", 0, range(1, 12)) for offset in span]
    assert pending == [n for n in range(1, 12) if not any(n in offsets for offsets in settled)]
    partition = Partition(TopicPartition("orders", 0))
    partition.skips = state.skips("source-id", 0)
    assert partition.skips or not partition.is_skipped(record_at(131))
    assert all(isinstance(offset, int) for offset in (state.start_offsets("source-id") or {}).values())
    for report in state.reports(0).values():
        assert display.printable(f"{report.by} {report.state} {report.reason}").isprintable()
    for pause in state.pauses().values():
        assert display.printable(f"{pause.by} {display.moment(pause.at)}").isprintable()
