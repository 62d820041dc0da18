"""Waits for the admin client's answers, says why one did not come, and replaces a client that is stuck."""

import asyncio
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from math import inf
from typing import Any, TypeVar

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AdminClient

from siding.core.errors import SetupError, SidingError
from siding.kafka.client.factory import ClientFactory
from siding.kafka.errors import Denied, KafkaUnavailable, NoPermission, translate

Key = TypeVar("Key")

TIMEOUT = 5.0
CHANGE_TIMEOUT = 30.0  # for creating topics and deleting records
_NEVER = 3600.0  # the longest timeout that the client takes
# One broker with a bad certificate does not speak for the cluster.
_OTHER_BROKERS_SECONDS = 2.0


class AdminRequests:
    """How to ask the admin client. Its subclasses say what to ask."""

    def __init__(self, factory: ClientFactory) -> None:
        self.answered_at = time.monotonic()
        self._factory = factory
        self._admin = factory.admin()
        self._replaced_at = -inf
        self._admitted = False

    @property
    def troubled_at(self) -> float:
        """When a connection last failed, or the admin client got no answer."""
        return max(self._factory.troubled_at, self._replaced_at)

    def serve(self) -> None:
        """Lets the client run its callbacks: logs, errors and token refreshes."""
        self._admin.poll(0)

    async def _ask_coordinator(
        self,
        doing: str,
        request: Callable[[AdminClient], Callable[..., Mapping[str, Future[Any]]]],
        harmless: int | None = None,
    ) -> dict[str, Any]:
        """For every request of the admin client about a group.

        If the client times such a request out and later reaches the coordinator, it aborts the process.
        So it is given a timeout that never comes. This method does the timing, and replaces the client.
        """
        deadline = time.monotonic() + TIMEOUT
        while True:
            futures = request(self._admin)(request_timeout=_NEVER)
            try:
                return await self._results(doing, futures, harmless, deadline)
            except KafkaUnavailable as trouble:
                # A coordinator that is new, or has just moved, takes a moment to load its groups.
                if "COORDINATOR" not in trouble.code or time.monotonic() > deadline - 1:
                    raise
            await asyncio.sleep(0.1)

    async def _results(
        self,
        doing: str,
        futures: Mapping[Key, Future[Any]],
        harmless: int | None = None,
        deadline: float = inf,
        denied: dict[Key, NoPermission] | None = None,
    ) -> dict[Key, Any]:
        """Waits for one request's futures. A key that failed with the `harmless` code is left out.

        So is one that lacks a permission, if `denied` is there to take it.
        """
        admin, results = self._admin, {}
        for key, future in futures.items():
            if not future.done():
                await self._wait_for(future, deadline)
            try:
                results[key] = future.result(0)
            except (KafkaException, TimeoutError) as exception:
                error = exception.args[0] if exception.args else KafkaError(KafkaError._TIMED_OUT)
                code = error.code()
                if error.name().startswith("_") and admin is self._admin:  # the client's own, not a broker's
                    self._replace_client()
                trouble = self._error(doing.format(key), error)
                if denied is not None and isinstance(trouble, NoPermission):
                    denied[key] = trouble
                elif code != harmless:
                    raise trouble from None
        self._admitted, self.answered_at = True, time.monotonic()
        self._factory.last_error = self._factory.refusal = None
        return results

    async def _wait_for(self, future: Future[Any], deadline: float) -> None:
        waiting = [asyncio.wrap_future(future)]
        waiting[0].add_done_callback(asyncio.Future.exception)  # the caller reads it from `future`
        others_heard_at = time.monotonic() + _OTHER_BROKERS_SECONDS
        while not (await asyncio.wait(waiting, timeout=0.1))[0] and time.monotonic() < deadline:
            self.serve()
            # A refused login looks like a cluster that does not answer, until the request times out.
            if self._factory.refusal and not self._admitted and time.monotonic() > others_heard_at:
                raise self._error("log in", KafkaError(KafkaError._TIMED_OUT))

    def _replace_client(self) -> None:
        """After a broker's restart, the client may go on asking a coordinator or leader that it remembers."""
        if time.monotonic() < self._replaced_at + TIMEOUT:
            return
        self._replaced_at = time.monotonic()
        try:
            retired, self._admin = [self._admin], self._factory.admin()
        except SetupError:  # a certificate's file is being replaced
            return
        # Destroying it blocks, and must wait for the requests that it still has.
        timer = threading.Timer(CHANGE_TIMEOUT + 1, retired.clear)
        timer.daemon = True
        timer.start()

    def _error(self, doing: str, error: KafkaError) -> SidingError:
        if error.code() not in (KafkaError._TIMED_OUT, KafkaError._TRANSPORT):
            return translate(doing, error)
        if refusal := self._factory.refusal:
            trouble = KafkaUnavailable("log in", KafkaError(KafkaError._AUTHENTICATION, refusal))
            # A login that once worked may work again, and the calls in flight are worth waiting for.
            return trouble if self._admitted else Denied(str(trouble))
        cause = self._factory.last_error
        if cause is None and not self._admitted:
            # A listener that expects TLS or SASL hangs up on a client without, and the client says nothing.
            cause = KafkaError(error.code(), "no answer; does kafka.security.protocol fit this listener?")
        return KafkaUnavailable(f"reach {self._factory.servers}", cause) if cause else translate(doing, error)
