from siding.core.call import Cause, Failure, NoResponse
from siding.core.progress.checkpoint import Checkpoint, encode
from siding.core.state import Pause, Report
from tests.unit.rig import ERROR, NAMES, WHO, Rig, offsets

REJECTED = Failure(Cause.REJECTED)


def held(records=10, **settings):
    """Offsets 0 to 2 have stepped aside, and 3 failed after them."""
    rig = Rig(outage={"after": 3}, **settings)
    rig.add(records)
    rig.end(rig.start(), ERROR)
    rig.set_state(Pause(None, **WHO))  # keeps the first probe for the test
    assert [history.offset for _, history in rig.copies()] == [0, 1, 2]
    rig.set_state()
    assert rig.hold.since is not None
    return rig


def failed_probes(rig, seconds, step):
    probes = []
    for _ in range(round(seconds / step)):
        calls = rig.start(after=step - 0.001)
        rig.end(calls, ERROR)
        probes += calls
    return probes


def test_a_success_between_failures_prevents_a_hold():
    rig = Rig(outage={"after": 3}, concurrency=1)
    rig.add(9)
    for result in [ERROR, ERROR, None] * 3:
        rig.end(rig.start(), result)
        assert rig.hold.since is None
    assert len(rig.copies()) == 6


def test_failed_retries_and_replays_start_no_hold():
    rig = Rig(outage={"after": 2})
    rig.add(2, attempts=1)
    rig.add(2, replays=1)
    rig.end(rig.start(), ERROR)
    assert (rig.hold.since, len(rig.copies())) == (None, 4)


def test_an_instance_that_reads_only_parked_records_holds_too():
    rig = Rig(outage={"after": 3})
    rig.add(10, attempts=0)
    rig.end(rig.start(), ERROR)
    assert (rig.route.state, len(rig.copies())) == ("held", 3)


def test_the_first_probe_goes_at_once_with_the_newest_record_that_ordering_allows():
    rig = held()
    rig.add(3, key=b"k")
    assert offsets(rig.start()) == [10]


def test_probes_go_once_a_second_untried_first_and_stay_uncounted():
    rig = held(records=6)
    rig.add(1, attempts=3, first_failed_at=1)
    probes = [
        (r.partition.topic, r.offset) for call in failed_probes(rig, 3.5, step=0.1) for r in call.records
    ]
    assert probes == [("orders", 5), (NAMES.due, 0), ("orders", 4), ("orders", 3)]
    assert rig.copies() == []
    assert (rig.start(), 0 < rig.wait < 1) == ([], True)


def test_probes_that_hang_do_not_keep_the_next_one_waiting():
    rig = held()
    assert offsets(rig.start() + rig.start(after=1) + rig.start(after=1)) == [9, 8, 7]


def test_only_a_success_ends_a_hold_and_full_speed_returns():
    rig = held()
    failed_probes(rig, 200, step=1)
    assert rig.hold.since is not None
    rig.end(rig.start(after=1))
    assert rig.hold.since is None
    assert len(rig.start()) == 4


def test_a_probe_that_fails_after_its_hold_has_ended_is_not_counted():
    rig = held()
    hanging = rig.start()
    rig.end(rig.start(after=1))
    rig.end(hanging, Failure(Cause.TIMEOUT))
    assert rig.copies() == []
    again = rig.start()[:1]
    assert offsets(again) == offsets(hanging)
    rig.end(again, ERROR)
    assert len(rig.copies()) == 1


def test_a_probe_that_is_dropped_while_alone_is_not_charged_once_the_handler_is_back():
    rig = held(records=4)
    rig.add(1, attempts=1, crashes=1)
    assert rig.start() == []
    rig.drop(rig.start_after_commit(after=0.5), NoResponse.DROPPED)
    rig.member.commit()
    rig.end(rig.start(after=1))
    assert rig.start() == []
    rig.end(rig.start_after_commit(after=0.5))
    assert (rig.copies(), rig.due.offsets.unfinished) == ([], {})


def test_out_of_patience_a_hundred_probes_a_second_are_parked_uncounted():
    rig = held(records=500)
    rig.driver.seconds += 300
    assert 99 <= len(failed_probes(rig, 1, step=0.002)) <= 101
    assert {(topic, h.attempts, h.first_failed_at) for topic, h in rig.copies()} == {(NAMES.retry(5), 0, 0)}


