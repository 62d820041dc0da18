from siding.core.retry.failure_router import FailureRouter
from siding.core.stats import RouteStats
from tests.unit.rig import DRAIN_TIMEOUT, NAMES, Member, record_at, route_config


def test_failures_are_sorted_and_a_stop_waits_for_their_copies():
    member, writing = Member(), []
    driver, router = (
        member.driver,
        FailureRouter(route_config().retries, member.group, RouteStats(), lambda: 0),
    )
    driver.carry_out[router] = lambda actions: writing.extend(actions.write)
    router.start()
    driver.step_soon(router)
    member.assign(NAMES.failed, 0)

    partition = router.partitions[NAMES.failed, 0]
    rejected = record_at(1, partition=partition, size=100, carried=[("siding-cause", b"rejected")])
    router.records_read(partition, [record_at(0, partition=partition), rejected], 2, driver.now)
    router.stop(DRAIN_TIMEOUT)
    driver.step_soon(router)
    member.commit(after=0.1)
    assert [forward.topic for forward in writing] == [NAMES.retry(5), NAMES.dlq]
    assert member.subscription == [NAMES.failed]

    router.writes_ended(writing, [], driver.now)
    member.commit(after=0.1)
    assert (member.checkpoint(NAMES.failed).offset, member.subscription) == (2, [])
