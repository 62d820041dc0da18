"""How much the locks of all partitions may take in one process."""

PROCESS_BYTES = 112 << 20
_CACHE_SHARE = 0.6  # the cache takes only what the locks leave free of this


class LockMemory:
    def __init__(self, limit: int = PROCESS_BYTES) -> None:
        self._limit = limit
        self.cached = 0
        self._used = 0
        self._by_partition: dict[object, int] = {}

    @property
    def may_cache(self) -> bool:
        return self.cached + self._used < self._limit * _CACHE_SHARE

    def update(self, partition: object, used: int) -> None:
        self._used += used - self._by_partition.pop(partition, 0)
        if used:
            self._by_partition[partition] = used

    def may_grow(self, partition: object) -> bool:
        """Past the limit, only a partition with less than an even share may."""
        return self._used <= self._limit or (
            self._by_partition.get(partition, 0) < self._limit / len(self._by_partition)
        )