def test_without_tiers_a_failed_probe_stays_however_long_the_hold():
    rig = held(tiers=[])
    rig.driver.seconds += 300
    assert failed_probes(rig, 1, step=0.1)
    assert rig.copies() == []


def test_rejections_neither_start_nor_end_a_hold():
    rig = Rig(outage={"after": 3})
    rig.add(4)
    rig.end(rig.start(), REJECTED)
    assert (rig.hold.since, len(rig.copies())) == (None, 4)

    rig = held()
    rig.end(rig.start(), REJECTED)
    assert [topic for topic, _ in rig.copies()] == [NAMES.dlq]
    assert rig.hold.since is not None


def test_rejections_count_when_asked():
    rig = Rig(outage={"after": 3, "count_rejections": True})
    rig.add(4)
    rig.end(rig.start(), REJECTED)
    assert (rig.route.state, len(rig.copies())) == ("held", 3)


def test_holding_can_be_turned_off():
    rig = Rig(outage=False, concurrency=100)
    rig.add(100)
    rig.end(rig.start(), ERROR)
    assert len(rig.copies()) == 100


def held_report(rig, seconds=60):
    return Report(rig.now.wall_ms + seconds * 1000, "held", **WHO)


def test_a_borrowed_hold_starts_at_a_failure_and_ends_with_the_hold_that_it_follows():
    rig = Rig(outage={"after": 20})
    rig.add(1, attempts=3)
    rig.set_state(held_report(rig))
    rig.end(rig.start(), ERROR)
    assert (rig.route.state, rig.route.commits_hold, rig.copies()) == ("held", False, [])
    rig.end(rig.start(), ERROR)

    rig.set_state()
    rig.end(rig.start(), ERROR)
    assert [history.reason for _, history in rig.copies()] == ["attempts"]


def test_the_report_of_an_instance_that_was_killed_expires():
    rig = Rig(outage={"after": 20})
    rig.add(1, attempts=3)
    rig.set_state(held_report(rig, seconds=10))
    rig.end(rig.start(), ERROR)
    rig.end(rig.start(after=10), ERROR)
    assert [history.reason for _, history in rig.copies()] == ["attempts"]


def test_an_instance_does_not_follow_its_own_report():
    rig = Rig(outage={"after": 20})
    rig.add(1)
    rig.set_state(own_report=held_report(rig))
    rig.end(rig.start(), ERROR)
    assert (rig.route.state, len(rig.copies())) == ("running", 1)


def test_a_hold_passes_to_the_next_owner():
    rig = held()
    rig.member.commit(after=1)
    assert rig.successor(outage={"after": 3}).route.state == "held"


def test_a_recent_success_outweighs_the_hold_of_another_instance():
    rig = Rig(outage={"after": 20}, partitions=(2, 2))
    rig.add(2)
    healthy, poison = rig.start()
    rig.end([healthy])
    rig.set_state(held_report(rig))
    rig.member.stored["orders", 1] = 0, encode(Checkpoint(0, held=True), "id")
    rig.member.assign("orders", 1)
    rig.end([poison], ERROR)
    assert (rig.hold.since, len(rig.copies())) == (None, 1)


def test_an_instance_without_partitions_keeps_no_other_in_its_hold():
    rig = held()
    assert rig.route.commits_hold
    rig.member.revoke("orders", 0)
    rig.member.commit()
    assert (rig.member.checkpoint().held, rig.route.commits_hold) == (True, False)


def test_a_report_that_was_taken_back_starts_no_hold():
    rig = Rig(outage={"after": 20})
    rig.add(1)
    rig.set_state(held_report(rig))
    under_way = rig.start()
    rig.set_state()
    rig.driver.run()
    rig.end(under_way, ERROR)
    assert len(rig.copies()) == 1


def test_a_borrowed_hold_ends_on_time_though_nothing_else_happens():
    rig = Rig(outage={"after": 20})
    rig.add(1)
    rig.set_state(held_report(rig, seconds=10))
    rig.end(rig.start(), ERROR)
    rig.end(rig.start(), REJECTED)
    assert (len(rig.copies()), rig.start(after=1), rig.route.state) == (1, [], "held")
    assert (rig.start(after=9), rig.route.state) == ([], "running")
