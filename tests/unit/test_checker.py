"""The checker of the fault run finds what is planted in an otherwise faultless history."""

import pytest
from msgspec.structs import replace

from tests.faults.checker import Verdict
from tests.faults.excuses import QUIET_KILL, STALL, with_starved_sessions
from tests.faults.history import Call, Commit, Copy, Fate, Fault, History, Sent, Sighting, Sign, Stop, digest
from tests.faults.logs import Logs
from tests.faults.report import report

HEALTHY, FLAKY, POISON, MENDABLE = (("orders", 0, offset) for offset in range(4))
BYTES = digest(b"key", b"value", [("name", b"text")])


def call(origin, attempt, started, outcome, process=1):
    return Call(origin, attempt, BYTES, process, started, outcome and started + 0.1, outcome, host=0)


def copy(origin, stop, written, attempts, offset=0, **counts):
    return Copy(origin, BYTES, written, (stop, 0, offset), stop, attempts, **counts)


def commit(offset, at, topic="orders", finished=()):
    return Commit("billing", topic, 0, offset, at, finished)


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
            copy(FLAKY, Stop.TIER, 100.2, 1),
            copy(POISON, Stop.TIER, 100.2, 1, offset=1),
            copy(MENDABLE, Stop.DLQ, 100.2, 1),
            copy(POISON, Stop.DLQ, 105.4, 2, offset=1),
            copy(FLAKY, Stop.DUE, 105.15, 1),
            copy(POISON, Stop.DUE, 105.15, 1, offset=1),
            copy(MENDABLE, Stop.DUE, 119, 0, offset=2, replays=1),
        ],
        commits=[commit(0, 99), commit(4, 110)],
    )


def broken(history, **options):
    history.calls.sort(key=lambda call: call.started)
    return {name: len(evidence) for name, evidence in Verdict(history, **options).broken.items()}


def test_a_faultless_history_passes(history):
    assert broken(history) == {}
    assert Verdict(history).retries == 2


def of_one_key(history, *origins):
    for origin in origins:
        history.sent[origin] = replace(history.sent[origin], key=b"key", at=99)


def test_a_record_that_passes_a_failed_one_of_its_key_is_out_of_order(history):
    of_one_key(history, FLAKY, POISON)
    assert broken(history) == {"out of order": 1}


def test_a_record_may_wait_behind_its_key_while_its_offset_is_committed(history):
    of_one_key(history, POISON, MENDABLE)
    history.calls[3] = call(MENDABLE, 1, 112, "rejected")
    history.copies[2].written = 112.2
    assert broken(history) == {}
    assert Verdict(history).order.waited == 1


def test_a_record_must_wait_for_the_dead_letter_of_the_one_before_it(history):
    of_one_key(history, POISON, MENDABLE)
    history.calls[3] = call(MENDABLE, 1, 105.35, "rejected")
    assert broken(history) == {"out of order": 1}


def test_a_repeat_must_go_through_the_later_records_of_its_key_again(history):
    of_one_key(history, HEALTHY, FLAKY)
    history.calls[0] = call(HEALTHY, 1, 99.5, "done")
    history.calls.append(call(HEALTHY, 1, 107, "done"))
    history.faults.append(Fault("kill", 106, 106, 0))
    assert broken(history) == {"out of order": 1}
    history.calls.append(call(FLAKY, 1, 107.2, "done"))
    assert broken(history) == {}


def test_a_late_call_of_a_former_owner_is_counted_apart(history):
    of_one_key(history, HEALTHY, FLAKY)
    history.calls[0] = call(HEALTHY, 1, 99.5, "done")
    history.calls.append(call(HEALTHY, 1, 107, "done"))
    history.faults.append(Fault("freeze", 99.7, 106.9, 0))
    assert broken(history) == {}
    assert Verdict(history).order.late_calls == 1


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


