"""What an exception from the function means."""

import traceback
from datetime import timedelta

from siding.api import Reject, Retry
from siding.core.call import Cause, Failure
from siding.handlers.python.channel import Failed

_MAX_ERROR = 2000
_MAX_TRACEBACK = 16_000
_MAX_WAIT = 1e9


def failed(number: int, error: BaseException) -> Failed:
    if isinstance(error, Reject):
        return Failed(number, Failure(Cause.REJECTED, _words(error)))
    if isinstance(error, Retry):
        return Failed(number, Failure(Cause.UNAVAILABLE, _words(error), _seconds(error.after)))
    frames = error.__traceback__ and error.__traceback__.tb_next  # the first frame is the worker's own
    text = "".join(traceback.format_exception(type(error), error, frames)).rstrip()
    return Failed(number, Failure(Cause.ERROR, last_line(error)), _fit(text, _MAX_TRACEBACK))


def last_line(error: BaseException) -> str:
    """The exception's type and message, as its traceback ends."""
    return _fit("".join(traceback.format_exception_only(error)).strip(), _MAX_ERROR)


def _words(error: Exception) -> str:
    return last_line(error).partition(": ")[2]


def _seconds(after: object) -> float:
    """The wait often comes straight from another service's answer, so a senseless one counts as none."""
    try:
        seconds = after.total_seconds() if isinstance(after, timedelta) else float(after)  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError):
        return 0.0
    return min(seconds, _MAX_WAIT) if seconds > 0 else 0.0


def _fit(text: str, limit: int) -> str:
    if len(text) > limit:
        text = f"{text[: limit // 2]} ... {text[-limit // 2 :]}"
    return text.encode(errors="backslashreplace").decode()
