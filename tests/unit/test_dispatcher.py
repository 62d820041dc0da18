from siding.core.outcomes import Cause, Failure, NoResponse
from tests.unit.rig import ERROR, NAMES, Rig, offsets, record_at


def test_an_unreachable_handler_makes_the_route_wait_and_nothing_is_counted():
    rig = Rig()
    rig.add(3, key=b"k")
    rig.end(rig.start(), NoResponse.UNSENT)
    assert (rig.start(after=3600), rig.copies(), rig.source.busy) == ([], [], 0)
    rig.dispatcher.reachable = True
    assert offsets(rig.start()) == [0]


def test_a_failed_record_steps_aside_but_is_unfinished_until_its_copy_is_confirmed():
    rig = Rig()
    rig.add(2, key=b"k")
    rig.end(rig.start(), ERROR)
    rig.end(rig.start())
    assert rig.source.offsets.progress() == (0, [range(1, 2)])
    rig.copies()
    assert rig.source.offsets.progress() == (2, [])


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
    rig.source.paused = True
    rig.dispatcher.obey(rig.source, rig.now)
    rig.end(under_way)
    rig.add(1, attempts=1)
    assert [call[0].partition for call in rig.start()] == [rig.due]
    rig.source.paused = False
    rig.dispatcher.obey(rig.source, rig.now)
    assert offsets(rig.start()) == [1]


def test_a_skip_takes_records_that_wait_are_aborted_or_come_later():
    rig = Rig()
    rig.add(2, key=b"k")
    under_way = rig.start()
    rig.source.skips = [range(3)]
    rig.dispatcher.obey(rig.source, rig.now)
    rig.end(under_way, NoResponse.ABORTED)
    rig.add(2, key=b"k")
    assert sorted((h.offset, topic, h.cause, h.attempts) for topic, h in rig.copies()) == [
        (offset, NAMES.dlq, "skipped", 0) for offset in range(3)
    ]
    assert offsets(rig.start()) == [3]


def test_a_skip_takes_a_suspect_too():
    rig = Rig()
    rig.add(1)
    rig.end(rig.start(), NoResponse.DIED)
    rig.dispatcher.judge_drops(False, rig.now)
    rig.source.skips = [range(1)]
    rig.dispatcher.obey(rig.source, rig.now)
    assert [h.cause for _, h in rig.copies()] == ["skipped"]


def test_a_call_that_fails_after_its_partition_was_lost_writes_no_copy():
    rig = Rig()
    rig.add(10)
    under_way = rig.start()
    rig.dispatcher.drop(rig.source)
    rig.source.disown()
    rig.end(under_way, ERROR)
    assert (rig.copies(), rig.start()) == ([], [])


def test_what_a_guard_refuses_on_a_paused_partition_waits_for_the_resume():
    rig = Rig()
    rig.source.paused = True
    [record], _ = rig.source.take([record_at(partition=rig.source)], 1, False)
    rig.dispatcher.refuse(record, Failure(Cause.DESERIALIZATION), rig.now)
    assert rig.copies() == []

    rig.source.paused = False
    rig.dispatcher.obey(rig.source, rig.now)
    assert [history.cause for _, history in rig.copies()] == ["deserialization"]
