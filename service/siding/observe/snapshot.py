"""One route as it stands at a moment, for the metrics. Nothing in it changes afterwards."""

from collections.abc import Mapping
from typing import NamedTuple

from siding.config import models
from siding.core.order.locks import Locks
from siding.core.record import TopicPartition
from siding.core.state import State
from siding.core.stats import RouteStats
from siding.observe.lag import Lag


class Waiting(NamedTuple):
    keys: int
    records: int
    since: int | None

    @classmethod
    def of(cls, locks: Locks) -> "Waiting":
        return cls(len(locks.keys), locks.waiting, locks.waiting_since())


class RouteSnapshot(NamedTuple):
    config: models.Route
    stats: RouteStats
    state: str | None  # None for a scheduler alone, unless it is stopped
    is_router: bool
    owned: dict[TopicPartition, Lag] | None  # of the source and `due`; None while outside the route's group
    tiers: dict[TopicPartition, int | None]  # when the first unfinished record of each was to leave
    waiting: dict[int, Waiting]  # by partition
    decisions: State
    first_offsets: Mapping[int, int]
