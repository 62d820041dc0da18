import asyncio
from types import SimpleNamespace

import pytest

from siding.config.load import parse
from siding.core.errors import SetupError
from siding.kafka.cluster import Topic
from siding.kafka.provision import prepare


def test_too_many_partitions_are_refused_before_anything_is_created():
    async def describe(_):
        return {"orders": Topic("orders", "id", 5001, 1)}

    routes = [{"topic": "orders", "group": group} for group in ("billing", "shipping")]
    settings = parse({"kafka": {"bootstrap.servers": "localhost:9092"}, "routes": routes})
    with pytest.raises(SetupError, match="have 10002 partitions, and a process takes 10000"):
        asyncio.run(prepare(SimpleNamespace(describe=describe), settings.routes))
