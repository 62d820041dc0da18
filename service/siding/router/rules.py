"""A route's settings, as the core's objects."""

import random

from siding.config.models import Handler, Route
from siding.core.delivery.chooser import Chooser
from siding.core.delivery.crash import Floor
from siding.core.delivery.hold import Hold
from siding.core.delivery.route import Dispatcher
from siding.core.retry.policy import Policy
from siding.core.stats import RouteStats


def policy_of(route: Route) -> Policy:
    delays = [tier.delay for tier in route.tiers for _ in range(tier.attempts)]
    return Policy(route.names, delays, route.jitter, route.deadline, random.random)


def dispatcher_of(route: Route, handler: Handler, floor: Floor, stats: RouteStats) -> Dispatcher:
    chooser = Chooser(
        route.topic, route.ordering, handler.batch, handler.concurrency, handler.rate, route.retry_budget
    )
    outage = route.outage
    hold = Hold(outage.after, outage.patience, outage.count_rejections) if outage else Hold(None)
    return Dispatcher(chooser, handler.concurrency, policy_of(route), hold, floor, stats)
