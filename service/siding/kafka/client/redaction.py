"""Takes secrets out of what a library says."""

import re
from collections.abc import Iterable, Mapping

_SECRET_NAME = re.compile(r"password|secret|passphrase|\.pem$|\.config$|\.extensions$")
_URL_USER = re.compile(r"(?<=://)[^\s\"]*@")
_URL_QUERY = re.compile(r"(/[^\s\"?]*\?)[^\s\"]+")
# The client cuts its messages short, so a long value is known by its start.
_START = 40


def secrets_of(properties: Mapping[str, str]) -> list[str]:
    return [value for name, value in properties.items() if _SECRET_NAME.search(name)]


def redact(text: str, secrets: Iterable[str]) -> str:
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        text = re.sub(rf"(?<![A-Za-z]){re.escape(secret)}(?![A-Za-z])", "***", text)
        if len(secret) > _START and secret[:_START] in text:
            text = text.partition(secret[:_START])[0] + "***"
    return _URL_QUERY.sub(r"\1***", _URL_USER.sub("***@", text))
