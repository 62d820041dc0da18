"""For clients that have lost every broker, and must be replaced.

While all brokers are fenced, as when they restart together, the cluster names none. librdkafka then drops
every broker that it knows, and now and then stays without any for good, in silence:
https://github.com/confluentinc/librdkafka/issues/5301. No property prevents that.
"""

import threading
from contextlib import suppress
from typing import Protocol

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer

_PROBE_SECONDS = 2.0


class Replaceable(Protocol):
    async def sees_brokers(self, topic: str) -> bool: ...

    def replace(self) -> None: ...


def sees_brokers(client: Consumer | Producer, topic: str) -> bool:
    """Blocks. A broker that is only slow to answer is seen. The topic need not exist."""
    try:
        client.list_topics(topic, _PROBE_SECONDS)
    except KafkaException as exception:
        return bool(exception.args[0].code() != KafkaError._TRANSPORT)
    return True


def close_in_background(consumer: Consumer) -> None:
    """Closing a client that has no broker may hang."""

    def close() -> None:
        with suppress(KafkaException):
            consumer.close()

    threading.Thread(target=close, name="closing", daemon=True).start()
