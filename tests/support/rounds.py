"""How often a group has rebalanced, by the broker's own count. The admin client does not tell it."""

import struct

from tests.support.topics import Topic

# Types of record in __consumer_offsets.
CLASSIC_GROUP, CONSUMER_GROUP = 2, 3


class Rounds:
    """`rounds(groups)` gives each one's generation, or its epoch under the consumer protocol.

    It reads what the broker records from now on.
    """

    def __init__(self, kafka):
        self._log = Topic(kafka, "__consumer_offsets")
        self._starts = self._log.end_offsets()

    def __call__(self, groups):
        keys = {
            struct.pack(">hh", kind, len(group)) + group.encode(): (kind, group)
            for kind in (CLASSIC_GROUP, CONSUMER_GROUP)
            for group in groups
        }
        counts = {}
        for record in self._log.read(starts=self._starts):
            if record.value and record.key in keys:
                kind, group = keys[record.key]
                # The value's version comes first, and in a classic group the protocol's type after it.
                at = 4 + struct.unpack_from(">h", record.value, 2)[0] if kind == CLASSIC_GROUP else 2
                [counts[group]] = struct.unpack_from(">i", record.value, at)
        return counts
