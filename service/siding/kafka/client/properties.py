"""Asks the Kafka client what it makes of the file's properties, without letting it connect."""

import re
from collections.abc import Iterator, Mapping

from confluent_kafka import KafkaException, Producer

from siding.kafka.client.redaction import redact, secrets_of

_UNKNOWN = "siding.no.such.property"
_LEFT_OUT = ("bootstrap.servers", "metadata.broker.list", "debug")
_ENDPOINT = "sasl.oauthbearer.token.endpoint.url"
_CLOUD_LOGIN = "sasl.oauthbearer.metadata.authentication.type"


def mistakes(properties: Mapping[str, str]) -> Iterator[str]:
    """What is wrong with each property by itself."""
    for name, value in properties.items():
        try:
            # The client sets properties in order, so the last one keeps it from starting.
            Producer({name: value, _UNKNOWN: ""})
        except (KafkaException, ValueError) as error:
            if _UNKNOWN not in (problem := explain(error, {name: value})):
                yield f"kafka.{name}: {problem}"


def explain(error: Exception, properties: Mapping[str, str]) -> str:
    """Why the client would not start. Any value may be a secret under the wrong name, so none is shown."""
    text = error.args[0].str() if isinstance(error, KafkaException) else str(error)
    values = [part.strip() for value in properties.values() for part in (value, *value.split(","))]
    text = re.sub(r'(?s)(?<=value) ".*?("(?= for )|$)', "", text.strip())
    return redact(text, [*secrets_of(properties), *(value for value in values if len(value) > 4)])


def disconnected(properties: Mapping[str, str]) -> dict[str, str]:
    """The same properties, with nowhere to connect to. A client asks for a token as soon as it is made."""
    kept = {name: value for name, value in properties.items() if name not in _LEFT_OUT}
    if kept.get(_CLOUD_LOGIN, "none") != "none":
        return {name: value for name, value in kept.items() if not name.startswith("sasl.oauthbearer.")}
    return kept | {_ENDPOINT: "offline://"} if _ENDPOINT in kept else kept
