"""The schemas of a registry: each asked for once, and waited for while the registry is down."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar
from weakref import WeakValueDictionary

from structlog.typing import FilteringBoundLogger

from siding.schemas.decoder import BadSchema, Decoder
from siding.schemas.framing import id_of
from siding.schemas.registry import Registry, Unavailable

Value = TypeVar("Value")

CAPACITY = 1000
# Short, because the schema may be registered or restored at any time.
ABSENCE_SECONDS = 5.0
_REQUESTS_AT_ONCE = 8
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 2.0
_UNTAGGED = "the record has no valid schema id, in its __value_schema_id header or at the start of its value"


class Catalog:
    def __init__(self, url: str, logical_types: bool, log: FilteringBoundLogger) -> None:
        self._registry = Registry(url)
        self._logical_types = logical_types
        self._log = log
        # Kept apart, so that a flood of unknown ids cannot push out a schema that is in use.
        self._decoders: dict[bytes, Decoder] = {}
        self._absent: dict[bytes, tuple[float, str]] = {}
        self._outages: dict[bytes, str] = {}  # of each look-up that waits
        # Many partitions meet a new id at once, and one of them asks.
        self._turns: WeakValueDictionary[bytes, asyncio.Lock] = WeakValueDictionary()
        # Threads of its own: a registry that hangs must not take those that Kafka's clients need.
        self._threads = ThreadPoolExecutor(_REQUESTS_AT_ONCE, "registry")

    @property
    def unavailable_reason(self) -> str | None:
        return next(iter(self._outages.values()), None)

    async def find(self, tags: set[bytes]) -> dict[bytes, Decoder | str]:
        """For each tag its decoder, or why it has none."""
        found = {tag: known for tag in tags if (known := self._recall(tag))}
        unknown = list(tags - found.keys())

        async def look_up() -> None:
            while unknown:
                tag = unknown.pop()
                async with self._turns.setdefault(tag, asyncio.Lock()):
                    try:
                        found[tag] = self._recall(tag) or await self._look_up(tag)
                    finally:
                        self._outages.pop(tag, None)  # a look-up that is given up waits no more

        await asyncio.gather(*(look_up() for _ in unknown[:_REQUESTS_AT_ONCE]))
        return found

    def _recall(self, tag: bytes) -> Decoder | str | None:
        if not tag:
            return _UNTAGGED
        until, why = self._absent.get(tag, (0.0, ""))
        return self._decoders.get(tag) or (why if time.monotonic() < until else None)

    async def _look_up(self, tag: bytes) -> Decoder | str:
        loop, pause = asyncio.get_running_loop(), _FIRST_PAUSE
        while True:
            try:
                decoder = await loop.run_in_executor(self._threads, self._fetch, tag)
            except Unavailable as error:
                self._note_outage(tag, str(error))
            except BadSchema as error:
                self._clear_outage(tag)
                _remember(self._absent, tag, (time.monotonic() + ABSENCE_SECONDS, str(error)))
                return str(error)
            else:
                self._clear_outage(tag)
                return _remember(self._decoders, tag, decoder)
            await asyncio.sleep(pause)
            pause = min(pause * 2, _LONGEST_PAUSE)

    def _fetch(self, tag: bytes) -> Decoder:
        id = id_of(tag)
        return Decoder(f"schema {id}", *self._registry.fetch(id), self._logical_types)

    def _note_outage(self, tag: bytes, why: str) -> None:
        if why not in self._outages.values():
            self._log.warning("the schema registry is unreachable; records wait, uncounted", error=why)
        self._outages[tag] = why

    def _clear_outage(self, tag: bytes) -> None:
        if self._outages.pop(tag, None) and not self._outages:
            self._log.info("the schema registry is reachable")


def _remember(cache: dict[bytes, Value], tag: bytes, value: Value) -> Value:
    cache[tag] = value
    if len(cache) > CAPACITY:
        del cache[next(iter(cache))]
    return value
