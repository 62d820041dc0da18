"""What Siding and a worker say to each other: MessagePack, each message led by its length."""

import mmap
import os
import socket
import tempfile
from typing import Any, Generic, TypeVar

from msgspec import Struct, msgpack

from siding.api import Record
from siding.core.call import Failure

_LENGTH_BYTES = 8
_READ_BYTES = 1 << 18
RECEIPTS = 1 << 14

T = TypeVar("T")


class Launch(Struct):
    """A worker's one argument, as JSON. The last three are file descriptors."""

    function: str
    concurrency: int
    parent: int
    orders: int
    reports: int
    receipts: int


class Message(Struct, tag=True, array_like=True):
    pass


class Deliver(Message):
    """Calls, numbered on from `first`."""

    first: int
    records: list[Record]
    decode: list[tuple[int, int, int]]  # a record's index, its schema's number, and where its data starts
    new_schemas: list[str]  # numbered on from those sent before


class Cancel(Message):
    numbers: list[int]


class Loaded(Message):
    error: str | None = None


class Done(Message):
    numbers: list[int]


class Failed(Message):
    number: int
    failure: Failure
    traceback: str = ""


class Heard(Message):
    """Answers a `Cancel`, which shows that the worker's event loop turns."""

    numbers: list[int]
    unstoppable: list[int]  # those on threads


Order = Deliver | Cancel
Report = Loaded | Done | Failed | Heard

_encode = msgpack.Encoder().encode


def frame(message: Message) -> bytes:
    body = _encode(message)
    return len(body).to_bytes(_LENGTH_BYTES) + body


class Inbox(Generic[T]):
    def __init__(self, source: socket.socket, kind: Any) -> None:
        source.setblocking(False)
        self.source = source
        self.ended = False
        self._decode = msgpack.Decoder(kind).decode
        self._chunk = memoryview(bytearray(_READ_BYTES))
        self._buffer = bytearray()

    def read(self) -> list[T]:
        """The messages that have arrived whole. Never waits."""
        buffer, size = self._buffer, _READ_BYTES
        while size == _READ_BYTES:
            try:
                size = self.source.recv_into(self._chunk)
            except BlockingIOError:
                break
            self.ended = not size
            buffer += self._chunk[:size]
        messages = []
        while len(buffer) >= (end := _LENGTH_BYTES + int.from_bytes(buffer[:_LENGTH_BYTES])):
            messages.append(self._decode(memoryview(buffer)[_LENGTH_BYTES:end]))
            del buffer[:end]
        return messages


def new_receipts() -> int:
    """Memory in which a worker notes each success at once, at `number % RECEIPTS`.

    Successes are reported in lists, so without it a worker would take some with it when it dies.
    """
    if hasattr(os, "memfd_create"):  # needs no writable directory; not every Python for Linux has it
        descriptor = os.memfd_create("siding-receipts")
    else:
        descriptor, path = tempfile.mkstemp()
        os.unlink(path)
    os.ftruncate(descriptor, RECEIPTS * 8)
    return descriptor


def open_receipts(descriptor: int) -> memoryview:
    receipts = memoryview(mmap.mmap(descriptor, 0)).cast("Q")
    os.close(descriptor)
    return receipts
