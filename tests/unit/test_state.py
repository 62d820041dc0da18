from siding.core.state import Pause, Report, Settled, Skip, Start, State, encode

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
    assert state.start_offsets("new") == {}


def test_a_report_counts_until_its_time():
    state = state_of([*ENTRIES, report := Report(5000, "held", **WHO)])
    assert (state.reports(4999), state.reports(5000)) == ({b"4": report}, {})


def test_a_record_nested_too_deeply_is_passed_over():
    assert not State().apply(b"key", b'{"x":' + b"[" * 100_000)
