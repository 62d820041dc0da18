"""The commit with which an instance gives up its partitions."""

import signal

from confluent_kafka import ConsumerGroupState

from tests.support.fates import fate
from tests.support.waiting import stays, wait_for


def test_a_clean_stop_commits_though_the_group_waits_long_for_a_dead_member(kafka, new_route, siding):
    route = new_route(handler={"timeout": "5m"})
    route.source.produce(fate("hang"))
    owner = siding(route)
    route.app.wait_for_calls(1)

    def group():
        found = kafka.admin.describe_consumer_groups([route.group])[route.group].result()
        return found.state, len(found.members)

    other = siding(route, kafka={"session.timeout.ms": 12_000})
    wait_for(group, (ConsumerGroupState.STABLE, 2))
    other.kill()
    siding(route)
    wait_for(group, (ConsumerGroupState.PREPARING_REBALANCING, 3))
    owner.process.signal(signal.SIGTERM)
    stays(route.committed, {0: 0}, seconds=1)
    route.app.release()

    assert owner.exit_code() == 0
    assert route.committed() == {0: 1}
