"""ClientFactory that go back to the bootstrap servers after the cluster has named no broker.

A cluster answers so while all its brokers are fenced, as when they restart together. librdkafka then drops
every broker that it knows, and now and then stays without any for good, in silence:
https://github.com/confluentinc/librdkafka/issues/5301. No property prevents that, and the binding does not
wrap the C function that mends it.
"""

import ctypes
import threading
import time
from typing import Any
from weakref import WeakSet

import confluent_kafka
import structlog
from confluent_kafka import admin, cimpl

log = structlog.get_logger()

_INTERVAL = 1.0
_library = ctypes.CDLL(cimpl.__file__)
_clients: WeakSet["_Watched"] = WeakSet()
_clients_lock = threading.Lock()


class _Watched:
    def __init__(self, properties: dict[str, Any]) -> None:
        super().__init__(properties)  # type: ignore[call-arg]
        self._servers = properties.get("bootstrap.servers", "").encode()
        # The binding keeps librdkafka's handle first in its object, and clears it on closing.
        self._handle = ctypes.c_void_p.from_address(id(self) + object.__basicsize__)
        self._handle_lock = threading.Lock()
        self._looks_in_vain = 0
        self._had_brokers = False
        with _clients_lock:
            _clients.add(self)
            if _watcher.ident is None:
                _watcher.start()

    def close(self) -> Any:
        with self._handle_lock:
            return super().close()  # type: ignore[misc]

    def look(self) -> bool:
        """Returns whether the client has lost its brokers since the last look."""
        if not self._handle_lock.acquire(blocking=False):
            return False
        try:
            return bool(self._handle) and self._mend()
        finally:
            self._handle_lock.release()

    def _mend(self) -> bool:
        # An answer without brokers has no controller either.
        had, self._had_brokers = self._had_brokers, _library.rd_kafka_controllerid(self._handle, 0) >= 0
        self._looks_in_vain = 0 if self._had_brokers else self._looks_in_vain + 1
        # At doubling intervals, because the client keeps every list that it is given.
        if self._looks_in_vain.bit_count() == 1:
            _library.rd_kafka_brokers_add(self._handle, self._servers)
        return had and not self._had_brokers


class Consumer(_Watched, confluent_kafka.Consumer):
    pass


class Producer(_Watched, confluent_kafka.Producer):
    pass


class AdminClient(_Watched, admin.AdminClient):
    pass


def _watch() -> None:
    """In a thread of its own: a client's owner may be blocked in a call that waits for a broker."""
    while True:
        time.sleep(_INTERVAL)
        if lost := sum(client.look() for client in _living()):
            log.warning("Kafka names no broker, so the bootstrap servers are asked again", clients=lost)


def _living() -> list[_Watched]:
    with _clients_lock:
        return list(_clients)


_watcher = threading.Thread(target=_watch, name="rebootstrap", daemon=True)
