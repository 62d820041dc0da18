"""What has gone wrong with topics and groups, as the drivers notice it. The supervisor acts on it."""

import asyncio
from collections.abc import Iterable
from typing import Literal, NamedTuple

from siding.core.errors import SidingError
from siding.kafka.errors import NoPermission


class Permission(NamedTuple):
    operation: str
    resource: Literal["topic", "group"]
    name: str


class Faults:
    def __init__(self) -> None:
        self.noticed = asyncio.Event()
        self._denied: dict[Permission, str] = {}
        self._doubted: set[str] = set()
        self._rebalanced = False

    def failed(self, operation: str, topic: str, error: SidingError) -> None:
        if isinstance(error, NoPermission):
            self.denied(Permission(operation, "topic", topic), error)
        else:
            self.doubt([topic])

    def denied(self, permission: Permission, error: SidingError) -> None:
        self._denied[permission] = str(error)
        self.noticed.set()

    def doubt(self, topics: Iterable[str]) -> None:
        """These may have changed, and should be described soon."""
        self._doubted.update(topics)

    def rebalanced(self) -> None:
        """A source may have grown."""
        self._rebalanced = True

    def take(self) -> tuple[dict[Permission, str], set[str], bool]:
        taken = self._denied, self._doubted, self._rebalanced
        self._denied, self._doubted, self._rebalanced = {}, set(), False
        self.noticed.clear()
        return taken
