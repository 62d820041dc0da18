"""What the core asks of the world.

Each object that takes part is told of events through its methods. After any event, the driver calls its
`step`, and carries out the actions that this returns. The result of an action comes back as another event.
"""

from typing import Literal, NamedTuple, Protocol

from msgspec import Struct

from siding.core.record import Now

Level = Literal["info", "warning", "error"]


class LogLine(NamedTuple):
    level: Level
    event: str
    fields: dict[str, object]


class Actions(Struct):
    wait: float | None = None  # step again after this many seconds, even if nothing happens
    wake: list["Actor"] = []  # step these too: something has changed for them
    logs: list[LogLine] = []

    def wait_at_most(self, seconds: float | None) -> None:
        if seconds is not None and (self.wait is None or seconds < self.wait):
            self.wait = max(seconds, 0.0)

    def log(self, level: Level, event: str, **fields: object) -> None:
        self.logs.append(LogLine(level, event, fields))


class Actor(Protocol):
    def step(self, now: Now) -> Actions: ...