@pytest.mark.parametrize(
    ("step", "expected"), [(100.2004, {}), (100.21, {"commits past an unsettled record": 1})]
)
def test_a_timestamp_may_be_rounded_down_to_just_before_a_step(history, step, expected):
    history.commits[1].at, history.clock = 101, [(step, 7), (102, 0)]
    history.copies[0].written = 107.2
    assert broken(history) == expected


def test_a_commit_that_fell(history):
    history.commits += [commit(3, 111), commit(4, 112)]
    assert broken(history) == {"commits that fell": 1}


@pytest.mark.parametrize(
    ("kind", "mended", "expected"),
    [("leader killed", True, 0), ("leader killed", False, 1), ("freeze", True, 1), ("kill", True, 1)],
)
def test_a_commit_may_be_stored_late_only_by_a_recovering_broker(history, kind, mended, expected):
    history.faults.append(Fault(kind, 108, 109, None))
    history.commits += [commit(3, 111), *([commit(4, 112)] if mended else [])]
    assert broken(history).get("commits that fell", 0) == expected


def test_a_retry_that_is_a_millisecond_early(history):
    history.calls[4].started = 105.099
    assert broken(history) == {"early": 1}


@pytest.mark.parametrize(
    ("clock", "expected"),
    [
        ([(101, 3)], {}),
        ([(90, -3), (101, 0)], {}),
        ([(90, 3), (101, 0)], {"early": 1}),
        ([(101, 1)], {"early": 1}),
        ([(90, 3)], {"early": 1}),
        ([(104, 3)], {"early": 1}),
    ],
)
def test_only_a_step_forward_during_the_wait_excuses_that_much_haste(history, clock, expected):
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
    history.copies.append(copy(FLAKY, Stop.DLQ, 106, 2))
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
    assert broken(history) == {"repeats without an excuse": 1}


def test_a_replay_that_comes_twice_is_a_repeat(history):
    history.calls.append(replace(history.calls[-1], started=121))
    assert broken(history) == {"repeats without an excuse": 1}


def test_a_kill_answers_for_its_repeats_and_for_those_of_the_copy_that_it_doubled(history):
    history.faults += [
        Fault(QUIET_KILL, 50, 50),
        Fault(QUIET_KILL, 101, 101),
        Fault("connections cut", 102, 102),
    ]
    history.calls += [call(FLAKY, 1, 103, "failed"), call(FLAKY, 2, 109, "done")]
    assert broken(history) == {}
    assert Verdict(history).repeats_by_quiet_kill == {50: 0, 101: 2}


def test_a_kill_does_not_excuse_the_repeat_of_a_committed_record(history):
    history.faults.append(Fault("kill", 111, 111))
    history.calls.append(call(HEALTHY, 1, 115, "done"))
    assert broken(history) == {"repeats of committed records": 1}


@pytest.mark.parametrize(
    ("deaths", "expected"),
    [
        ({1: 100.2}, {}),
        ({2: 100.2}, {"repeats without an excuse": 1}),
        ({1: 105}, {"repeats without an excuse": 1}),
    ],
)
def test_a_death_excuses_only_the_calls_that_died_with_that_process(history, deaths, expected):
    history.calls.append(call(HEALTHY, 1, 106, "done", process=3))
    history.deaths = deaths
    assert broken(history) == expected


@pytest.mark.parametrize(
    ("finished", "expected"), [((1, 2), {"repeats of committed records": 1}), ((2, 4), {})]
)
def test_a_kill_does_not_excuse_the_repeat_of_what_a_commit_had_as_finished(history, finished, expected):
    history.commits.insert(1, commit(0, 101, finished=finished))
    history.faults.append(Fault("kill", 102, 102))
    history.calls.append(call(FLAKY, 1, 103, "failed"))
    assert broken(history) == expected


def test_what_a_later_commit_had_no_room_for_may_be_repeated(history):
    history.commits[1:1] = commit(0, 101, finished=(1, 2)), commit(0, 101.5)
    history.faults.append(Fault("kill", 102, 102))
    history.calls.append(call(FLAKY, 1, 103, "failed"))
    assert broken(history) == {}


