"""Finds a login that is only half written, and tells a refused one from an outage.

The client's error codes cannot tell: a token endpoint that is down, or a connection that drops in a
handshake, has the code of a wrong password, and a refused client certificate has that of a dropped one.
So only words in which the other side says no count as a refusal.
"""

import re
from collections.abc import Mapping

from siding.core.errors import SetupError

MECHANISM_NAMES = ("sasl.mechanism", "sasl.mechanisms")
_REFUSALS = re.compile(
    "|".join(
        (
            r"certificate verify failed",
            r"alert (bad certificate|certificate \w+|unknown ca|handshake failure|protocol version)",
            r"SASL authentication error: (?!SaslAuthenticate)",
            r"mechanism handshake failed: Broker: Unsupported SASL",
            r"OAUTHBEARER token: SSL(:| certificate)",
            r"OAUTHBEARER token: .*\b(invalid_client|unauthorized_client|invalid_grant|invalid_scope)\b",
            r"OIDC token from .* \(40[013]\)$",
        )
    ),
    re.DOTALL,
)
# Amazon MSK reports its own overload as a failed login.
_PASSING = re.compile(r"Too many connects|Internal error")


def require_whole(properties: Mapping[str, str]) -> None:
    """The client would fall back on plain text, or on Kerberos, neither of which was meant."""
    protocol = properties.get("security.protocol", "")
    secured = [name for name, value in properties.items() if value and name.startswith(("sasl.", "ssl."))]
    if secured and not protocol:
        raise SetupError(f"kafka.security.protocol: is required with {secured[0]}, as in SASL_SSL or SSL")
    if protocol.upper().startswith("SASL_") and not any(map(properties.get, MECHANISM_NAMES)):
        raise SetupError("kafka.sasl.mechanism: is required for a SASL login, as in SCRAM-SHA-512")


def is_refusal(message: str) -> bool:
    return bool(_REFUSALS.search(message)) and not _PASSING.search(message)
