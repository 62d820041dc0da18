"""The checker of the fault run finds what is planted in an otherwise faultless history."""

import pytest
from msgspec.structs import replace

from tests.faults.checker import Verdict
from tests.faults.history import Call, Commit, Copy, Fate, Fault, History, Sent, digest

HEALTHY, FLAKY, POISON, MENDABLE = (("orders", 0, offset) for offset in range(4))
BYTES = digest(b"key", b"value", [("name", b"text")])


def call(origin, attempt, started, outcome, process=1):
    return Call(origin, attempt, BYTES, process, started, outcome and started + 0.1, outcome)


def commit(offset, at):
    return Commit("billing", "orders", 0, offset, at)


@pytest.fixture
def history():
    fates = {HEALTHY: Fate.HEALTHY, FLAKY: Fate.FLAKY, POISON: Fate.POISON, MENDABLE: Fate.MENDABLE}
    return History(
        delays=[5],
        sent={origin: Sent(fate, BYTES) for origin, fate in fates.items()},
        source_records=4,
        calls=[
            call(HEALTHY, 1, 100, "done"),
            call(FLAKY, 1, 100, "failed"),
            call(POISON, 1, 100, "failed"),
            call(MENDABLE, 1, 100, "rejected"),
            call(FLAKY, 2, 105.2, "done"),
            call(POISON, 2, 105.2, "failed"),
            call(MENDABLE, 1, 120, "done"),
        ],
        copies=[
            Copy(FLAKY, BYTES, 100.2),
            Copy(POISON, BYTES, 100.2),
            Copy(MENDABLE, BYTES, 100.2, dead=True),
            Copy(POISON, BYTES, 105.4, dead=True),
        ],
        commits=[commit(0, 99), commit(4, 110)],
    )


def broken(history):
    history.calls.sort(key=lambda call: call.started)
    return {name: len(evidence) for name, evidence in Verdict(history).broken.items()}


def test_a_faultless_history_passes(history):
    assert broken(history) == {}
    assert Verdict(history).retries == 2


def test_a_record_that_was_never_delivered_is_lost(history):
    del history.calls[0]
    assert broken(history) == {"lost": 1, "commits past an unsettled record": 1}


@pytest.mark.parametrize(("part", "index"), [("calls", 4), ("calls", 6), ("copies", 3)])
def test_a_missing_retry_replay_or_dead_letter_is_a_loss(history, part, index):
    del getattr(history, part)[index]
    assert broken(history) == {"lost": 1}


@pytest.mark.parametrize(("at", "passed"), [(100.05, 4), (100.15, 3)])
def test_a_commit_must_wait_for_the_answer_or_the_copy(history, at, passed):
    history.commits[1].at = at
    assert broken(history) == {"commits past an unsettled record": passed}


def test_a_copy_is_dated_by_the_clock_that_stamped_it(history):
    history.commits[1].at, history.copies[0].written = 101, 108.2
    assert broken(history) == {"commits past an unsettled record": 1}
    history.clock = [(99, 8), (100.5, 0)]
    history.copies[1].written = history.copies[2].written = 108.2
    assert broken(history) == {}


def test_the_clock_of_the_application_does_not_step(history):
    history.commits[1].at, history.clock = 101, [(99, -8), (120, 0)]
    assert broken(history) == {"commits past an unsettled record": 3}
    for copy in history.copies:
        copy.by_siding = False
    assert broken(history) == {}


def test_a_commit_that_fell(history):
    history.commits += [commit(3, 111), commit(4, 112)]
    assert broken(history) == {"commits that fell": 1}


def test_a_retry_that_is_a_millisecond_early(history):
    history.calls[4].started = 105.099
    assert broken(history) == {"early": 1}


@pytest.mark.parametrize(
    ("clock", "expected"),
    [([(101, 3)], {}), ([(101, 1)], {"early": 1}), ([(90, 3)], {"early": 1}), ([(104, 3)], {"early": 1})],
)
def test_only_a_step_of_the_clock_during_the_wait_excuses_that_much_haste(history, clock, expected):
    history.calls[4].started, history.clock = 103, clock
    assert broken(history) == expected


def test_an_attempt_beyond_the_tiers_needs_a_crash(history):
    history.calls.append(call(POISON, 3, 115, "failed"))
    assert broken(history) == {"past the last attempt": 1}
    history.copies[1].crashes = 1
    assert broken(history) == {}


@pytest.mark.parametrize("part", ["calls", "copies"])
@pytest.mark.parametrize(
    "changed",
    [
        (b"key", b"valuf", [("name", b"text")]),
        (None, b"value", [("name", b"text")]),
        (b"key", b"value", [("name", b"text"), ("name", b"text")]),
    ],
)
def test_a_changed_byte(history, part, changed):
    getattr(history, part)[1].digest = digest(*changed)
    assert broken(history) == {"changed": 1}


def test_a_dead_letter_of_a_record_that_would_have_passed(history):
    history.copies.append(Copy(FLAKY, BYTES, 106, dead=True))
    assert broken(history) == {"healthy dead-lettered": 1}


def test_records_that_nobody_sent(history):
    history.calls.append(call(("orders", 0, 4), 1, 100, "done"))
    history.source_records += 1
    assert broken(history) == {"never sent": 1, "written to a source": 1}


@pytest.mark.parametrize(
    "fault",
    [
        Fault("clean restart", 101, 102),
        Fault("topic refuses writes", 101, 102),
        Fault("kill", 90, 90),
        Fault("kill", 104, 104),
        Fault("freeze", 60, 70),
    ],
)
def test_a_repeat_that_no_unclean_fault_explains_counts_against_clean_stops(history, fault):
    history.calls.append(call(HEALTHY, 1, 103, "done"))
    history.faults.append(fault)
    assert broken(history) == {"repeats from clean stops": 1}


def test_a_replay_that_comes_twice_is_a_repeat(history):
    history.calls.append(replace(history.calls[-1], started=121))
    assert broken(history) == {"repeats from clean stops": 1}


def test_a_kill_answers_for_its_repeats_and_for_those_of_the_copy_that_it_doubled(history):
    history.faults += [Fault("kill", 50, 50), Fault("kill", 101, 101), Fault("connections cut", 102, 102)]
    history.calls += [call(FLAKY, 1, 103, "failed"), call(FLAKY, 2, 109, "done")]
    assert broken(history) == {}
    assert Verdict(history).repeats_by_kill == {50: 0, 101: 2}


def test_a_kill_does_not_excuse_the_repeat_of_a_committed_record(history):
    history.faults.append(Fault("kill", 111, 111))
    history.calls.append(call(HEALTHY, 1, 115, "done"))
    assert broken(history) == {"repeats of committed records": 1}


@pytest.mark.parametrize(
    ("deaths", "expected"),
    [
        ({1: 100.2}, {}),
        ({2: 100.2}, {"repeats from clean stops": 1}),
        ({1: 105}, {"repeats from clean stops": 1}),
    ],
)
def test_a_death_excuses_only_the_calls_that_died_with_that_process(history, deaths, expected):
    history.calls.append(call(HEALTHY, 1, 106, "done", process=3))
    history.deaths = deaths
    assert broken(history) == expected
