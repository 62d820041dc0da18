"""The series of /metrics. They are built at each scrape, so that counting costs a record next to nothing."""

from collections.abc import Iterator, Sequence
from itertools import accumulate

from prometheus_client import Metric
from prometheus_client.utils import floatToGoString

from siding.core.call import PERMANENT, Cause, Reason
from siding.core.record import Now
from siding.core.stats import Histogram, RouteStats
from siding.observe.gauges import Gauges
from siding.observe.snapshot import RouteSnapshot

_FAMILIES = {
    "partition_lag": ("gauge", "Records from the committed offset to the end of a source partition."),
    "partition_lag_seconds": ("gauge", "Age of the oldest unfinished record of a source partition."),
    "retry_overdue_seconds": ("gauge", "How late a partition of a tier or of the due topic is."),
    "locked_keys": ("gauge", "Keys of a source partition whose new records must wait for an earlier one."),
    "waiting_records": ("gauge", "Records of a source partition that wait behind their key."),
    "waiting_oldest_seconds": ("gauge", "How long the oldest of those has waited."),
    "deliveries": ("counter", "Deliveries that ended, by kind and by outcome."),
    "dead_letters": ("counter", "Records written to the DLQ."),
    "dlq_pending": ("gauge", "Dead letters that were neither replayed nor discarded."),
    "dlq_oldest_seconds": ("gauge", "Age of the oldest pending dead letter."),
    "attempts": ("histogram", "Attempts that a record took to be done or dead-lettered."),
    "attempts_max": ("gauge", "The highest attempt of the last five minutes."),
    "handler_seconds": ("histogram", "Duration of the handler's calls."),
    "crashes": ("counter", "Lone deliveries that killed the handler."),
    "forward_errors": ("counter", "Copies that the broker refused."),
    "lost_records": ("counter", "Records that were deleted from Kafka before Siding read them."),
    "kafka_silent_seconds": ("gauge", "Time since Kafka last answered this instance's questions."),
    "route_state": ("gauge", "1 for the state that the route is in."),
    "route_info": ("gauge", "Always 1; carries the route's owner."),
}
_STATES = ("running", "held", "unreachable", "paused", "stopped")
# Series that exist from the start, so that their first rise is seen as one.
_DELIVERIES = {(kind, outcome): 0 for kind in ("first", "retry", "replay") for outcome in ("done", *Cause)}
_DEAD_LETTERS: dict[tuple[str, str], int] = {
    (cause, reason): 0
    for cause in Cause
    for reason in Reason
    if reason is Reason.UNCOPYABLE or (reason is Reason.PERMANENT) == (cause in PERMANENT)
}

Sample = tuple[str, str, dict[str, object], float]  # family, suffix, labels, value


def collect(routes: Sequence[RouteSnapshot], gauges: Gauges, now: Now) -> list[Metric]:
    families = {name: Metric(f"siding_{name}", text, kind) for name, (kind, text) in _FAMILIES.items()}
    for route in routes:
        of_route = {"group": route.config.group, "topic": route.config.topic}
        for family, suffix, labels, value in (*_gauges(route, gauges, now), *_counts(route.stats, now)):
            texts = {name: str(label) for name, label in labels.items()}
            families[family].add_sample(f"siding_{family}{suffix}", of_route | texts, value)
    return list(families.values())


def _gauges(route: RouteSnapshot, gauges: Gauges, now: Now) -> Iterator[Sample]:
    def age(time: int | None) -> float:
        return max(now.wall_ms - time, 0) / 1000 if time and time > 0 else 0.0

    names = route.config.names
    yield "route_info", "", {"owner": route.config.owner or ""}, 1
    yield "kafka_silent_seconds", "", {}, now.steady - gauges.kafka_answered_at
    for state in _STATES if route.state else ():
        yield "route_state", "", {"state": state}, float(state == route.state)
    due_times = dict(route.tiers)
    for tp, lag in sorted(gauges.lags(route).items()):
        head = lag.head
        if tp.topic == names.source:
            yield "partition_lag", "", {"partition": tp.partition}, lag.records
            yield "partition_lag_seconds", "", {"partition": tp.partition}, age(head and head.timestamp)
        else:
            due_times[tp] = head and head.due_at
    for tp, due_at in due_times.items():
        yield (
            "retry_overdue_seconds",
            "",
            {"queue": names.queue(tp.topic), "partition": tp.partition},
            age(due_at),
        )
    for number, waiting in sorted(route.waiting.items()):
        yield "locked_keys", "", {"partition": number}, waiting.keys
        yield "waiting_records", "", {"partition": number}, waiting.records
        yield "waiting_oldest_seconds", "", {"partition": number}, age(waiting.since)
    if pending := gauges.pending.get(route.config.label):
        yield "dlq_pending", "", {}, pending.records
        yield "dlq_oldest_seconds", "", {}, age(pending.oldest_ms)


def _counts(stats: RouteStats, now: Now) -> Iterator[Sample]:
    for (kind, outcome), count in {**_DELIVERIES, **stats.deliveries}.items():
        yield "deliveries", "_total", {"kind": kind, "outcome": outcome}, count
    for (cause, reason), count in {**_DEAD_LETTERS, **stats.dead_letters}.items():
        yield "dead_letters", "_total", {"cause": cause, "reason": reason}, count
    for error, count in stats.forward_errors.items():
        yield "forward_errors", "_total", {"error": error}, count
    for queue, count in stats.lost.items():
        yield "lost_records", "_total", {"queue": queue}, count
    yield "crashes", "_total", {}, stats.crashes
    yield "attempts_max", "", {}, stats.most_attempts(now.steady)
    yield from _histogram("attempts", stats.attempts)
    yield from _histogram("handler_seconds", stats.handler_seconds)


def _histogram(family: str, histogram: Histogram) -> Iterator[Sample]:
    for bound, count in zip((*histogram.bounds, float("inf")), accumulate(histogram.counts), strict=True):
        yield family, "_bucket", {"le": floatToGoString(bound)}, count
    yield family, "_count", {}, sum(histogram.counts)
    yield family, "_sum", {}, histogram.sum
