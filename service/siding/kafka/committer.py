"""Stores partitions' checkpoints as a group's commits."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Iterable

from siding.core.progress import checkpoint
from siding.core.progress.partition import Partition
from siding.kafka.commits import Commits
from siding.kafka.errors import KafkaUnavailable

LAST_COMMIT_SECONDS = 5.0
RETRY_SECONDS = 0.1
# These come with every rebalance or change of leader, and mean that nothing was stored.
PASSING = (
    *("REBALANCE_IN_PROGRESS", "ILLEGAL_GENERATION", "STALE_MEMBER_EPOCH", "_ASSIGNMENT_LOST"),
    *("NOT_LEADER_FOR_PARTITION", "UNKNOWN_TOPIC_OR_PART", "LEADER_NOT_AVAILABLE"),
)
_PARTITION_GONE = ("_ASSIGNMENT_LOST", "UNKNOWN_MEMBER_ID", "FENCED_MEMBER_EPOCH")
_DOUBT_SECONDS = 15.0


class Committer:
    def __init__(self, store: Callable[[Commits], Awaitable[None]]) -> None:
        self._store = store
        self._time = asyncio.get_running_loop().time
        self._metadata_limit = checkpoint.MAX_CHARACTERS
        self._failed_at = -math.inf

    async def commit(self, partitions: Iterable[Partition], closing: bool = False) -> None:
        """Commits those that have changed."""
        # A recovering broker may still store a commit that timed out, over a newer one.
        in_doubt = self._time() < self._failed_at + _DOUBT_SECONDS
        taken = {p: p.checkpoint(closing) for p in partitions if closing or in_doubt or not p.is_committed()}
        changed = {p: now for p, now in taken.items() if in_doubt or now != p.committed}
        if not changed:
            return
        commits = {
            p.tp: (now.offset, checkpoint.encode(now, p.topic_id, self._metadata_limit))
            for p, now in changed.items()
        }
        try:
            await self._store(commits)
        except KafkaUnavailable as trouble:
            if trouble.code not in PASSING:
                self._failed_at = self._time()
            if trouble.code == "OFFSET_METADATA_TOO_LARGE":
                self._metadata_limit = max(len(metadata) for _, metadata in commits.values()) // 2
            raise
        for partition, now in changed.items():
            partition.committed = now

    async def commit_last(self, partitions: list[Partition]) -> None:
        """Marks them closed, and keeps trying for a while."""
        deadline = None
        while True:
            try:
                return await self.commit(partitions, closing=True)
            except KafkaUnavailable as trouble:
                # From the first failure: a commit waits out a whole rebalance, and is then refused as stale.
                deadline = deadline or self._time() + LAST_COMMIT_SECONDS
                if trouble.code in _PARTITION_GONE or self._time() > deadline:
                    raise
            await asyncio.sleep(RETRY_SECONDS)
