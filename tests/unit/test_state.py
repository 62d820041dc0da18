from hypothesis import strategies as st

from siding.core.state import Pause, Settled, Skip, Start, State, encode
from tests.unit.generated import damaged, for_all

WHO = {"by": "ops", "at": 1}
ENTRIES = [
    Start("id", {0: 5}, **WHO),
    Pause(None, **WHO),
    Skip("id", 0, 3, 4, **WHO),
    Settled("replayed", "id", 0, [2, 3, 1, 1], **WHO),
]


def state_of(entries):
    state = State()
    for number, entry in enumerate(entries):
        assert state.apply(b"%d" % number, encode(entry))
    return state


def test_the_first_start_in_the_log_counts():
    assert state_of([*ENTRIES, Start("id", {0: 9}, **WHO)]).start_offsets("id") == {0: 5}


def test_a_tombstone_takes_an_entry_back():
    state = state_of(ENTRIES)
    assert list(state.pauses()) == [None]
    assert state.apply(b"1", None)
    assert state.pauses() == {}


def test_entries_say_nothing_about_a_topic_that_was_made_anew():
    state = state_of(ENTRIES)
    assert (state.skips("id", 0), state.pending("id", 0, range(7))) == (
        [range(3, 5)],
        [range(2), range(5, 6)],
    )
    assert (state.skips("new", 0), state.pending("new", 0, range(7))) == ([], [range(7)])
    assert state.start_offsets("new") is None


@for_all(damaged(st.sampled_from([*map(encode, ENTRIES), b'{"x":' + b"[" * 100_000])) | st.binary())
def test_any_record_is_either_read_or_passed_over(value):
    state = State()
    assert state.apply(b"key", value) == bool(state.entries)
    assert all(0 <= span.start < span.stop <= 9 for span in state.pending("id", 0, range(9)))
    assert len(state.pauses()) + len(state.skips("id", 0)) <= 1
