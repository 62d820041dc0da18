"""Finds the routes that have a fault, from the drivers' errors and by describing their topics."""

import time
from collections import deque
from collections.abc import Collection
from contextlib import suppress

from siding import tasks
from siding.core.errors import SidingError
from siding.kafka.cluster import Cluster
from siding.kafka.errors import NoPermission
from siding.runtime.faults import Faults
from siding.runtime.supervised_route import SupervisedRoute

_INTERVAL = 1.0
# Describing takes time for each partition. So routes take turns, and a large one is followed by a pause.
_PARTITIONS_A_SECOND, _LONGEST_PAUSE = 70, 10.0


async def keep_surveying(cluster: Cluster, faults: Faults, routes: Collection[SupervisedRoute]) -> None:
    """A route whose topics are in doubt does not wait for its turn."""
    turns: deque[SupervisedRoute] = deque()
    next_turn_at = 0.0
    while True:
        await tasks.wait_for(faults.noticed, _INTERVAL)
        denied, doubted, rebalanced = faults.take()
        for permission, reason in denied.items():
            for route in routes:
                if route.depends_on(permission):
                    route.fail(reason, permission)
        running = [route for route in routes if route.is_running]
        surveyed = {r for r in running if r.needs_a_look or not doubted.isdisjoint(r.run.topic_ids)}
        if rebalanced:
            # Who serves the extra partitions of `due` and `waiting` depends on the source's count.
            surveyed |= {route for route in running if route.has_extra_partitions}
        turns, now = turns or deque(running), time.monotonic()
        next_turn_at = max(next_turn_at, now - _INTERVAL)
        while turns and next_turn_at <= now:
            surveyed.add(route := turns.popleft())
            partitions = sum(cluster.known[topic].partitions for topic in route.run.topic_ids)
            next_turn_at += min(partitions / _PARTITIONS_A_SECOND, _LONGEST_PAUSE)
        with suppress(SidingError):  # the clients log what is wrong
            if surveyed:
                await _survey(cluster, surveyed)
            elif running:  # `siding_kafka_silent_seconds` counts on a question every second
                await cluster.describe([running[0].config.names.state])


async def _survey(cluster: Cluster, routes: Collection[SupervisedRoute]) -> None:
    runs = {route: route.run for route in routes if route.is_running}
    denied: dict[str, NoPermission] = {}
    found = await cluster.describe({topic for run in runs.values() for topic in run.topic_ids}, denied)
    for route, run in runs.items():
        if route.is_running and route.run is run:
            route.check_topics(found, denied)
            await route.match_partitions()
