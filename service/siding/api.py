"""What a Python handler receives and raises. Applications import this, so it stays light."""

from typing import Any

from msgspec import Struct, field


class Record(Struct, array_like=True):
    """One delivery. `topic`, `partition`, `offset` and `timestamp` are the same on every attempt."""

    topic: str = ""
    partition: int = 0
    offset: int = 0
    timestamp: int = 0  # epoch milliseconds
    attempt: int = 1
    key: bytes | None = None
    value: bytes | None = None
    headers: list[tuple[str, bytes | None]] = field(default_factory=list)
    data: Any = None  # the decoded value, when the route has a schema


class Reject(Exception):
    """This record can never succeed: it goes to the dead-letter topic at once."""


class Retry(Exception):
    """Something that this record needs is unavailable: it is retried until the route's deadline.

    `after` is the least number of seconds to wait.
    """

    after: float | None = None

    def __init__(self, *args: object, after: float | None = None) -> None:
        super().__init__(*args)
        if after is not None:
            self.after = after
