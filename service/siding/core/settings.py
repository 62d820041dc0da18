"""A route's settings, as far as the core needs them. docs/configuration.md says what each means."""

from dataclasses import dataclass

from siding.core.names import Names


@dataclass(frozen=True)
class RetrySettings:
    names: Names
    delays: tuple[float, ...]  # one for each retry: a tier with three attempts stands here three times
    jitter: float
    deadline: float

    @property
    def gather_seconds(self) -> float:
        """Copies that are going to wait anyway are written together, which costs far less than one by one."""
        return min(max(min(self.delays, default=0) / 20, 0.05), 0.1)


@dataclass(frozen=True)
class DeliverySettings:
    ordering: str
    keeps_order: bool  # across retries too
    batch: int
    concurrency: int
    rate: float | None
    retry_budget: float
    hold_after: int | None  # None: the route never holds
    hold_patience: float
    count_rejections: bool
    release_after: float
    max_record_bytes: int
    has_schema: bool
