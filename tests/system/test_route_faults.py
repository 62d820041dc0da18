"""A fault of one route, beside another route of the same group in the same process."""

from dataclasses import replace

from confluent_kafka import KafkaException, TopicCollection

from tests.support.commands import Operator
from tests.support.neighbours import (
    both_protocols,
    in_one_group,
    status_of,
    undisturbed,
    wait_for_a_retry_to_pass,
    wait_for_states,
    wait_until_started_again,
    wait_until_stopped,
)
from tests.support.topics import Kafka, Topic
from tests.support.waiting import TIMEOUT, wait_for, wait_until
from tests.system.test_python import module_of, workers


def delete(topic):
    topic.kafka.admin.delete_topics([topic.name])[topic.name].result(TIMEOUT)


def id_of(topic):
    """None while there is no such topic."""
    try:
        found = topic.kafka.admin.describe_topics(TopicCollection([topic.name]))[topic.name].result(TIMEOUT)
    except KafkaException:
        return None
    return str(found.topic_id)


@both_protocols
def test_a_route_stops_alone_while_its_source_is_deleted(bootstrap, new_route, siding, tmp_path, protocol):
    route, other = in_one_group(new_route(partitions=2), new_route(partitions=2))
    operator = Operator(tmp_path, route, other)
    route.source.produce_many([b"old"] * 4)
    instance = siding(route, other, kafka=protocol)
    route.wait_until_committed()

    with undisturbed(instance, other):
        delete(route.source)
        wait_until_stopped(instance, operator, route, cause=route.source.name)
        wait_for_a_retry_to_pass(other)
        assert status_of(operator, other, "instance") == []

        # Through a new producer, which remembers nothing of the deleted topic.
        anew = Topic(Kafka(bootstrap), route.source.name).create(2)
        # More than before, so that going on from the old offsets would pass some over.
        origins = anew.produce_many([b"new"] * 10)
        wait_until_started_again(instance, operator, route)
        route.wait_until_committed()

    assert sorted(call.origin for call in route.app.calls() if call.value == b"new") == sorted(origins)
    assert other.app.repeats() == set()


def test_a_deleted_due_topic_is_made_again(new_route, siding):
    route, other = in_one_group(new_route(), new_route(partitions=2))
    instance = siding(route, other)
    wait_for_a_retry_to_pass(route)
    route.wait_until_drained()
    deleted = id_of(route.due)

    with undisturbed(instance, other):
        delete(route.due)
        wait_until(lambda: id_of(route.due) not in (None, deleted))
        # This retry lies below the offset that was committed for the deleted topic.
        wait_for_a_retry_to_pass(route)
        route.wait_until_drained()

    assert route.dlq.count() == 0
    assert other.app.repeats() == set()


def test_a_former_tier_can_be_deleted_without_a_stop(new_route, siding):
    route = new_route()
    former = route.tier("5m").create()
    instance = siding(route)
    wait_until(lambda: instance.samples("siding_retry_overdue_seconds", queue="5m"))

    with undisturbed(instance, route):
        delete(former)
        wait_until(lambda: not instance.samples("siding_retry_overdue_seconds", queue="5m"))


def test_a_route_stops_alone_while_its_module_cannot_be_imported(new_route, new_app, siding, tmp_path):
    route, other = in_one_group(new_route(app=new_app("python")), new_route(partitions=2))
    with module_of(route).open("a") as module:
        module.write("import os; assert not os.path.exists('broken'), 'half deployed'\n")
    operator = Operator(tmp_path, route, other)
    instance = siding(route, other)
    route.source.produce()
    route.wait_until_committed()

    with undisturbed(instance, other):
        (tmp_path / "broken").touch()
        [worker] = workers(instance)
        worker.kill()
        wait_until_stopped(instance, operator, route, cause="half deployed")
        waiting = route.source.produce()
        wait_for_states(operator, route, "partition", ["stopped"])
        wait_for_a_retry_to_pass(other)
        assert route.committed() == {0: 1}

        (tmp_path / "broken").unlink()
        wait_until_started_again(instance, operator, route)
        route.wait_until_committed()

    assert [(call.attempt, call.outcome) for call in route.app.calls(waiting)] == [(1, "done")]
    assert other.app.repeats() == set()


@both_protocols
def test_an_instance_gives_up_only_the_unreachable_route(new_route, new_app, siding, tmp_path, protocol):
    route, other = in_one_group(new_route(2, handler={"release_after": "1s"}), new_route(partitions=2))
    operator = Operator(tmp_path, route, other)
    first = siding(route, other, kafka=protocol)
    route.source.produce_many([b"ok"] * 2)
    route.wait_until_committed()

    with undisturbed(first, other):
        route.app.kill()
        stranded = route.source.produce_many([b"ok"] * 10)
        # No owner for the one, in a group that is stable enough to show the other's.
        wait_for(lambda: [len(r.source.owners(r.group)) for r in (other, route, other)], [1, 0, 1])

        healthy = replace(route, app=new_app())
        second = siding(healthy, kafka=protocol)
        route.wait_until_committed()
        assert route.wait_for_owners(1).keys().isdisjoint(other.wait_for_owners(1))
        wait_for_a_retry_to_pass(healthy)
        wait_for_states(operator, route, "instance", ["unreachable"])
        assert status_of(operator, other, "instance") == []

        route.app.start()
        wait_for_states(operator, route, "instance", [])
        second.stop()
        wait_for_a_retry_to_pass(route)

    taken_over = [(call.origin, call.attempt) for call in healthy.app.calls() if call.origin in stranded]
    assert sorted(taken_over) == [(origin, 1) for origin in sorted(stranded)]
    assert other.app.repeats() == set()


def test_status_names_an_instance_for_as_long_as_it_holds(new_route, siding, tmp_path):
    route, other = in_one_group(new_route(outage={"after": 3}), new_route())
    operator = Operator(tmp_path, route, other)
    route.app.override("error")
    route.source.produce_many([b"ok"] * 10)
    siding(route, other)

    wait_for_states(operator, route, "instance", ["held"])
    assert status_of(operator, other, "instance") == []
    route.app.override(None)
    wait_for_states(operator, route, "instance", [])
