"""The routes, instances and settings that a seed stands for."""

from dataclasses import dataclass, replace

from siding.core.names import Names
from siding.core.order.memory import PROCESS_BYTES
from siding.core.settings import DeliverySettings, RetrySettings
from tests.unit.rig import route_config

# Shorter than the defaults, since every simulated second costs each group a step.
CALL_TIMEOUT = 2.0
SESSION_TIMEOUT = 10.0
DRAIN_TIMEOUT = 8.0
TIERS = [2, 10, 120]
DEADLINE = 240


@dataclass(frozen=True)
class RoutePlan:
    retries: RetrySettings
    delivery: DeliverySettings
    endpoint: str  # routes with the same one share an application
    due_partitions: int  # and of `waiting`

    @property
    def names(self):
        return self.retries.names

    @property
    def tiers(self):
        return [self.names.retry(delay) for delay in self.retries.delays]

    @property
    def scheduler_group(self):
        return self.names.own_group("scheduler")


@dataclass(frozen=True)
class Layout:
    routes: list[RoutePlan]
    partitions: int  # of every topic but `due` and `waiting`
    instances: int
    eager: bool  # a rebalance revokes every partition, not only those that move
    read_ahead: int  # records of a partition
    patience: float
    lock_memory: int = PROCESS_BYTES


def random_layout(random):
    pairs = [("orders", "billing"), ("refunds", "billing"), ("orders", "shipping")]
    partitions, patience = random.choice([1, 2, 3]), random.choice([30, 300])
    templates = random.choice([{}, {}, {"retry": "{group}.retry.{delay}"}])  # the last shares a group's tiers
    routes = [
        _random_route(random, topic, group, templates, partitions, patience)
        for topic, group in random.sample(pairs, random.choice([1, 1, 2, 2, 3]))
    ]
    return Layout(
        routes,
        partitions,
        instances=random.choice([1, 2, 3]),
        eager=random.random() < 0.3,
        read_ahead=random.choice([40, 10_000]),
        patience=patience,
        lock_memory=random.choice([PROCESS_BYTES, PROCESS_BYTES, 10_000]),
    )


def _random_route(random, topic, group, templates, partitions, patience):
    handler = {
        "url": "http://localhost/",
        "batch": random.choice([1, 1, 5, 30]),
        "concurrency": random.choice([4, 16, 64]),
        **random.choice([{}, {}, {"rate": 50}]),
    }
    config = route_config(
        handler=handler,
        ordering=random.choice(["key", "key", "key", "partition", "none"]),
        overtaking=random.random() < 0.3,
        tiers=TIERS,
        deadline=DEADLINE,
        outage={"patience": patience},
    )
    due_partitions = random.choice([partitions, partitions, partitions, 1, 5])
    if config.keeps_order:
        due_partitions = max(due_partitions, partitions)
    # Not for `orders`, whose other group would see the retries.
    elif topic == "refunds" and random.random() < 0.25:
        templates, due_partitions = templates | {"due": "{topic}"}, partitions
    retries = replace(config.retries, names=Names.of(topic, group, templates))
    return RoutePlan(retries, config.delivery, random.choice(["first", "first", "second"]), due_partitions)
