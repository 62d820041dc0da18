"""What is wrong with a configuration, in words that point at the place and give no secret away."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from siding.core.errors import SetupError

Key = tuple[str | int, ...]
MAX_SHOWN = 50
_SECRET_KEYS = {"kafka", "headers", "url", "registry"}


class Mistake(NamedTuple):
    key: Key
    problem: str
    value: str | None = None


@dataclass
class Origins:
    """Where the keys came from."""

    file: str
    lines: dict[Key, int] = field(default_factory=dict)
    variables: dict[Key, str] = field(default_factory=dict)
    secrets: set[str] = field(default_factory=set)

    def refuse(self, mistakes: Iterable[Mistake]) -> SetupError:
        in_order = sorted(mistakes, key=lambda mistake: self._line(mistake.key))
        lines = list(dict.fromkeys(map(self._describe, in_order)))
        if len(lines) > MAX_SHOWN:
            lines[MAX_SHOWN:] = [f"{self.file}: and {len(lines) - MAX_SHOWN} more mistakes"]
        return SetupError("\n".join(lines))

    def _line(self, key: Key) -> int:
        return next((self.lines[outer] for outer in outwards(key) if outer in self.lines), 0)

    def _describe(self, mistake: Mistake) -> str:
        line = self._line(mistake.key)
        place = self.variables.get(mistake.key) or (f"{self.file}:{line}" if line else self.file)
        text = ": ".join(part for part in (place, spell(mistake.key), mistake.problem) if part)
        return f"{text} (got {mistake.value!r})" if self._may_show(mistake) else text

    def _may_show(self, mistake: Mistake) -> bool:
        value = mistake.value
        if not value or len(value) > 80 or "@" in value or _SECRET_KEYS.intersection(mistake.key):
            return False
        return not any(secret in value for secret in self.secrets if secret)


def outwards(key: Key) -> Iterator[Key]:
    """The key, then each key that encloses it."""
    return (key[:length] for length in range(len(key), 0, -1))


def spell(key: Key) -> str:
    """`routes[0].handler`. An odd key is cut short: in `{sasl.password=hunter2}` it holds the value too."""
    parts = (
        f"[{part}]" if isinstance(part, int) else "." + re.sub(r"(?s)[^\w.-].*", "...", part[:80])
        for part in key
    )
    return "".join(parts).removeprefix(".")