def test_metadata_must_wait_for_the_copy_too(history):
    history.commits.insert(1, commit(0, 100.15, finished=(1, 3)))
    assert broken(history) == {"commits past an unsettled record": 2}


@pytest.mark.parametrize(("at", "expected"), [(101, {}), (110, {"repeats without an excuse": 1})])
def test_a_kill_in_a_quiet_stretch_repeats_only_what_has_just_ended(history, at, expected):
    history.commits[1].at = 130
    history.faults.append(Fault(QUIET_KILL, at, at))
    history.calls.append(call(HEALTHY, 1, 115, "done"))
    assert broken(history) == expected


def test_a_committed_retry_may_come_again_only_from_a_second_copy(history):
    history.commits.append(commit(2, 106, Stop.DUE))
    history.faults.append(Fault("kill", 111, 111))
    history.calls.append(call(FLAKY, 2, 115, "done"))
    assert broken(history) == {"repeats of committed records": 1}
    history.copies.append(copy(FLAKY, Stop.DUE, 114, 1, offset=3))
    assert broken(history) == {}


@pytest.mark.parametrize(
    ("faults", "losers", "excused"),
    [
        ([Fault("freeze", 106, 114, 0)], [], True),
        ([Fault("freeze", 106, 114, 1)], [1], False),
        ([Fault("connections cut", 99, 99)], [0], True),
        ([Fault("connections cut", 99, 99)], [1], False),
        ([Fault("connections cut", 99, 99), Fault("kill", 116, 116, 0)], [], True),
        ([Fault("kill", 111, 111, 1)], [0], False),
    ],
)
def test_only_a_host_that_was_frozen_or_cut_off_may_repeat_a_committed_record(
    history, faults, losers, excused
):
    history.faults, history.sightings = faults, [Sighting(Sign.LOST, host, 116) for host in losers]
    history.calls.append(call(HEALTHY, 1, 115, "done"))
    assert broken(history) == ({} if excused else {"repeats of committed records": 1})


@pytest.mark.parametrize(
    ("topic", "at", "passed"),
    [(Stop.TIER, 105.1, 2), (Stop.TIER, 105.16, 0), (Stop.DUE, 105.35, 1), (Stop.DUE, 105.4, 0)],
)
def test_commits_of_a_tier_and_of_due_wait_for_the_next_step(history, topic, at, passed):
    history.commits.append(commit(2, at, topic))
    assert broken(history) == ({"commits past an unsettled record": passed} if passed else {})


def test_a_failure_reported_beside_siding_is_dated_by_the_true_clock(history):
    history.copies[0] = copy(FLAKY, Stop.FAILED, 100.2, 0)
    history.copies[1].written = history.copies[2].written = 92.2
    history.commits[1].at, history.clock = 101, [(99, -8), (150, 0)]
    history.copies[4].written = history.copies[5].written = 97.15
    assert broken(history) == {}


def test_a_crash_shortens_only_the_next_wait(history):
    history.delays = [5, 60]
    history.sent[POISON].fate = Fate.KILLER
    history.copies[1].crashed, history.copies[1].crashes = True, 1
    history.calls.append(call(POISON, 3, 111, "failed"))
    assert broken(history) == {"early": 1}
    history.copies.append(copy(POISON, Stop.TIER, 105.4, 2, offset=2, crashes=1, crashed=True))
    assert broken(history) == {}


@pytest.mark.parametrize(
    ("repeat", "expected"),
    [(call(FLAKY, 1, 103, "failed"), {}), (call(HEALTHY, 1, 103, "done"), {"repeats without an excuse": 1})],
)
def test_an_outage_excuses_only_the_repeat_of_a_failed_call(history, repeat, expected):
    history.faults.append(Fault("outage", 100, 102))
    history.calls.append(repeat)
    assert broken(history) == expected


@pytest.mark.parametrize("attempts", [1, 2])
def test_poison_that_was_given_up_too_soon(history, attempts):
    del history.calls[5]
    history.copies[3].attempts = attempts
    assert broken(history) == {"dead-lettered before the last attempt": 1}


