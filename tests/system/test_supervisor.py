"""A process whose set of routes changes while it runs, and routes that share a fetcher."""

import asyncio
from dataclasses import replace

from confluent_kafka import Producer

from siding.config.load import parse
from siding.kafka.client.factory import ClientFactory
from siding.kafka.clients import KafkaClients
from siding.kafka.cluster import Cluster
from siding.runtime.running_route import ROLES
from siding.runtime.supervisor import Supervisor
from tests.support.fates import fate
from tests.support.neighbours import in_one_group, wait_for_a_retry_to_pass
from tests.support.waiting import TIMEOUT, stays, wait_for, wait_until


def test_routes_are_added_changed_and_removed_while_the_others_run(kafka, new_route, new_app):
    staying, leaving, coming = in_one_group(new_route(), new_route(), new_route())
    changed = replace(coming, app=new_app())
    errors = []

    def configs(*routes):
        return parse({"kafka": kafka.settings, "routes": [route.config() for route in routes]}).routes

    async def scenario():
        asyncio.get_running_loop().set_exception_handler(lambda _, context: errors.append(context))
        factory = ClientFactory(kafka.settings | {"heartbeat.interval.ms": "300"})
        clients = KafkaClients(factory, Cluster(factory), f"{staying.group}.siding.read")
        supervisor = Supervisor(clients, ROLES, drain_timeout=5)
        for routes in ((staying, leaving), (staying, coming), (staying, changed)):
            await supervisor.apply(configs(*routes))
            for route in routes:
                await asyncio.to_thread(wait_for_a_retry_to_pass, route)
        leaving.source.produce()
        await asyncio.to_thread(wait_for, lambda: leaving.source.owners(leaving.group), {})
        await asyncio.to_thread(stays, leaving.committed, {0: 1}, 1.5)
        await supervisor.stop()

    with staying.source.traffic([fate("sleep=0.05")]):
        asyncio.run(scenario())

    assert errors == []
    assert [route.app.done() for route in (leaving, coming, changed)] == [{(0, 0)}, {(0, 0)}, {(0, 1)}]
    assert staying.app.repeats() == set()


def test_large_records_do_not_wait_for_the_backlog_of_another_route(kafka, new_route, siding):
    busy, large = new_route(partitions=8), new_route(partitions=8)
    producer = Producer(kafka.settings)
    for number in range(100_000):
        producer.produce(busy.source.name, fate("ok", 500), b"%d" % number)
        if number % 10_000 == 0:
            producer.flush(TIMEOUT)
    assert producer.flush(TIMEOUT) == 0
    instance = siding(busy, large)
    busy.app.wait_for_calls(1)
    large.source.produce_many([fate("ok", 600_000)] * 40)

    wait_until(lambda: instance.metric("siding_deliveries_total", topic=large.source.name) == 40)
    assert instance.metric("siding_deliveries_total", topic=busy.source.name) < 100_000
