"""When a group commits, and which partitions."""

import math
from collections.abc import Mapping
from enum import Enum, auto
from typing import NamedTuple, Protocol

from siding.core.progress import checkpoint
from siding.core.progress.checkpoint import Checkpoint
from siding.core.progress.partition import Partition, Phase

COMMIT_INTERVAL = 1.0
_RETRY_SECONDS = 0.1
# A recovering broker may still store a commit that timed out, over a newer one. So after such a failure,
# a partition is committed at every interval for this long, whether it has changed or not.
_DOUBT_SECONDS = 15.0
# Kafka expires a commit that is not renewed: after a week by default, and after a minute at the least.
_RENEW_SECONDS = 30.0
_RENEWED_AT_ONCE = 200


class Refusal(Enum):
    """Why a partition's commit failed."""

    REBALANCING = auto()  # nothing was stored, and the next try may succeed
    HOPELESS = auto()  # the partition is another's, or its topic is denied
    TOO_LARGE = auto()
    UNKNOWN = auto()  # it may or may not have been stored


class CommitError(NamedTuple):
    refusal: Refusal
    text: str


class _Owner(Protocol):
    @property
    def commits_hold(self) -> bool: ...


class Committer:
    """Has one commit in flight at a time, because the Kafka client can reorder them."""

    def __init__(self, session_timeout: float) -> None:
        self._session_timeout = session_timeout
        self._in_flight: dict[Partition, Checkpoint] = {}
        self._sent_at = self._next_at = self._retry_at = 0.0
        self._confirmed_at = -math.inf  # when Kafka was last known to take this member's commits
        self._in_doubt: dict[Partition, float] = {}  # each with the end of the doubt
        self._metadata_limit = checkpoint.MAX_CHARACTERS

    def hurry(self) -> None:
        self._next_at = 0.0

    def can_commit(self, now: float) -> bool:
        """False after a whole session timeout without a commit: the partitions may be another's by now."""
        return now - self._confirmed_at < self._session_timeout

    def wait(self, now: float) -> float | None:
        """Seconds until the next commit, unless one is in flight."""
        return None if self._in_flight else max(self._next_at, self._retry_at) - now

    def start(self, partitions: Mapping[Partition, _Owner], now: float) -> dict[Partition, tuple[int, str]]:
        """The offsets and metadata to commit now, if it is time."""
        if self._in_flight or now < max(self._next_at, self._retry_at):
            return {}
        # On the whole second, so that the commits of all groups wake the process once.
        self._next_at = (now // COMMIT_INTERVAL + 1) * COMMIT_INTERVAL
        self._in_flight, self._sent_at = self._checkpoints(partitions, now), now
        if not self._in_flight:
            self._confirmed_at = now
        return {p: (current.offset, self._metadata(p)) for p, current in self._in_flight.items()}

    def end(self, errors: Mapping[Partition, CommitError], now: float) -> dict[Partition, Checkpoint]:
        """Returns what was sent."""
        if len(errors) < len(self._in_flight):
            self._confirmed_at = self._sent_at
        if too_large := [p for p, error in errors.items() if error.refusal is Refusal.TOO_LARGE]:
            self._metadata_limit = max(len(self._metadata(partition)) for partition in too_large) // 2
        for partition, error in errors.items():
            if error.refusal is Refusal.UNKNOWN:
                self._in_doubt[partition] = now + _DOUBT_SECONDS
            if error.refusal is not Refusal.HOPELESS:
                self._next_at, self._retry_at = 0.0, now + _RETRY_SECONDS
        sent, self._in_flight = self._in_flight, {}
        return sent

    def _checkpoints(self, partitions: Mapping[Partition, _Owner], now: float) -> dict[Partition, Checkpoint]:
        """Of the partitions that have changed, and of those that must be committed though they have not."""
        self._in_doubt = {p: until for p, until in self._in_doubt.items() if until > now}
        # After a freeze, only a commit can show that this member is still in the group.
        renew_before = now - _RENEW_SECONDS if self.can_commit(now) else math.inf
        checkpoints, renewals = {}, _RENEWED_AT_ONCE
        for partition, owner in partitions.items():
            held, forced = owner.commits_hold, partition in self._in_doubt
            if renewals and partition.committed_at < renew_before:
                forced, renewals = True, renewals - 1
            if forced or not partition.is_at_rest(held):
                current = partition.checkpoint(held)
                if forced or current != partition.committed or partition.phase is Phase.CLOSING:
                    checkpoints[partition] = current
        return checkpoints

    def _metadata(self, partition: Partition) -> str:
        return checkpoint.encode(self._in_flight[partition], partition.topic_id, self._metadata_limit)
