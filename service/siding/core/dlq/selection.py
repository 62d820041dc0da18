"""Which dead letters an operator means."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from siding.core import headers
from siding.core.dlq.dead_letter import DeadLetter, DeadLetterId


@dataclass(frozen=True)
class Selection:
    """A letter must meet every condition that is set. Times are epoch milliseconds."""

    since: int | None = None
    until: int | None = None
    causes: Sequence[str] = ()
    reasons: Sequence[str] = ()
    error: str | None = None  # found anywhere, in any case; `*` stands for any text
    key: str | None = None  # the whole key, as text or as `0x` and hex digits
    ids: Sequence[DeadLetterId] = ()
    limit: int | None = None  # the oldest so many
    ends: Mapping[int, int] | None = None  # by partition: leaves out what arrived after a preview

    @property
    def looks_inside(self) -> bool:
        """Whether a letter has to be read to tell if it is meant."""
        texts_and_times = (self.since, self.until, self.error, self.key)
        return bool(self.causes or self.reasons) or any(field is not None for field in texts_and_times)

    @property
    def keys(self) -> set[bytes]:
        """The bytes that `key` may stand for; none if it is unset."""
        if self.key is None:
            return set()
        keys = {self.key.encode(errors="surrogateescape")}
        if self.key.startswith("0x"):
            with suppress(ValueError):
                keys.add(bytes.fromhex(self.key[2:]))
        return keys

    def among(self, letters: list[DeadLetter]) -> list[DeadLetter]:
        """Applies the conditions that look inside."""
        if keys := self.keys:
            letters = [letter for letter in letters if letter.key in keys]
        if self.since is not None:
            letters = [letter for letter in letters if letter.timestamp >= self.since]
        if self.until is not None:
            letters = [letter for letter in letters if letter.timestamp < self.until]
        for name, words in (("siding-cause", self.causes), ("siding-reason", self.reasons)):
            if wanted := {word.encode() for word in words}:
                letters = [letter for letter in letters if letter.named.get(name) in wanted]
        if self.error is not None:
            # Atomic groups keep a search with many stars linear.
            pattern = "".join(f"(?>.*?{_pattern_of(piece)})" for piece in self.error.split("*"))
            found = re.compile(pattern, re.IGNORECASE | re.DOTALL).match
            letters = [letter for letter in letters if found(headers.text(letter.named.get("siding-error")))]
        return letters


def _pattern_of(text: str) -> str:
    """Errors are shown with escapes such as `\\n`, so one of those also stands for its character."""
    parts = re.split(r"(\\(?:[nrt]|x[0-9a-f]{2}|u[0-9a-f]{4}))", text)
    return "".join(f"(?:{re.escape(p)}|{p})" if index % 2 else re.escape(p) for index, p in enumerate(parts))
