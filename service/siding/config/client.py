"""The Kafka client's properties, and those among them that Siding's promises rest on."""

import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Any

from pydantic import PlainValidator

from siding.config.mistakes import Mistake

_TRUE, _FALSE = ("true", "t", "1"), ("false", "f", "0")
_ALL_REPLICAS = (("all", "-1"), "a copy is safe only once every in-sync replica has it")
_FIXED = {
    "enable.auto.commit": (_FALSE, "an offset is committed only once its record is handled or copied"),
    "enable.auto.offset.store": (_FALSE, "a record that was merely read must not count as handled"),
    "acks": _ALL_REPLICAS,
    "request.required.acks": _ALL_REPLICAS,
    "enable.idempotence": (_TRUE, "a resent copy must not be written twice or out of order"),
    "allow.auto.create.topics": (_FALSE, "a mistyped name must not create a topic"),
    "enable.partition.eof": (_TRUE, "Siding must learn when it has read a partition to its end"),
    "delivery.report.only.error": (_FALSE, "an offset waits for the broker to confirm its record's copy"),
}
_NOT_TEXT = "it takes a Python object, which a file cannot hold"
_FORBIDDEN = {
    "group.id": "use the route's group",
    "auto.offset.reset": "use the route's start",
    "transactional.id": "Siding delivers at least once and uses no transactions",
    "default.topic.config": "write topic properties directly under kafka",
    "logger": _NOT_TEXT,
    "on_delivery": _NOT_TEXT,
    "on_commit": _NOT_TEXT,
}
_CLASSIC_ONLY = ("session.timeout.ms", "heartbeat.interval.ms", "partition.assignment.strategy")


def _text(value: Any) -> str:
    if isinstance(value, list):
        return ",".join(map(_text, value))
    if isinstance(value, dict):
        raise ValueError("expected text; write a property's whole name with dots, as in bootstrap.servers")
    if value is None:
        raise ValueError("has no value; quote a value that is empty, is null, or starts with # or &")
    return str(value).lower() if isinstance(value, bool) else str(value)


Properties = dict[
    str, Annotated[str, PlainValidator(_text, json_schema_input_type=str | float | bool | list[str])]
]


def property_mistakes(properties: Mapping[str, Any]) -> Iterator[Mistake]:
    if properties.get("bootstrap.servers") in (None, "", []):
        yield Mistake(("kafka", "bootstrap.servers"), "is required, as in localhost:9092")
    new_protocol = str(properties.get("group.protocol")).lower() == "consumer"
    for name, value in properties.items():
        if problem := _problem(str(name), str(value).lower(), new_protocol):
            yield Mistake(("kafka", name), problem)


def drain_mistakes(properties: Mapping[str, str], drain_timeout: float) -> Iterator[Mistake]:
    interval = properties.get("max.poll.interval.ms", "")
    if interval.isdecimal() and float(interval) <= drain_timeout * 1000:
        yield Mistake(
            ("kafka", "max.poll.interval.ms"),
            "must be longer than drain_timeout, or a rebalance drops the member before it has committed",
        )


def _problem(name: str, value: str, new_protocol: bool) -> str | None:
    if not re.fullmatch(r"[\w.-]+", name):
        return "not a property's name; write each property as `name: value`"
    # librdkafka also takes a topic property under this prefix.
    name = name.removeprefix("topic.")
    if name in ("bootstrap.servers", "metadata.broker.list") and "@" in value:
        return "takes only HOST:PORT; a user and password go in sasl.username and sasl.password"
    if name in _FIXED and value not in _FIXED[name][0]:
        allowed, reason = _FIXED[name]
        return f"must be {allowed[0]}, because {reason}"
    if name in _FORBIDDEN or name.endswith("_cb"):
        return f"cannot be set: {_FORBIDDEN.get(name, _NOT_TEXT)}"
    if new_protocol and name in _CLASSIC_ONLY:
        return "cannot be set with group.protocol: consumer, where the broker decides it"
    return None
