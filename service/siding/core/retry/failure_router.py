"""A route without a handler: sorts the failures that the application writes to `failed`."""

from collections.abc import Callable

from siding.core import headers
from siding.core.call import Cause, Failure
from siding.core.delivery.statuses import seconds_to_wait
from siding.core.names import Names
from siding.core.progress.group import Group
from siding.core.progress.partition import Partition
from siding.core.progress.reader import Reader, ReaderActions
from siding.core.record import History, Now, Record
from siding.core.retry.policy import Policy
from siding.core.settings import RetrySettings
from siding.core.stats import RouteStats

_CAUSES = {cause.encode(): cause for cause in Cause}


class FailureRouter(Reader[ReaderActions]):
    def __init__(
        self, settings: RetrySettings, group: Group, stats: RouteStats, random: Callable[[], float]
    ) -> None:
        super().__init__(group, ReaderActions, settings.gather_seconds)
        self.names = settings.names
        self.stats[self.names] = self._stats = stats
        self._policy = Policy(settings, random)

    def start(self) -> None:
        self.group.subscribe(self.names.failed, self)
        self._actions.wake.append(self.group)

    def stop(self, drain_timeout: float) -> None:
        self.group.unsubscribe(self.names.failed, drain_timeout)
        self._actions.wake.append(self.group)

    def _arrived(self, partition: Partition, records: list[Record], now: Now) -> None:
        for record in records:
            failure = take_failure(record, self.names, now.wall_ms)
            self._stats.failed(record, failure.cause, now.steady)
            self._write_soon(self._policy.charge(record, failure, now.wall_ms), now)


def take_failure(record: Record, names: Names, wall_ms: int) -> Failure:
    """Gives the record its history, leaves it only the user's headers, and returns what went wrong."""
    named = headers.take_own(record)
    history = headers.read(named, record)
    if history.topic not in (names.source, names.failed, names.due):
        # The source record carried another route's headers, and the application passed them on.
        history = History(record.partition.topic, record.partition.number, record.offset, record.timestamp)
    elif headers.text(named.get("siding-group")) not in ("", names.group):
        history = History(history.topic, history.partition, history.offset, history.timestamp)
    history.stub = False
    record.history = history
    retry_after = named.get("siding-retry-after")
    return Failure(
        _CAUSES.get(named.get("siding-cause") or b"", Cause.ERROR),
        headers.text(named.get("siding-error")),
        seconds_to_wait(headers.text(retry_after), wall_ms) if retry_after else 0.0,
    )
