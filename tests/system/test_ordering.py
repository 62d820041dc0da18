"""Which records may be in flight together."""

from itertools import pairwise

from tests.support.fates import fate
from tests.support.waiting import wait_for


def assert_one_at_a_time_in_order(calls):
    for earlier, later in pairwise(calls):
        assert earlier.offset < later.offset
        assert earlier.ended <= later.started


def test_by_key_a_record_waits_for_its_own_key_only(new_route, siding):
    route = new_route()
    keys = [b"", *(b"key%d" % number for number in range(7))]
    route.source.write({"key": key, "value": fate("hang")} for key in keys)
    rest = route.source.write(
        {"key": key, "value": fate(f"sleep={delay}")} for delay in (0.05, 0, 0.02, 0) for key in keys
    )
    siding(route)
    wait_for(lambda: {call.key for call in route.app.calls()}, set(keys))
    route.app.release()
    route.app.wait_until_done(rest)

    for key in keys:
        assert_one_at_a_time_in_order([call for call in route.app.calls() if call.key == key])


def test_by_key_null_keys_are_unordered(new_route, siding):
    route = new_route()
    origins = [route.source.produce(fate("hang")) for _ in range(5)]
    siding(route)

    wait_for(lambda: {call.origin for call in route.app.calls()}, set(origins), timeout=20)


def test_by_partition_a_record_waits_for_its_whole_partition(new_route, siding):
    route = new_route(partitions=2, ordering="partition")
    route.source.produce_many([fate("hang")] * 2)
    rest = route.source.produce_many([fate("sleep=0.02")] * 20)
    rest += [route.source.produce(fate("sleep=0.02"), key=None) for _ in range(3)]
    siding(route)
    wait_for(lambda: {call.origin for call in route.app.calls()}, {(0, 0), (1, 0)})
    route.app.release()
    route.app.wait_until_done(rest)

    for partition in (0, 1):
        assert_one_at_a_time_in_order([call for call in route.app.calls() if call.partition == partition])


def test_without_ordering_records_of_one_key_run_together(new_route, siding):
    route = new_route(ordering="none")
    origins = route.source.produce_many([fate("hang")] * 5, key=b"same")
    siding(route)

    wait_for(lambda: {call.origin for call in route.app.calls()}, set(origins), timeout=20)


def test_with_overtaking_a_failed_record_is_overtaken_and_keeps_its_offset(new_route, siding):
    route = new_route(tiers=["2s"], overtaking=True)
    origins = route.source.produce_many([fate("error ok"), b"ok"], key=b"same")
    siding(route)
    route.app.wait_until_done(origins)

    assert [(call.offset, call.attempt) for call in route.app.calls()] == [(0, 1), (1, 1), (0, 2)]
    assert not route.waiting.partitions()


def test_every_failed_record_of_one_key_is_retried(new_route, siding):
    route = new_route()
    origins = route.source.produce_many([fate("error ok")] * 3, key=b"same")
    siding(route)
    route.wait_until_drained()

    assert sorted(call.origin for call in route.app.calls() if call.attempt == 2) == origins
