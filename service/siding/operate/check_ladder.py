"""What a route does with a record, in plain words."""

from itertools import accumulate
from urllib.parse import urlsplit

from siding.config.models import Route, Tier
from siding.core.units import format_duration

_ORDERS = {"key": "in order for each key", "partition": "in order for each partition", "none": "in any order"}


def ladder(route: Route) -> list[str]:
    names, lines = route.names, [_delivery(route)]
    if route.handler and route.schema_:
        against = route.schema_.avro.name if route.schema_.avro else "its schema in the registry"
        lines.append(f"A value that does not fit {against} goes to the DLQ at once.")
    elif route.schema_:
        lines.append("Without a handler nothing is checked against the schema; it only decodes dead letters.")
    if not route.tiers:
        return [*lines, f"There are no retries: a record that fails goes to {names.dlq}.", *_hold(route)]
    attempt = 2
    for tier in route.tiers:
        lines.append(_rung(route, tier, attempt))
        attempt += tier.attempts
    return [
        *lines,
        f"Retries come back through {names.due}.",
        *_order(route),
        f"An error or timeout at attempt {attempt - 1}, or a rejection at any, goes to {names.dlq}.",
        f"Unavailable or throttled repeats the last tier. Any failure {_span(route.deadline)} "
        "after the first goes to the DLQ.",
        *_cut_short(route),
        *_hold(route),
    ]


def _delivery(route: Route) -> str:
    handler = route.handler
    if handler is None:
        return f"Attempt 1 is the application's own; it writes what fails to {route.names.failed}."
    # A URL's user, path and query may each be a secret.
    url = urlsplit(handler.url or "")
    target = handler.python or f"{url.scheme}://{url.netloc.rpartition('@')[2]}"
    batches = f" in batches of up to {handler.batch}" if handler.batch > 1 else ""
    return (
        f"Attempt 1 goes to {target}{batches}, {_ORDERS[route.ordering]}, "
        f"and may take {format_duration(handler.timeout)}."
    )


def _order(route: Route) -> list[str]:
    if not route.handler:
        return ["Without a handler, order cannot be kept: later records overtake one that failed."]
    if route.keeps_order:
        return [
            f"Later records of the same {route.ordering} wait in {route.names.waiting} until it is finished."
        ]
    if route.ordering != "none":
        return [f"Meanwhile, later records of the same {route.ordering} overtake the one that failed."]
    return []


def _rung(route: Route, tier: Tier, first: int) -> str:
    which = (
        f"Attempts {first} to {first + tier.attempts - 1} each" if tier.attempts > 1 else f"Attempt {first}"
    )
    longest = f" to {_span(tier.longest_wait(route.jitter))}" if route.jitter else ""
    verb = "wait" if tier.attempts > 1 else "waits"
    return f"{which} {verb} {_span(tier.delay)}{longest} in {route.names.retry(tier.delay)}."


def _cut_short(route: Route) -> list[str]:
    waits = [tier.delay for tier in route.tiers for _ in range(tier.attempts)]
    # The last wait is left out: a failure after it ends the ladder anyway.
    for attempt, waited in enumerate(accumulate(waits[:-1]), 2):
        if waited >= route.deadline:
            return [f"So the deadline cuts the ladder short: no record gets beyond attempt {attempt}."]
    return []


def _hold(route: Route) -> list[str]:
    if not route.handler:
        return []
    if not route.outage:
        return ["Holding is off: a handler that fails everything sends everything to the DLQ."]
    return [f"After {route.outage.after} failures in a row the route holds, until a record succeeds."]


def _span(seconds: float) -> str:
    """`1m12s`, where the largest whole unit would give `72s`."""
    for unit in (86_400, 3600, 60):
        whole, rest = divmod(round(seconds), unit)
        if whole:
            return format_duration(whole * unit) + (_span(rest) if rest else "")
    return format_duration(seconds)
