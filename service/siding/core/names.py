"""The topics and consumer groups of a route."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from siding.core.units import format_duration, parse_duration

DEFAULT_TEMPLATES = {
    "retry": "{topic}.{group}.retry.{delay}",
    "due": "{topic}.{group}.due",
    "waiting": "{topic}.{group}.waiting",
    "dlq": "{topic}.{group}.dlq",
    "failed": "{topic}.{group}.failed",
    "state": "{topic}.{group}.state",
}


@dataclass(frozen=True, slots=True)
class Names:
    source: str
    group: str
    due: str
    waiting: str
    dlq: str
    failed: str
    state: str
    retry_prefix: str
    retry_suffix: str

    @classmethod
    def of(cls, topic: str, group: str, templates: Mapping[str, str] = DEFAULT_TEMPLATES) -> Self:
        """Fill in the templates; a kind of topic that has none takes its default."""
        parts = {**DEFAULT_TEMPLATES, **templates}
        parts["retry_prefix"], _, parts["retry_suffix"] = parts.pop("retry").partition("{delay}")
        return cls(topic, group, **{k: part.format(topic=topic, group=group) for k, part in parts.items()})

    def retry(self, delay: float) -> str:
        return f"{self.retry_prefix}{format_duration(delay)}{self.retry_suffix}"

    def delay_of(self, topic: str) -> float | None:
        """The delay of a retry topic of this route, configured or not; None for any other topic."""
        if not topic.startswith(self.retry_prefix):
            return None
        try:
            delay = parse_duration(topic.removeprefix(self.retry_prefix).removesuffix(self.retry_suffix))
        except ValueError:
            return None
        return delay if self.retry(delay) == topic else None

    def queue(self, topic: str) -> str | None:
        """What metrics call a topic that the route reads: its kind, or a tier's delay."""
        if (delay := self.delay_of(topic)) is not None:
            return format_duration(delay)
        kinds = {self.waiting: "waiting", self.due: "due", self.failed: "failed", self.source: "source"}
        return kinds.get(topic)

    def tiers_among(self, sorted_topics: Sequence[str]) -> list[str]:
        """Those of the topics that fit the retry template. Sorted, they need not all be looked at."""
        first = bisect_left(sorted_topics, self.retry_prefix)
        last = bisect_left(sorted_topics, self.retry_prefix + "\x7f")
        return [topic for topic in sorted_topics[first:last] if self.delay_of(topic) is not None]

    def own_group(self, job: str) -> str:
        return f"{self.group}.siding.{job}"
