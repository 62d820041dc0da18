"""The samples stand for what is already in users' clusters. Add to them; never change one."""

import json
from pathlib import Path

import pytest

from siding.core import headers, state
from siding.core.order.locks import Locks
from siding.core.progress import checkpoint
from siding.core.progress.checkpoint import Checkpoint
from siding.core.record import WHOLE_PARTITION, History
from tests.unit.rig import NAMES, record_at

FIXTURES = Path(__file__).parents[1] / "fixtures"
ORIGIN = ("orders", 2, 41, 1800000000000)
HISTORIES = {
    "retry": {"attempts": 1, "due_at": 1800000005400, "cause": "unavailable", "error": "HTTP 503"},
    "dead letter": {
        "attempts": 2,
        "crashes": 2,
        "replays": 1,
        "cause": "crash",
        "reason": "attempts",
        "error": "Größe",
    },
    "stub": {"cause": "oversize", "reason": "uncopyable", "stub": True},
}


@pytest.mark.parametrize("kind", HISTORIES)
def test_headers(kind):
    sample = json.loads((FIXTURES / "headers.json").read_bytes())[kind]
    carried = [(name, value.encode()) for name, value in sample.items()]
    record = record_at(topic=NAMES.due, carried=carried)
    headers.recall([record], "orders", "billing")
    assert record.history == History(*ORIGIN, first_failed_at=1800000000100, **HISTORIES[kind])
    assert headers.write(record.history, "billing") == carried


def test_commit_metadata():
    samples = (FIXTURES / "commit_metadata.txt").read_text().splitlines()
    assert [checkpoint.decode(sample, 100, "n3Zl0x5cQ1yV8mPq2rT7aw") for sample in samples] == [
        Checkpoint(100, []),
        Checkpoint(100, [range(101, 150), range(152, 20000)], open=True),
        Checkpoint(100, [range(101, 150)], True, frozenset({100, 150, 151}), frozenset({150}), held=True),
    ]


def test_commit_metadata_of_waiting():
    sample = (FIXTURES / "waiting_commit_metadata.txt").read_text().strip()
    assert checkpoint.decode(sample, 100, "c:t") == Checkpoint(100, [], open=True, first_to_read=99)


def test_entries_of_waiting():
    locks = Locks()
    for offset, line in enumerate((FIXTURES / "waiting.jsonl").read_text().splitlines()):
        sample = json.loads(line)
        carried = [(name, value.encode()) for name, value in sample["headers"].items()]
        record = record_at(offset, sample["key"] and sample["key"].encode(), carried=carried)
        record.value = sample["value_hex"] and bytes.fromhex(sample["value_hex"])
        locks.read(record)
    assert {key: (list(k.source_offsets()), k.due_at, k.has_given_up) for key, k in locks.keys.items()} == {
        b"a": ([41, 42], 1800000009000, True),
        WHOLE_PARTITION: ([44], 0, False),
        2_000_000_000_003: ([45], 0, False),
    }
    assert locks.oldest_offset() == 3


def test_state_records():
    read = state.State()
    for line in (FIXTURES / "state.txt").read_bytes().splitlines():
        assert read.apply(*line.split(b" ", 1))
    assert read.start_offsets("source-id") == {0: 120, 1: 98}
    assert {partition: (pause.by, pause.at) for partition, pause in read.pauses().items()} == {
        None: ("ops@laptop", 1800000001000),
        1: ("ops@laptop", 1800000002000),
    }
    assert read.skips("source-id", 0) == [range(130, 133)]
    assert [(mark.action, mark.offsets().ranges()) for mark in read.settled("dlq-id", 0)] == [
        ("replayed", [range(2, 5), range(6, 7)]),
        ("discarded", [range(1)]),
    ]
    # The second report has a field of a later release.
    assert [(r.by, r.until, r.state, r.reason) for r in read.reports(1800000007000).values()] == [
        ("pod-1", 1800000036000, "held", ""),
        ("pod-2", 1800000037000, "stopped", "the source is deleted"),
    ]
