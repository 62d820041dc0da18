"""The settings, once they are checked. Durations are seconds and sizes are bytes."""

from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, field_validator
from pydantic import ValidatorFunctionWrapHandler as Validate

from siding.config import values
from siding.config.client import Properties
from siding.config.values import EMPTY_IF_NULL, Duration
from siding.core.errors import SetupError
from siding.core.names import DEFAULT_TEMPLATES, Names
from siding.core.settings import DeliverySettings, RetrySettings

DEFAULT_DEADLINE = 30 * 60.0
Outcome = Literal[
    "done", "rejected", "deserialization", "validation", "throttled", "unavailable", "error", "timeout"
]
Statuses = dict[Annotated[int, Field(ge=200, le=599)], Outcome]


class Section(BaseModel):
    # Built on first use, and then only for the outermost model, to keep start-up short.
    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, hide_input_in_errors=True, defer_build=True
    )


class Handler(Section):
    url: values.HttpUrl | None = Field(default=None, repr=False)
    python: values.Function | None = None
    workers: int = Field(default=1, ge=1, le=64)
    headers: values.Headers = Field(default={}, repr=False)
    statuses: Annotated[Statuses, EMPTY_IF_NULL] = {}
    timeout: Duration = 30.0
    concurrency: int = Field(default=64, ge=1, le=10_000)
    rate: float | None = Field(default=None, gt=0)
    batch: int = Field(default=1, ge=1, le=10_000)
    release_after: Duration = 30.0


class Tier(Section):
    delay: Duration
    attempts: int = Field(default=1, ge=1, le=1000)

    def longest_wait(self, jitter: float) -> float:
        return self.delay * (1 + jitter)


class Outage(Section):
    after: int = Field(default=20, ge=1, le=10_000)
    patience: values.DurationOrZero = 300.0
    count_rejections: bool = False


class Schema(Section):
    avro: Path | None = None
    registry: values.HttpUrl | None = Field(default=None, repr=False)

    @field_validator("avro")
    @classmethod
    def _beside_the_file(cls, path: Path | None, info: ValidationInfo) -> Path | None:
        return path and (info.context or {}).get("directory", Path()) / path


class Templates(Section):
    retry: values.RetryTemplate = DEFAULT_TEMPLATES["retry"]
    due: values.Template = DEFAULT_TEMPLATES["due"]
    waiting: values.Template = DEFAULT_TEMPLATES["waiting"]
    dlq: values.Template = DEFAULT_TEMPLATES["dlq"]
    failed: values.Template = DEFAULT_TEMPLATES["failed"]
    state: values.Template = DEFAULT_TEMPLATES["state"]


class Topics(Section):
    create: bool = True
    partitions: Annotated[int, Field(ge=1, le=10_000)] | Literal["source"] = "source"
    retention: values.Retention = 14 * 86_400.0
    dlq_retention: values.Retention = None
    names: Annotated[Templates, EMPTY_IF_NULL] = Templates.model_construct()

    @field_validator("partitions", mode="wrap")
    @classmethod
    def _one_message(cls, value: Any, validate: Validate) -> Any:
        try:
            return validate(value)
        except ValueError:
            raise ValueError("expected source, or a number from 1 to 10000") from None


class Route(Section):
    topic: values.TopicName
    group: values.Label
    owner: values.Label | None = None
    start: Literal["earliest", "latest"] = "earliest"
    handler: Handler | None = None
    ordering: Literal["key", "partition", "none"] = "key"
    overtaking: bool = False
    tiers: list[Tier] = Field(default=["5s", "1m", "15m"], validate_default=True, max_length=20)
    jitter: float = Field(default=0.2, ge=0, le=1)
    deadline: Duration = Field(default=None, validate_default=True)
    retry_budget: float = Field(default=0.2, gt=0, le=1)
    outage: Outage | None = Outage.model_construct()
    max_record_bytes: values.Size = 10 * 2**20
    schema_: Schema | None = Field(default=None, alias="schema")
    topics: Annotated[Topics, EMPTY_IF_NULL] = Topics.model_construct()

    @property
    def label(self) -> str:
        """How commands and logs name the route, and what `--route` takes."""
        return f"{self.topic}:{self.group}"

    @property
    def keeps_order(self) -> bool:
        """Across retries, which takes the `waiting` topic."""
        return self.handler is not None and self.ordering != "none" and not self.overtaking

    @cached_property
    def names(self) -> Names:
        return Names.of(self.topic, self.group, dict(self.topics.names))

    @cached_property
    def retries(self) -> RetrySettings:
        delays = tuple(tier.delay for tier in self.tiers for _ in range(tier.attempts))
        return RetrySettings(self.names, delays, self.jitter, self.deadline)

    @property
    def delivery(self) -> DeliverySettings:
        """Only for a route with a handler."""
        handler, outage = self.handler, self.outage
        assert handler
        return DeliverySettings(
            ordering=self.ordering,
            keeps_order=self.keeps_order,
            batch=handler.batch,
            concurrency=handler.concurrency,
            rate=handler.rate,
            retry_budget=self.retry_budget,
            hold_after=outage.after if outage else None,
            hold_patience=outage.patience if outage else 0.0,
            count_rejections=bool(outage and outage.count_rejections),
            release_after=handler.release_after,
            max_record_bytes=self.max_record_bytes,
            has_schema=self.schema_ is not None,
        )

    @field_validator("tiers", mode="before")
    @classmethod
    def _expand_bare_delays(cls, tiers: Any) -> Any:
        if not isinstance(tiers, list):
            raise ValueError("expected a list such as [5s, 1m, 15m], or [] for no retries")
        return [tier if isinstance(tier, dict | Tier) else {"delay": tier} for tier in tiers]

    @field_validator("deadline", mode="before")
    @classmethod
    def _outlast_the_ladder(cls, deadline: Any, info: ValidationInfo) -> Any:
        if deadline is not None:
            return deadline
        tiers, jitter = info.data.get("tiers", []), info.data.get("jitter", 0)
        return max(DEFAULT_DEADLINE, sum(tier.longest_wait(jitter) * tier.attempts for tier in tiers))

    @field_validator("outage", mode="before")
    @classmethod
    def _switch(cls, outage: Any) -> Any:
        if isinstance(outage, dict | Outage):
            return outage
        if str(outage).lower() in ("false", "off", "no"):
            return None
        if str(outage).lower() in ("true", "on", "yes"):
            return {}
        raise ValueError("expected false, or a map such as {after: 20, patience: 5m}")


class Metrics(Section):
    listen: values.Listen = values.Address("127.0.0.1", 9464)


class Settings(Section):
    kafka: Annotated[Properties, EMPTY_IF_NULL] = Field(default={}, repr=False)
    metrics: Annotated[Metrics, EMPTY_IF_NULL] = Metrics.model_construct()
    drain_timeout: values.DurationOrZero = 20.0
    routes: list[Route]

    def select(self, route: str | None) -> list[Route]:
        """The routes that `--route TOPIC` or `--route TOPIC:GROUP` means: one, or all for None."""
        if route is None:
            return list(self.routes)
        found = [r for r in self.routes if route in (r.topic, r.label)]
        if len(found) != 1:
            choices = ", ".join(r.label for r in found or self.routes)
            matches = "several routes" if found else "no route"
            raise SetupError(f"--route {route!r} matches {matches}; choose one of {choices}")
        return found
