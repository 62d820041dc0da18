"""One member for all the routes of a group, which also serves `due` for the partitions that it owns."""

import os
import signal
import socket
import struct
import threading
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise

import pytest
from confluent_kafka import TopicPartition

from tests.support.broker import Broker, missing_tools
from tests.support.fates import fate
from tests.support.neighbours import both_protocols, in_one_group, wait_for_a_retry_to_pass
from tests.support.responder import Responder
from tests.support.topics import Kafka, Topic
from tests.support.waiting import TIMEOUT, settled, stays, wait_for, wait_until


@pytest.fixture
def two_instances(new_app, siding):
    """Starts two on a route, each with an application of its own, and returns the applications."""

    def two_instances(route):
        twin = replace(route, app=new_app())
        siding(route)
        siding(twin)
        route.wait_for_owners(2)
        return route.app, twin.app

    return two_instances


def partitions_of(app, attempt):
    return sorted(call.partition for call in app.calls() if call.attempt == attempt)


def test_an_instance_is_one_member_of_each_group_and_is_not_assigned_due(kafka, new_route, siding):
    routes = in_one_group(new_route(partitions=2), new_route(partitions=2))
    for _ in range(2):
        siding(*routes)

    def members(group):
        return kafka.admin.describe_consumer_groups([group])[group].result(TIMEOUT).members

    def assigned(group):
        return {place.topic for member in members(group) for place in member.assignment.topic_partitions}

    for route in routes:
        wait_for_a_retry_to_pass(route)
    groups = routes[0].group, routes[0].scheduler_group
    wait_for(lambda: [len(members(group)) for group in groups], [2, 2])
    wait_for(lambda: assigned(routes[0].group), {route.source.name for route in routes})


# With as many partitions in both topics, an assignor could pair them by chance.
@pytest.mark.parametrize("due_partitions", [6, 13])
def test_a_retry_goes_to_the_owner_of_its_source_partition(new_route, two_instances, due_partitions):
    route = new_route(partitions=6, topics={"partitions": due_partitions})
    apps = two_instances(route)
    route.source.produce_many([fate("error ok")] * 12)
    route.wait_until_drained()

    for app in apps:
        assert len(partitions_of(app, attempt=1)) == 6
        assert partitions_of(app, attempt=2) == partitions_of(app, attempt=1)


def test_a_retry_waits_for_the_slow_call_of_a_later_record_of_its_key(new_route, siding):
    route = new_route(
        partitions=6, tiers=["1s"], topics={"partitions": 13}, handler={"timeout": "5m"}, overtaking=True
    )
    siding(route)
    siding(route)
    route.wait_for_owners(2)
    keys = [b"%d" % partition for partition in range(6)]
    route.source.write(
        {"value": fate(script), "key": key, "partition": int(key)}
        for key in keys
        for script in ("error ok", "hang")
    )
    route.due.read(6)

    stays(lambda: partitions_of(route.app, attempt=2), [])
    route.app.release()
    route.wait_until_drained()
    for key in keys:
        calls = [call for call in route.app.calls() if call.key == key]
        assert [(call.offset, call.attempt) for call in calls] == [(0, 1), (1, 1), (0, 2)]
        assert all(earlier.ended <= later.started for earlier, later in pairwise(calls))


@pytest.mark.parametrize(("sources", "dues"), [(2, 5), (5, 3)], ids=["more", "fewer"])
def test_every_partition_of_due_is_served_once_whatever_their_count(new_route, two_instances, sources, dues):
    route = new_route(partitions=sources, topics={"partitions": dues})
    apps = two_instances(route)
    route.source.produce_many([b"ok"] * sources)
    for number in range(dues):
        origin = {"topic": route.source.name, "partition": number % sources, "offset": 100 + number}
        fields = origin | {"group": route.group, "attempts": 1, "cause": "error"}
        headers = [(f"siding-{name}", str(text)) for name, text in fields.items()]
        route.due.produce(headers=headers, partition=number)
    route.wait_until_drained()

    retried = [call.offset - 100 for app in apps for call in app.calls() if call.attempt == 2]
    assert sorted(retried) == list(range(dues))
    for app in apps:
        assert set(partitions_of(app, attempt=2)) <= set(partitions_of(app, attempt=1))


@both_protocols
def test_a_static_member_that_restarts_with_a_new_tier_reads_it(kafka, new_route, siding, protocol):
    route = new_route()
    # The session outlasts the restart, so that the group takes the member for the one it knows.
    static = {"group.instance.id": kafka.name("pod"), "session.timeout.ms": 20_000} | protocol
    first = siding(route, kafka=static)
    wait_for_a_retry_to_pass(route)
    first.stop()

    route.settings["tiers"] = ["300ms", "400ms"]
    siding(route, kafka=static)
    origin = route.source.produce(fate("error error ok"))

    assert [copy.origin for copy in route.tier("400ms").read(1)] == [origin]
    route.app.wait_until_done([origin])


