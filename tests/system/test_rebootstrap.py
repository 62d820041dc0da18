"""A cluster that answers, but names no broker."""

import pytest

from tests.support.broker import Broker, kafka_jars, missing_tools
from tests.support.fates import fate
from tests.support.process import Child
from tests.support.topics import Kafka, Topic
from tests.support.waiting import settled, wait_until

SETTINGS = {
    "topic.metadata.refresh.interval.ms": 200,
    # Otherwise it takes a race to leave a client without brokers. This way every one of them is.
    "metadata.recovery.strategy": "none",
}
NO_BROKER = "Kafka names no broker, so the bootstrap servers are asked again"


def unregister(broker):
    """The broker goes on answering, as a fenced one does, but lists itself again only after a restart."""
    tool = ["java", "-cp", kafka_jars() / "*", "org.apache.kafka.tools.ClusterTool"]
    command = [*tool, "unregister", "--id", 1, "--bootstrap-server", broker.bootstrap]
    child = Child(command, broker.directory / "unregister.log")
    assert child.wait() == 0
    child.close()


@pytest.mark.skipif(bool(missing_tools()), reason="a broker of its own needs Java and Maven")
def test_every_client_finds_the_cluster_again_after_it_named_no_broker(new_route, siding, tmp_path):
    with Broker(tmp_path / "kafka", heap="256m") as broker:
        route = new_route(source=Kafka(broker.bootstrap).topic())
        instance = siding(route, kafka=SETTINGS)
        before = route.source.produce(fate("error ok"))
        route.wait_until_drained()

        unregister(broker)
        wait_until(lambda: instance.events(event=NO_BROKER))
        settled(lambda: instance.events(event=NO_BROKER), seconds=1.5)
        broker.kill()
        broker.start()

        # The test's own clients may have lost their brokers too.
        kafka = Kafka(broker.bootstrap)
        kafka.prefix = route.source.kafka.prefix
        route.source = Topic(kafka, route.source.name)
        # A retry takes each member, reader and producer.
        route.app.wait_until_done([before, route.source.produce(fate("error ok"))])
        route.wait_until_drained()
        instance.stop()
