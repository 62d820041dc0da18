"""The client's errors, as Siding's."""

from confluent_kafka import KafkaError

from siding.core.errors import SetupError, SidingError


class KafkaUnavailable(SidingError):
    """A request failed, and may succeed later."""

    def __init__(self, doing: str, error: KafkaError) -> None:
        # Some of the client's messages end where the broker's words would follow.
        reason = error.str() + (error.name() if error.str().endswith(": ") else "")
        super().__init__(f"Kafka: cannot {doing}: {reason}")
        self.code = error.name()


class Denied(SetupError):
    """Kafka refuses the login, or a permission is missing."""


class NoPermission(Denied):
    """The login works, but an ACL is missing."""


class TooLarge(SidingError):
    """The topic refuses the record even alone and compressed."""


def translate(doing: str, error: KafkaError) -> SidingError:
    if error.name().endswith("AUTHORIZATION_FAILED"):
        hint = "`siding topics` lists the ACLs"
        return NoPermission(f"Kafka: no permission to {doing} ({error.name()}); {hint}")
    return KafkaUnavailable(doing, error)
