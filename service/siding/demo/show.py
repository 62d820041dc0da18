"""Runs the demo: orders, one outage, the view, and the final count."""

import asyncio
import signal
import time
from contextlib import closing

from msgspec import json
from rich.console import Console

from siding import tasks
from siding.config.load import parse
from siding.core.retry.forward import Copy
from siding.demo import shop, words
from siding.demo.journal import Journal
from siding.demo.screens import LiveScreen, PlainScreen
from siding.kafka.client.factory import ClientFactory
from siding.kafka.clients import KafkaClients
from siding.kafka.embedded import EmbeddedBroker, EmbeddedCluster
from siding.runtime.running_route import ROLES
from siding.runtime.supervisor import Supervisor

_TIERS = ["1s", "2s", "4s"]
_ROUTE = {"topic": "orders", "group": "billing", "tiers": _TIERS, "outage": {"after": 5}}
_ORDERS_PER_SECOND = 10
# In seconds from the first order. It comes once an order has been through every tier.
_OUTAGE_START, _OUTAGE_END = 10.0, 14.0
_RECOVERY_SECONDS = 2.0
_FRAME_SECONDS = 0.06


class Demo:
    def __init__(self, seconds: int) -> None:
        self._seconds = seconds
        self._journal = Journal(_TIERS)
        self._application = shop.Application(self._journal.answered)
        self._interrupted = False
        self._began = 0.0

    async def run(self) -> None:
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, setattr, self, "_interrupted", True)
        broker = EmbeddedBroker()
        handler = {"url": self._application.listen()}
        settings = parse({"kafka": broker.properties, "routes": [_ROUTE | {"handler": handler}]})
        [route] = settings.routes
        factory = ClientFactory(settings.kafka)
        kafka = KafkaClients(factory, EmbeddedCluster(factory, broker), route.names.own_group("read"))
        supervisor = Supervisor(kafka, ROLES, settings.drain_timeout)
        await supervisor.apply([route])

        self._began = time.monotonic()
        journal, console = self._journal, Console(highlight=False)
        traffic = tasks.spawn(self._send_orders(kafka, route.topic))
        screen = LiveScreen(console, journal) if console.is_interactive else PlainScreen(journal)
        with closing(screen):
            over = False
            while not over:
                await asyncio.sleep(_FRAME_SECONDS)
                if over := traffic.done() and (
                    self._interrupted or not (journal.unfinished or journal.events_waiting)
                ):
                    await supervisor.stop()
                await journal.catch_up(kafka, route)
                [snapshot] = supervisor.snapshots()
                held = snapshot.state == "held"
                journal.was_held |= held
                clock = f"{min(self._elapsed(), self._seconds):.0f}/{self._seconds} s, Ctrl-C ends"
                screen.draw(self._application.down, held, clock)
        console.print(words.final_count(journal, route, snapshot.stats))

    async def _send_orders(self, kafka: KafkaClients, topic: str) -> None:
        has_outage = self._seconds >= _OUTAGE_END + _RECOVERY_SECONDS
        for number in range(1, self._seconds * _ORDERS_PER_SECOND + 1):
            at = (number - 1) / _ORDERS_PER_SECOND
            await asyncio.sleep(at - self._elapsed())
            if self._interrupted:
                return
            self._application.down = has_outage and _OUTAGE_START <= at < _OUTAGE_END
            # The story of an order that fails is told before the outage, or before the end.
            limit = _OUTAGE_START if has_outage and at < _OUTAGE_END else self._seconds
            order = shop.order(number, limit - at)
            self._journal.sent(number)
            partition = number % kafka.cluster.known[topic].partitions
            records = [order]
            if number == shop.ORDER_WITH_EVENTS:
                self._journal.events += shop.EVENTS
                records += [shop.Order(number, (200,), event) for event in shop.EVENTS]
            copies: list[Copy] = [(partition, b"%d" % number, json.encode(record), []) for record in records]
            await kafka.producer.write_or_fail(topic, copies)

    def _elapsed(self) -> float:
        return time.monotonic() - self._began
