"""Tells a refused login from an outage.

The client's error codes cannot: a token endpoint that is down, or a connection that drops in a handshake,
has the code of a wrong password, and a refused client certificate has that of a dropped connection.
So only words in which the other side says no count as a refusal.
"""

import re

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


def is_refusal(message: str) -> bool:
    return bool(_REFUSALS.search(message)) and not _PASSING.search(message)
