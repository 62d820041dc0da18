import pytest

from siding.core.progress.checkpoint import Checkpoint, encode, starting_point

HELD = range(10, 200)


def commit(offset, topic_id="here:new", finished=()):
    return offset, encode(Checkpoint(offset, finished), topic_id)


@pytest.mark.parametrize(
    ("committed", "first_offset", "start", "doubted"),
    [
        (None, 0, 10, False),
        (None, 150, 150, False),
        (commit(50), 150, 50, False),
        ((50, "another client's"), 0, 50, False),
        (commit(50, "mirrored:old"), 0, 50, False),
        (commit(50, "here:old"), 150, 10, True),
        (commit(201), 150, 150, True),
        (commit(201), 201, 10, True),
        (commit(50, finished=[range(60, 300)]), 0, 50, True),
    ],
)
def test_where_a_partition_starts(committed, first_offset, start, doubted):
    inherited, doubt = starting_point(committed, "here:new", HELD, first_offset)
    assert (inherited.offset, list(inherited.finished), bool(doubt)) == (start, [], doubted)
