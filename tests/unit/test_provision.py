import asyncio
from types import SimpleNamespace

import pytest

from siding.config.load import parse
from siding.core.errors import SetupError
from siding.core.record import Topic
from siding.kafka.provision import check_partitions, prepare


def test_too_many_partitions_are_refused_before_anything_is_created():
    async def describe(*_):
        return {"orders": Topic("orders", "id", 5001, 1)}

    routes = [{"topic": "orders", "group": group} for group in ("billing", "shipping")]
    settings = parse({"kafka": {"bootstrap.servers": "localhost:9092"}, "routes": routes})
    with pytest.raises(SetupError, match="have 10002 partitions, and a process takes 10000"):
        asyncio.run(prepare(SimpleNamespace(describe=describe), settings.routes))


def test_the_limit_itself_is_taken_and_a_lone_route_is_not_told_to_split():
    file = {"kafka": {"bootstrap.servers": "localhost:9092"}, "routes": [{"topic": "orders", "group": "g"}]}
    routes = parse(file).routes

    check_partitions(routes, {"orders": Topic("orders", "id", 10_000, 1)})
    with pytest.raises(SetupError, match=r"have 10001 partitions, and a process takes 10000$"):
        check_partitions(routes, {"orders": Topic("orders", "id", 10_001, 1)})