@pytest.mark.parametrize(("deaths", "expected"), [(4, {}), (5, {"too many deaths": 1})])
def test_a_killer_kills_a_bounded_number_of_times(history, deaths, expected):
    killer = ("orders", 0, 4)
    history.sent[killer], history.source_records = Sent(Fate.KILLER, BYTES), 5
    history.calls += [call(killer, 1, 130 + n, "died", process=50 + n) for n in range(deaths)]
    history.deaths = {50 + n: 130.1 + n for n in range(deaths)}
    history.copies.append(copy(killer, Stop.DLQ, 140, 2, offset=2, crashes=2, crashed=True))
    assert broken(history) == expected


@pytest.mark.parametrize("outcome", ["rejected", "done"])
def test_a_call_between_a_rejection_and_its_replay_is_a_repeat(history, outcome):
    history.calls.append(call(MENDABLE, 1, 101, outcome))
    assert broken(history) == {"repeats without an excuse": 1}


def test_a_rejected_record_reaches_the_dlq_unless_a_fault_comes_between(history):
    history.copies[2] = copy(MENDABLE, Stop.TIER, 100.2, 1, offset=2)
    history.calls[-1].attempt = 2
    assert broken(history) == {"rejected but not dead-lettered": 1}
    history.faults.append(Fault("kill", 100.15, 100.15))
    assert broken(history) == {}


def test_a_second_dead_letter_needs_a_fault_and_is_counted(history):
    history.copies.append(copy(POISON, Stop.DLQ, 105.5, 2, offset=2))
    assert broken(history) == {"dead-lettered twice without a fault": 1}
    history.faults.append(Fault("kill", 105.45, 105.45))
    assert broken(history) == {}
    assert Verdict(history).letters == {1: 1, 2: 1}


@pytest.mark.parametrize(("failures", "excused"), [(5, True), (25, False)])
def test_a_slow_hold_is_allowed_for_only_until_enough_new_records_have_failed(history, failures, excused):
    history.calls[4].outcome = "failed"
    history.copies.append(copy(FLAKY, Stop.DLQ, 105.4, 2, offset=2))
    history.faults.append(Fault("outage", 101, 108))
    history.calls += [call(POISON, 1, 102 + n / 100, "failed") for n in range(failures)]
    history.faults.append(Fault("outage", 100, 101))
    assert broken(history) == {"healthy dead-lettered": 1}
    assert broken(history, slow_holds=True) == ({} if excused else {"healthy dead-lettered": 1})


def test_a_starved_session_is_an_excuse_only_where_it_is_asked_for(history):
    history.calls.append(call(HEALTHY, 1, 103, "done"))
    history.sightings.append(Sighting(Sign.LOST, 1, 104))
    assert broken(history) == {"repeats without an excuse": 1}
    assert broken(with_starved_sessions(history)) == {}


def test_the_report_says_how_much_is_excused(history):
    history.stalls.append(Fault(STALL, 115, 121))
    history.faults += [
        Fault("kill", 116, 116),
        Fault("clean restart", 101, 102),
        Fault("scale down", 111, 112),
    ]
    lines = report([(history, Verdict(history))]).splitlines()
    assert lines[2:5] == [
        "stalls: 1, of 6 s in all",
        "time under an excuse: 5 of 20 s (25%)",
        "clean stops that no excuse covers: 1",
    ]


def test_a_sign_is_seen_once_and_only_when_its_line_is_whole(tmp_path):
    file, logs = tmp_path / "log", Logs([])
    file.write_text('{"event":"the route holds')
    logs.follow(2, file)
    assert logs.hosts_with(Sign.HOLD, 0) == []
    file.write_text('{"event":"the route holds"}\n')
    assert logs.hosts_with(Sign.HOLD, 0) == logs.hosts_with(Sign.HOLD, 0) == [2]
    assert logs.hosts_with(Sign.LOST, 0) == []
