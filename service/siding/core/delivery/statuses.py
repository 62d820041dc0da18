"""What an HTTP answer means."""

from collections.abc import Mapping
from datetime import UTC
from email.utils import parsedate_to_datetime

from siding.core.call import Cause, Failure

_CAUSES = {
    **dict.fromkeys((400, 413, 415, 422, 431), Cause.REJECTED),
    429: Cause.THROTTLED,
    **dict.fromkeys((502, 503, 504), Cause.UNAVAILABLE),
}
_REFINEMENTS = (Cause.DESERIALIZATION, Cause.VALIDATION)


class Statuses:
    def __init__(self, overrides: Mapping[int, str]) -> None:
        failing = {status: Cause(meaning) for status, meaning in overrides.items() if meaning != "done"}
        self._causes = _CAUSES | failing
        self.done = frozenset({*range(200, 300), *overrides} - failing.keys())

    def failure(self, status: int, words: str, refinement: str = "", retry_after: float = 0.0) -> Failure:
        """The failure that a status outside `done` stands for."""
        cause = self._causes.get(status, Cause.ERROR)
        if cause is Cause.REJECTED and refinement in _REFINEMENTS:
            cause = Cause(refinement)
        return Failure(cause, words.strip() or f"HTTP {status}", retry_after, status)


def seconds_to_wait(retry_after: str, wall_ms: int) -> float:
    """Reads a Retry-After value, in seconds or as an HTTP date. A senseless one asks for no wait."""
    try:
        seconds = float(retry_after)
    except ValueError:
        try:
            date = parsedate_to_datetime(retry_after)
            seconds = date.replace(tzinfo=date.tzinfo or UTC).timestamp() - wall_ms / 1000
        except (ValueError, OverflowError):
            return 0.0
    return seconds if seconds > 0 else 0.0
