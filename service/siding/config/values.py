"""The kinds of value that the file holds. No message here repeats its input, which may be a secret."""

import re
from typing import Annotated, Any, NamedTuple

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, WithJsonSchema
from pydantic_core import Url, ValidationError

from siding.core.units import parse_duration, parse_size

MAX_DURATION_DAYS = 3650
MAX_TOPIC_LENGTH = 249
_OWN_HEADERS = {"connection", "content-length", "expect", "keep-alive", "te", "transfer-encoding", "upgrade"}


class Address(NamedTuple):
    host: str
    port: int


def _seconds(value: Any) -> Any:
    if isinstance(value, int | float):
        return value
    seconds = parse_duration(str(value))
    if seconds > MAX_DURATION_DAYS * 86_400:
        raise ValueError(f"expected at most {MAX_DURATION_DAYS}d")
    return seconds


def _whole_milliseconds(seconds: float) -> float:
    if seconds < 0.001:
        raise ValueError("expected at least 1ms")
    return round(seconds, 3)


def _retention(value: Any) -> Any:
    # An empty value would otherwise mean "keep everything" without anyone having said so.
    if value is None:
        raise ValueError("expected a duration, or forever")
    return None if value in ("forever", "-1") else value


def _address(value: Any) -> Address:
    match = re.fullmatch(r"(?:\[([0-9A-Za-z:.%]+)\]|([0-9A-Za-z._-]*)):([0-9]{1,5})", str(value).strip())
    if not match or int(match[3]) > 65535:
        raise ValueError("expected HOST:PORT, such as 127.0.0.1:9464, '[::1]:9464' or ':9464'")
    return Address(match[1] or match[2] or "0.0.0.0", int(match[3]))


def _http_url(text: str) -> str:
    if not re.match(r"\s*https?://[^/]", text, re.IGNORECASE):
        raise ValueError("expected a URL that starts with http:// or https:// and a host")
    try:
        url = Url(text)
    except ValidationError as error:
        reason = error.errors()[0]["ctx"]["error"]
        raise ValueError(f"expected a URL ({reason}); percent-encode / ? and # in a password") from None
    if url.fragment is not None:
        raise ValueError("what follows # in a URL is never sent: remove it, or write %23")
    return str(url)


def topic_name(name: str) -> str:
    if len(name) > MAX_TOPIC_LENGTH:
        raise ValueError(f"a topic's name has at most {MAX_TOPIC_LENGTH} characters, this one {len(name)}")
    if not re.fullmatch(r"[A-Za-z0-9._-]+", name) or name in (".", ".."):
        raise ValueError("a topic's name consists of ASCII letters, digits, '.', '_' and '-'")
    return name


def _label(text: str) -> str:
    if not 0 < len(text) <= 255 or not text.isprintable() or text != text.strip():
        raise ValueError("expected 1 to 255 printable characters, with no space at either end")
    return text


def _function(text: str) -> str:
    module, _, function = text.partition(":")
    if not all(part.isidentifier() for part in [*module.split("."), *function.split(".")]):
        raise ValueError("expected module:function, such as billing.app:handle")
    return text


def _header_name(name: str) -> str:
    if not re.fullmatch(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+", name):
        raise ValueError("not a legal name for an HTTP header")
    if name.lower() in _OWN_HEADERS or name.lower().startswith("siding-"):
        raise ValueError("Siding controls this header itself: remove it")
    return name


def _header_value(value: str) -> str:
    if not re.fullmatch(r"[\t -~]*", value := value.strip()):
        raise ValueError("a header's value must be one line of printable ASCII")
    return value


def _last_of_each(headers: dict[str, str]) -> dict[str, str]:
    """Header names ignore case, so a route's `authorization` replaces the defaults' `Authorization`."""
    return dict({name.lower(): (name, value) for name, value in headers.items()}.values())


def _template(text: str) -> str:
    if re.search(r"[{}]", re.sub(r"\{(topic|group|delay)\}", "", text)):
        raise ValueError("a template knows only {topic}, {group} and {delay}")
    return text


def _with_delay(text: str) -> str:
    if text.count("{delay}") != 1:
        raise ValueError("needs {delay} exactly once, because each tier has a topic of its own")
    return text


def _without_delay(text: str) -> str:
    if "{delay}" in text:
        raise ValueError("only the retry template has a {delay}")
    return text


# Null stands for a map whose every line was commented out.
EMPTY_IF_NULL = BeforeValidator(lambda value: {} if value is None else value)

_DURATION = {"anyOf": [{"type": "string", "pattern": r"^(0|([0-9.]+ *[a-z]+ *)+)$"}, {"const": 0}]}
_RETENTION = {"anyOf": [*_DURATION["anyOf"], {"enum": ["forever", -1]}]}

DurationOrZero = Annotated[float, Field(ge=0), BeforeValidator(_seconds), WithJsonSchema(_DURATION)]
Duration = Annotated[DurationOrZero, AfterValidator(_whole_milliseconds)]
Retention = Annotated[Duration | None, BeforeValidator(_retention), WithJsonSchema(_RETENTION)]
Size = Annotated[
    int,
    Field(ge=1),
    BeforeValidator(lambda v: parse_size(v) if isinstance(v, str) else v),
    WithJsonSchema({"type": ["integer", "string"]}),
]
Listen = Annotated[Address, PlainValidator(_address, json_schema_input_type=str)]
HttpUrl = Annotated[str, AfterValidator(_http_url)]
TopicName = Annotated[str, AfterValidator(topic_name)]
Label = Annotated[str, AfterValidator(_label)]
Function = Annotated[str, AfterValidator(_function)]
Headers = Annotated[
    dict[Annotated[str, AfterValidator(_header_name)], Annotated[str, AfterValidator(_header_value)]],
    EMPTY_IF_NULL,
    AfterValidator(_last_of_each),
]
Template = Annotated[str, AfterValidator(_template), AfterValidator(_without_delay)]
RetryTemplate = Annotated[str, AfterValidator(_template), AfterValidator(_with_delay)]
