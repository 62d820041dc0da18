"""The client's errors, as Siding's."""

from confluent_kafka import KafkaError

from siding.core.errors import SetupError, SidingError


class KafkaTrouble(SidingError):
    """A request failed, and may succeed later."""

    def __init__(self, doing: str, error: KafkaError) -> None:
        super().__init__(f"Kafka: cannot {doing}: {error.str()}")
        self.code = error.name()


class Denied(SetupError):
    """Kafka refuses the login, or a permission is missing."""


def translate(doing: str, error: KafkaError) -> SidingError:
    if error.name().endswith("AUTHORIZATION_FAILED"):
        return Denied(f"Kafka: no permission to {doing} ({error.name()}); `siding topics` lists the ACLs")
    return KafkaTrouble(doing, error)
