from siding.core.call import Cause, Failure, NoResponse
from siding.core.progress.reader import WriteError
from siding.core.state import Pause, Skip
from tests.unit.rig import ERROR, NAMES, WHO, Rig, history_of, offsets, record_at

TOO_LARGE = WriteError("MSG_SIZE_TOO_LARGE", "too large", too_large=True)
DENIED = WriteError("TOPIC_AUTHORIZATION_FAILED", "denied")


def test_an_unreachable_handler_makes_the_route_wait_and_nothing_is_counted():
    rig = Rig()
    rig.add(3, key=b"k")
    rig.end(rig.start(), NoResponse.UNSENT)
    rig.handler.up = False
    assert (rig.start(after=20), rig.copies(), rig.route.busy_partitions()) == ([], [], set())
    assert rig.route.state == "unreachable"
    rig.handler.up = True
    assert offsets(rig.start(after=0.3)) == [0]


def test_a_failed_record_steps_aside_but_is_unfinished_until_its_copy_is_confirmed():
    rig = Rig()
    rig.add(2, key=b"k")
    rig.end(rig.start(), ERROR)
    rig.end(rig.start())
    assert rig.source.offsets.progress() == (0, [range(1, 2)])
    rig.copies()
    assert rig.source.offsets.progress() == (2, [])


def test_a_retry_is_due_a_delay_after_the_answer_came_however_busy_the_process_was():
    rig = Rig(jitter=0)
    rig.add(1)
    [call] = rig.start()
    call.failed_at = rig.now.wall_ms
    rig.start(after=0.5)
    rig.end([call], ERROR)
    assert [history.due_at - call.failed_at for _, history in rig.copies()] == [5001]


def test_a_failed_batch_is_narrowed_down_to_the_record_at_fault_in_order():
    rig = Rig(batch=100)
    rig.add(100, key=b"k")
    done, calls = [], 0
    while started := rig.start():
        calls += 1
        rig.end(started, ERROR if 37 in offsets(started) else None)
        done += [] if 37 in offsets(started) else offsets(started)
    assert done == [offset for offset in range(100) if offset != 37]
    assert [(h.offset, h.attempts) for _, h in rig.copies()] == [(37, 1)]
    assert calls == 21


def test_a_batch_that_times_out_goes_singly_at_once():
    rig = Rig(batch=100)
    rig.add(100)
    rig.end(rig.start(), Failure(Cause.TIMEOUT))
    assert (rig.copies(), offsets(rig.start())) == ([], [0, 1])


def test_an_answer_that_names_its_failures_needs_no_narrowing():
    rig = Rig(batch=5)
    rig.add(5)
    rig.end(rig.start(), {1: ERROR, 3: Failure(Cause.REJECTED)})
    assert [(topic, h.offset) for topic, h in rig.copies()] == [(NAMES.retry(5), 1), (NAMES.dlq, 3)]
    assert rig.source.offsets.progress() == (5, [])


def test_a_paused_partition_starts_nothing_while_the_others_go_on():
    rig = Rig()
    rig.add(2, key=b"k")
    under_way = rig.start()
    rig.set_state(Pause(0, **WHO))
    rig.end(under_way)
    rig.add(1, attempts=1)
    assert [call.records[0].partition for call in rig.start()] == [rig.due]
    rig.set_state()
    assert offsets(rig.start()) == [1]


def test_a_skip_takes_records_that_wait_are_aborted_or_come_later():
    rig = Rig()
    rig.add(2, key=b"k")
    under_way = rig.start()
    rig.set_state(Skip("id", 0, 0, 2, **WHO))
    assert (rig.start(), rig.aborted) == ([], under_way)
    rig.end(under_way, NoResponse.ABORTED)
    rig.add(2, key=b"k")
    assert sorted((h.offset, topic, h.cause, h.attempts) for topic, h in rig.copies()) == [
        (offset, NAMES.dlq, "skipped", 0) for offset in range(3)
    ]
    assert offsets(rig.start()) == [3]


def test_a_skip_takes_a_suspect_too():
    rig = Rig()
    rig.add(1)
    rig.drop(rig.start(), NoResponse.DIED, reachable=False)
    rig.set_state(Skip("id", 0, 0, 0, **WHO))
    assert [h.cause for _, h in rig.copies()] == ["skipped"]


def test_a_call_that_fails_after_its_partition_was_lost_writes_no_copy():
    rig = Rig()
    rig.add(10)
    under_way = rig.start()
    rig.member.lose_partitions()
    rig.end(under_way, ERROR)
    assert (rig.copies(), rig.start()) == ([], [])


def test_what_a_check_refuses_on_a_paused_partition_waits_for_the_resume():
    rig = Rig(schema={"registry": "http://localhost/"})
    rig.add(1)
    assert rig.start() == []
    [[record]] = rig.validating
    rig.set_state(Pause(0, **WHO))
    rig.route.validated(rig.source, {record: "not Avro"}, rig.now)
    assert rig.copies() == []

    rig.set_state()
    assert [history.cause for _, history in rig.copies()] == ["deserialization"]


def test_a_refused_copy_is_written_again_and_its_record_stays_unfinished():
    rig = Rig()
    rig.add(1)
    rig.end(rig.start(), ERROR)
    rig.end_writes(first := rig.writes(), DENIED)
    assert (rig.writes(), rig.source.offsets.progress()) == ([], (0, []))
    assert (rig.writes(after=1), rig.stats.forward_errors) == (first, {DENIED.name: 1})


def test_a_copy_that_is_too_large_leaves_a_stub_in_the_dlq():
    rig = Rig()
    rig.add(1)
    rig.end(rig.start(), ERROR)
    rig.end_writes(rig.writes(), TOO_LARGE)
    [stub] = rig.writes()
    assert (stub.topic, stub.record.value, history_of(stub).reason) == (NAMES.dlq, None, "uncopyable")

    rig.end_writes([stub], TOO_LARGE)
    assert (rig.writes(), rig.writes(after=1), rig.source.offsets.progress()) == ([], [stub], (0, []))
    rig.end_writes([stub])
    assert (rig.source.offsets.progress(), rig.source.held_bytes) == ((1, []), 0)


def test_a_replayed_stub_is_delivered_with_its_origin_ahead_of_later_records():
    rig = Rig()
    rig.add(1, replays=1, stub=True)
    rig.add(1, replays=1)
    assert rig.start() == []
    [stub] = rig.fetching_origins
    rig.route.origin_fetched(stub, record_at(key=b"of the origin"), rig.now)
    rig.driver.step_soon(rig.route)
    assert [call.records[0].key for call in rig.start()] == [b"of the origin", None]
