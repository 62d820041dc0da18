"""Amazon MSK's IAM login, which is OAUTHBEARER with a token from AWS's signer."""

import os
import re
import threading
import time
from collections.abc import Mapping

import structlog

from siding.core.errors import SetupError, SidingError
from siding.kafka.client.login import MECHANISM_NAMES

log = structlog.get_logger()

MECHANISM = "AWS_MSK_IAM"
_HOST = re.compile(r"\.kafka(?:-serverless)?\.([a-z0-9-]+)\.amazonaws\.com\b")
_SHARED_SECONDS = 60.0
_RETRY_SECONDS = 10.0


def is_wanted(properties: Mapping[str, str]) -> bool:
    return any(properties.get(name, "").upper() == MECHANISM for name in MECHANISM_NAMES)


def as_oauth(properties: Mapping[str, str]) -> dict[str, str]:
    if properties.get("security.protocol", "SASL_SSL").upper() != "SASL_SSL":
        raise SetupError(f"kafka.security.protocol: must be SASL_SSL with {MECHANISM}")
    others = {name: value for name, value in properties.items() if name not in MECHANISM_NAMES}
    return others | {"security.protocol": "SASL_SSL", "sasl.mechanism": "OAUTHBEARER"}


class Tokens:
    """Signs for all clients of the process, each of which calls from a thread of its own."""

    def __init__(self, servers: str) -> None:
        try:
            from aws_msk_iam_sasl_signer.MSKAuthTokenProvider import generate_auth_token
        except ImportError:
            raise SetupError(f"{MECHANISM} needs an extra: pip install '.[msk]' in the checkout") from None
        self._generate = generate_auth_token
        self._region = _region(servers)
        self._lock = threading.Lock()
        self._token = ""
        self._expires_at = self._renew_at = 0.0

    def start(self) -> None:
        """Gets the first token. The client would wait ten seconds for it, and not say why it failed."""
        if not self._token:
            self._sign()

    def __call__(self, _: str) -> tuple[str, float]:
        with self._lock:
            if time.time() >= self._renew_at:
                try:
                    self._sign()
                except SidingError as error:
                    self._renew_at = time.time() + _RETRY_SECONDS
                    log.error("the login's token cannot be renewed", error=str(error))
            # A client cannot even be made without a token, so an old one stands in, and is soon asked again.
            return self._token, max(self._expires_at, time.time() + _RETRY_SECONDS)

    def _sign(self) -> None:
        try:
            self._token, expires_ms = self._generate(self._region)
        except AttributeError:  # how the signer fails when the search for credentials gives None
            raise SetupError(f"{MECHANISM} found no AWS credentials in variables, profile or role") from None
        except Exception as error:
            # AWS's own words may quote the output of a credential process.
            raise SidingError(f"cannot get AWS credentials ({type(error).__name__})") from None
        self._expires_at, self._renew_at = expires_ms / 1000, time.time() + _SHARED_SECONDS


def _region(servers: str) -> str:
    host = _HOST.search(servers.lower())
    if region := host[1] if host else os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION"):
        return region
    raise SetupError(f"{MECHANISM} needs a region, and the brokers' host names none: set AWS_REGION")