def test_a_static_member_keeps_its_partitions_through_a_restart(kafka, new_route, siding):
    route = new_route(partitions=4)
    pods = [{"group.instance.id": kafka.name("pod"), "session.timeout.ms": 30_000} for _ in range(2)]
    first, second = (siding(route, kafka=pod) for pod in pods)
    shares = sorted(map(sorted, route.wait_for_owners(2).values()))

    first.stop()
    stays(lambda: sorted(map(sorted, route.source.owners(route.group).values())), shares)
    before = len(second.events(event="partitions assigned", group=route.group))
    siding(route, kafka=pods[0])
    route.app.wait_until_done(route.source.produce_many([b"ok"] * 4))
    assert len(second.events(event="partitions assigned", group=route.group)) == before


def test_a_static_member_that_restarts_without_a_route_gives_its_partitions_up(kafka, new_route, siding):
    route, other = in_one_group(new_route(), new_route())
    static = {"group.instance.id": kafka.name("pod"), "session.timeout.ms": 30_000}
    first = siding(other, route, kafka=static)
    route.wait_for_owners(1)
    first.kill()

    route.app.kill()
    siding(other, route, kafka=static)
    wait_for(lambda: [len(r.source.owners(r.group)) for r in (other, route, other)], [1, 0, 1])
    route.app.start()
    for each in (route, other):
        wait_for_a_retry_to_pass(each)


class RestartingAtOnce(Responder):
    """Closes every connection once two calls are in flight, as an exit does, but goes on listening."""

    def __init__(self):
        self._connections = []
        self._both_calls = threading.Barrier(2, action=self._close_connections)
        self._restarted = False
        super().__init__(self._respond)

    def process_request(self, request, address):
        self._connections.append(request)
        super().process_request(request, address)

    def handle_error(self, *_):
        """Answers to the lost calls cannot be written."""

    def _respond(self, _):
        if not self._restarted:
            self._both_calls.wait(TIMEOUT)
        return 200, {}, b""

    def _close_connections(self):
        self._restarted = True
        for connection in list(self._connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


def test_one_exit_of_a_shared_application_is_charged_to_neither_route(new_route, siding):
    with RestartingAtOnce() as app:
        routes = in_one_group(*(new_route(app=app, tiers=["15m"]) for _ in range(2)))
        for route in routes:
            route.source.produce()
        siding(*routes)
        for route in routes:
            route.wait_until_committed()

    assert [topic.count() for route in routes for topic in (route.tier("15m"), route.dlq)] == [0] * 4
    calls = [(call.headers["siding-topic"], call.headers["siding-attempt"]) for call in app.received]
    assert sorted(calls) == sorted([(route.source.name, "1") for route in routes] * 2)


def commit_key(group, topic, partition):
    """The key under which Kafka stores a commit in its own topic of them."""
    names = b"".join(struct.pack(">h", len(name)) + name.encode() for name in (group, topic.name))
    return struct.pack(">h", 1) + names + struct.pack(">i", partition)


def test_idle_partitions_are_committed_again(kafka, new_route, siding):
    route, log = new_route(), Topic(kafka, "__consumer_offsets")
    ours = {commit_key(route.group, topic, 0): topic.name for topic in (route.source, route.due)}
    siding(route)
    route.wait_for_owners(1)
    stored = []

    with kafka.consumer(kafka.name("reader")) as reader:
        reader.assign([TopicPartition(log.name, *end) for end in log.end_offsets().items()])

        def commits():
            stored.extend(ours[m.key()] for m in reader.consume(10_000, 0.05) if m.key() in ours)
            return list(stored)

        wait_for_a_retry_to_pass(route)
        route.wait_until_drained()
        while_busy = settled(commits)
        assert set(while_busy) == set(ours.values())
        # Kafka expires an offset by the time of its last commit, which no other request shows.
        wait_for(lambda: set(commits()[len(while_busy) :]), set(ours.values()))

    assert route.committed() == route.due.committed(route.group) == {0: 1}


@pytest.mark.skipif(bool(missing_tools()), reason="a broker of its own needs Java and Maven")
def test_an_instance_that_cannot_commit_for_a_session_starts_no_new_calls(new_route, siding, tmp_path):
    # The broker is not to fence itself when it thaws.
    with Broker(tmp_path / "kafka", {"broker.session.timeout.ms": "300000"}, heap="256m") as broker:
        route = new_route(source=Kafka(broker.bootstrap).topic(), handler={"concurrency": 4})
        # They fit one fetch and the read-ahead, and are work for 50 s: ten sessions.
        origins = route.source.produce_many([fate("sleep=0.05")] * 4000)
        instance = siding(route)
        wait_until(lambda: route.committed()[0] > 0)

        os.kill(broker.pid, signal.SIGSTOP)
        when_frozen = len(route.app.calls())
        assert when_frozen < settled(lambda: len(route.app.calls())) < len(origins) / 2

        route.app.override("ok")
        os.kill(broker.pid, signal.SIGCONT)
        route.app.wait_until_done(origins)
        route.wait_until_drained()
        assert route.tier("300ms").count() == route.dlq.count() == 0
        instance.stop()
