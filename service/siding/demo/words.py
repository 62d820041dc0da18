"""What the demo says: its captions, the story of an order, and the final count."""

from collections import Counter

from rich.text import Text

from siding.config.models import Route
from siding.core.stats import RouteStats
from siding.demo.journal import Journal, Journey
from siding.demo.shop import ORDER_WITH_EVENTS

TITLE = Text.assemble(("Siding", "bold"), ": one bad record no longer stalls its partition")


def caption(journal: Journal, down: bool, held: bool) -> str:
    """Each takes two lines, so that the view keeps its shape."""
    if down and not held:
        return (
            "Now for an outage: the application answers 503 to every order. With retry "
            "topics alone, the whole stream would drain into the DLQ."
        )
    if held:
        return (
            "Everything fails, so this is an outage, not poison. Siding holds: orders stay "
            "where they are, none is dead-lettered, and one is tried each second."
        )
    if journal.was_held:
        return (
            "The application is back, and its first success ended the hold. The waiting "
            "orders go through, and the outage put none of them in the DLQ."
        )
    if any(journey.dead_for for journey in journal.troubled.values()):
        return (
            "An order that is rejected, or fails every retry, goes to the dead-letter queue "
            "(DLQ), where you can inspect and replay it. The others keep flowing."
        )
    if journal.events_waited:
        return (
            f"Order {ORDER_WITH_EVENTS} has later events. They wait in Kafka until it has passed, and then "
            "arrive in order. No other order waits for it."
        )
    return (
        "Siding posts each order from Kafka to your application. One that fails steps "
        "aside to wait in a retry topic, so the orders behind it keep flowing."
    )


def story(journey: Journey, held: bool) -> Text:
    steps: list[Text] = []
    for attempt, statuses in journey.answers.items():
        if statuses[0] != 200:
            steps.append(Text(f"{'' if steps else 'failed: '}{statuses[0]}", "red"))
        if len(statuses) > 1 or (held and not journey.ended and attempt not in journey.waits):
            steps.append(Text("held in place", "magenta"))
        if attempt in journey.waits:
            steps.append(Text(f"waits {journey.waits[attempt]}", "yellow"))
    if journey.done_on:
        steps.append(Text(f"done on attempt {journey.done_on}", "green"))
    elif journey.dead_for:
        steps.append(Text("DLQ: rejected, never retried" if len(steps) == 1 else "DLQ", "bold red"))
    return Text.assemble((f"order {journey.number:<4}", "bold"), Text(" → ").join(steps))


def story_of_events(journal: Journal) -> Text:
    if not journal.events_waited:
        return Text()
    steps = [Text(f"its events {' and '.join(journal.events_waited)} wait for it", "yellow")]
    steps += [Text(f"{event} done", "green") for event in journal.events_done]
    return Text.assemble((f"order {ORDER_WITH_EVENTS:<4}", "bold"), Text(" → ").join(steps))


def final_count(journal: Journal, route: Route, stats: RouteStats) -> Text:
    """The successes are the router's own count; the rest is read from the topics."""
    reasons = Counter(journey.dead_for for journey in journal.troubled.values())
    rows = [
        (stats.deliveries["first", "done"], "done on the first attempt", "green"),
        (stats.deliveries["retry", "done"], "done on a retry", "green"),
        (reasons["permanent"], "in the DLQ, rejected by the application", "red"),
        (reasons["attempts"], "in the DLQ, after every retry failed", "red"),
        (len(journal.unfinished) + journal.events_waiting, "still waiting", "yellow"),
    ]
    return Text("\n").join(
        [
            Text(),
            Text(f"{journal.written(route.topic):>5} records went into Kafka", "bold"),
            *(Text.assemble((f"{count:>5} ", style), words) for count, words, style in rows),
        ]
    )
