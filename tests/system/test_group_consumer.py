"""The group's member, where a whole instance reaches the case only by chance."""

import asyncio

from siding.kafka.client.factory import ClientFactory
from siding.kafka.group_consumer import GroupConsumer


def test_a_probe_during_a_revoke_does_not_abort_the_process(kafka, bootstrap):
    topic = kafka.topic().name

    async def join_and_leave():
        assigned, answers = asyncio.Event(), []

        class Listener:
            def assigned(self, tps):
                assigned.set()

            async def revoked(self, tps):
                answers.append(await member.sees_brokers(topic))
                await asyncio.sleep(0.2)

        # Statistics give the client another callback to make in the same poll as the revoke's.
        statistics = {"statistics.interval.ms": "100", "stats_cb": lambda _: None}
        factory = ClientFactory({"bootstrap.servers": bootstrap} | statistics)
        member = GroupConsumer(factory, kafka.name("group"), "test", 1, Listener())
        member.subscribe([topic])
        await assigned.wait()
        await member.close()
        return answers

    assert asyncio.run(asyncio.wait_for(join_and_leave(), 60)) == [True]
