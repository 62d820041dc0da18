"""Makes the Kafka clients, with Siding's properties around the user's."""

import math
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, TypeVar

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient

from siding.core.errors import SetupError
from siding.kafka.client import msk, properties
from siding.kafka.client.log import ClientLog
from siding.kafka.client.login import is_refusal, require_whole
from siding.kafka.client.redaction import redact, secrets_of

Client = TypeVar("Client")

_DEFAULTS = {
    "client.id": "siding",
    "log_level": 4,
    "socket.keepalive.enable": True,
    "socket.nagle.disable": True,
    "reconnect.backoff.ms": 20,  # a new client waits half of this before its second connection
    "reconnect.backoff.max.ms": 2000,
    # New partitions are noticed soon, but known ones are not forgotten during an outage.
    "topic.metadata.refresh.interval.ms": 10_000,
    "metadata.max.age.ms": 900_000,
}
_CONSUMER = {
    "enable.auto.commit": False,
    "enable.auto.offset.store": False,
    "enable.partition.eof": True,
    "auto.offset.reset": "error",
}
_READER_DEFAULTS = {
    "fetch.wait.max.ms": 100,
    "fetch.queue.backoff.ms": 10,
    "fetch.error.backoff.ms": 100,
    # A reader is told its partitions, so it need not look for new ones.
    "topic.metadata.refresh.interval.ms": 300_000,
    # The client's own queue is outside the read-ahead, so it stays short.
    "queued.min.messages": 10_000,
    "queued.max.messages.kbytes": 4096,
    "max.partition.fetch.bytes": 256 << 10,
}
_SESSION_MS, _HEARTBEAT_MS = 10_000, 1000
_SESSION = {"session.timeout.ms": _SESSION_MS}
# Beyond this many, waiting for the client's own timer is quicker than looking each topic up.
_MOST_LOOKED_UP = 100
_CLASSIC_DEFAULTS = {"partition.assignment.strategy": "cooperative-sticky", **_SESSION}
_PRODUCER = {"enable.idempotence": True, "acks": "all", "allow.auto.create.topics": False}
_PRODUCER_DEFAULTS = {
    # Only the topic decides what is too large. A batch of this size fits every topic that Siding creates.
    "message.max.bytes": 1_000_000_000,
    "batch.size": 64 << 10,
    "linger.ms": 1,
    "queue.buffering.max.messages": 1_000_000,
    # The client retries in silence for this long; then the failure is logged and counted.
    "delivery.timeout.ms": 15_000,
}
_ALONE = {"batch.num.messages": 1, "compression.type": "zstd", "compression.level": 9}


