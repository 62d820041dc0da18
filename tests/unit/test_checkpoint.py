from random import Random

import pytest
from hypothesis import strategies as st
from msgspec import msgpack

from siding.core.offsets import Offsets, without
from siding.core.progress.checkpoint import MAX_CHARACTERS, Checkpoint, decode, encode
from tests.fuzz.stored import SAMPLE, wrapped
from tests.unit.generated import for_all

DISTANCES = st.sets(st.integers(1, 100) | st.integers(1, 1 << 40), max_size=40)


def from_edges(edges):
    return list(map(range, edges[::2], edges[1::2]))


@for_all(st.integers(0, 1 << 60), DISTANCES, DISTANCES, DISTANCES, st.booleans(), st.booleans())
def test_a_checkpoint_survives_its_metadata(offset, edges, suspects, crashed, is_open, held):
    finished = from_edges(sorted(offset + n for n in edges))
    marks = [frozenset(offset + n - 1 for n in distances) for distances in (suspects, crashed)]
    original = Checkpoint(offset, finished, is_open, *marks, held)
    assert decode(encode(original, "id"), offset, "id") == original


@pytest.mark.parametrize("limit", [0, 60, 500, MAX_CHARACTERS])
def test_an_overflow_keeps_the_lowest_ranges(limit):
    finished = from_edges(sorted(Random(limit).sample(range(1, 1_000_000), 20_000)))
    metadata = encode(Checkpoint(0, finished, True, crashed=frozenset({0})), "id", limit)
    assert metadata.isascii()
    assert len(metadata) <= limit
    kept = decode(metadata, 0, "id")
    assert list(kept.finished) == finished[: len(kept.finished)]
    if limit >= 500:
        assert (len(metadata) > limit * 0.8, kept.crashed) == (True, {0})


@pytest.mark.parametrize(
    ("metadata", "offset", "topic_id"),
    [
        (encode(SAMPLE, "id"), 8, "id"),
        (encode(SAMPLE, "id"), 7, "made anew"),
        (encode(SAMPLE, "id")[:-4], 7, "id"),
        (encode(SAMPLE, "id").replace("siding/1", "siding/2"), 7, "id"),
        ("", 7, "id"),
        ("AgAAAXs= from another tool", 7, "id"),
        ("siding/1 é", 7, "id"),
        (wrapped(msgpack.encode(["id", 7, True, [], [], [1, -1], False])), 7, "id"),
        (wrapped(b"\x98\xa2id\x07\xc3\x90\x90\x90\xc2" + b"\x91" * 100_000), 7, "id"),
        (wrapped(bytes(3_000_000)), 7, "id"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_metadata_that_is_not_for_this_commit_means_deliver_again(metadata, offset, topic_id):
    assert decode(metadata, offset, topic_id) == Checkpoint(offset)


@for_all(st.lists(st.lists(st.integers(0, 40), min_size=2, max_size=2).map(lambda e: range(*sorted(e)))))
def test_what_is_left_of_a_range(spans):
    left = [offset for span in without(range(5, 35), [Offsets([span]) for span in spans]) for offset in span]
    assert left == [offset for offset in range(5, 35) if not any(offset in span for span in spans)]