class ClientFactory:
    def __init__(self, given: Mapping[str, str]) -> None:
        self._tokens = msk.Tokens(given["bootstrap.servers"]) if msk.is_wanted(given) else None
        self._properties = msk.as_oauth(given) if self._tokens else dict(given)
        require_whole(self._properties)
        self._secrets = secrets_of(given)
        self.last_error: KafkaError | None = None  # why a connection failed, which a timeout does not say
        self.troubled_at = -math.inf  # when a connection last failed
        self.refusal: str | None = None  # why a login was refused
        self._hooks: dict[str, object] = {"logger": ClientLog(self._hear), "error_cb": self._note_error}
        if self._tokens:
            self._hooks["oauth_cb"] = self._tokens
        self._classic = self._properties.get("group.protocol", "classic").lower() == "classic"

    @property
    def servers(self) -> str:
        return self._properties["bootstrap.servers"]

    @property
    def cooperative(self) -> bool:
        return "cooperative" in self._properties.get("partition.assignment.strategy", "cooperative")

    @property
    def session_timeout(self) -> float:
        """In seconds. Under the newer group protocol the brokers do not tell it, so it is assumed."""
        given = self._properties.get("session.timeout.ms", "")
        return (int(given) if given.isdecimal() else _SESSION_MS) / 1000

    @property
    def is_static_and_classic(self) -> bool:
        return self._classic and bool(self._properties.get("group.instance.id"))

    def admin(self) -> AdminClient:
        return self._make(AdminClient, {}, {"allow.auto.create.topics": False})

    def producer(self, alone: bool = False) -> Producer:
        """With `alone`, it sends each record by itself and compressed."""
        return self._make(Producer, _PRODUCER_DEFAULTS, _PRODUCER | (_ALONE if alone else {}))

    def reader(self, group: str, defaults: Mapping[str, int] | None = None) -> Consumer:
        """A consumer that never joins or commits to its group."""
        # The client holds max.poll.interval.ms against the session's timeout, member or not.
        session = _SESSION if self._classic else {}
        return self._make(
            _PromptConsumer,
            {**_READER_DEFAULTS, **session, **(defaults or {})},
            _CONSUMER | {"group.id": group},
        )

    def member(self, group: str, name: str, drain_timeout: float) -> Consumer:
        """`name` tells it from other members that share the file's `group.instance.id`."""
        # The member does not poll while it waits for calls in flight.
        defaults: dict[str, Any] = {"max.poll.interval.ms": min(int(drain_timeout + 300) * 1000, 86_400_000)}
        if self._classic:
            heartbeat = min(_HEARTBEAT_MS, int(self.session_timeout * 1000) // 3 or 1)
            defaults |= _CLASSIC_DEFAULTS | {"heartbeat.interval.ms": heartbeat}
        fixed = _CONSUMER | {"group.id": group}
        if instance := self._properties.get("group.instance.id"):
            fixed["group.instance.id"] = f"{instance}.{name}"
        return self._make(Consumer, defaults, fixed)

    def rehearse(self) -> None:
        """Raises SetupError where a client would not start with these properties. Nothing connects."""
        if mistakes := list(properties.mistakes(self._properties)):
            raise SetupError("\n".join(mistakes))
        stand_in = ClientFactory(properties.disconnected(self._properties))
        stand_in._hooks = {"log_level": 0, "error_cb": lambda _: None}
        stand_in.producer()
        stand_in.member("rehearsal", "rehearsal", 0).close()
        stand_in.reader("rehearsal").close()

    def _make(
        self, kind: Callable[[dict[str, Any]], Client], defaults: Mapping[str, Any], fixed: Mapping[str, Any]
    ) -> Client:
        if self._tokens:
            self._tokens.start()
        try:
            return kind({**_DEFAULTS, **defaults, **self._properties, **fixed, **self._hooks})
        except (KafkaException, ValueError) as error:
            mistakes = "\n".join(properties.mistakes(self._properties))
            raise SetupError(mistakes or f"kafka: {properties.explain(error, self._properties)}") from None

    def _note_error(self, error: KafkaError) -> None:
        self.troubled_at = time.monotonic()
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            self.last_error = KafkaError(error.code(), self._hear(error.str())[0])

    def _hear(self, message: str) -> tuple[str, bool]:
        """The client's message without secrets, and whether it tells of a refused login."""
        safe, refused = redact(message, self._secrets), is_refusal(message)
        if refused:
            self.refusal = safe
        return safe, refused


class _PromptConsumer(Consumer):
    """Looks a partition up when it is first assigned. The client would leave that to a timer."""

    def __init__(self, properties: dict[str, Any]) -> None:
        super().__init__(properties)
        self._partition_counts: dict[str, int] = {}

    def assign(self, partitions: list[TopicPartition]) -> None:
        super().assign(partitions)
        self._look_up(partitions)

    def incremental_assign(self, partitions: list[TopicPartition]) -> None:
        super().incremental_assign(partitions)
        self._look_up(partitions)

    def _look_up(self, partitions: list[TopicPartition]) -> None:
        counts = self._partition_counts
        grown = {p.topic for p in partitions if p.topic in counts and p.partition >= counts[p.topic]}
        new = {p.topic for p in partitions} - counts.keys()
        for partition in partitions:
            counts[partition.topic] = max(counts.get(partition.topic, 0), partition.partition + 1)
        for topic in grown | (new if len(new) <= _MOST_LOOKED_UP else set()):
            # The answer may queue behind an idle fetch. The client uses it though nobody waits for it.
            with suppress(KafkaException):
                self.list_topics(topic, 0.001)
