"""The HTTP application. It shares the cores with what is measured, so a request costs as little as it can."""

import asyncio
import json
import ssl
import sys
from collections import deque
from contextlib import suppress
from time import monotonic
from types import SimpleNamespace

import httptools
import msgspec
import uvloop

from bench.functions import WAIT, tally
from bench.tally import NUMBER

HANDLED = b"HTTP/1.1 204 No Content\r\n\r\n"
FAILED = b"HTTP/1.1 500 Internal Server Error\r\nContent-Length: 0\r\n\r\n"
PARTLY = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%b"


class Record(msgspec.Struct, gc=False):
    value: str


class Batch(msgspec.Struct):
    records: list[Record]


decode_batch = msgspec.json.Decoder(Batch).decode


def answer_batch(body):
    failures = [
        {"index": index, "status": 500}
        for index, record in enumerate(decode_batch(body).records)
        if not tally.handle(record.value)
    ]
    if not failures:
        return HANDLED
    report = msgspec.json.encode({"failures": failures})
    return PARTLY % (len(report), report)


class SlowAnswers:
    """Holds each answer for WAIT, under one timer for all."""

    def __init__(self):
        self.waiting = deque()

    def add(self, write, answer):
        if not self.waiting:
            asyncio.get_running_loop().call_later(WAIT, self.release)
        self.waiting.append((monotonic() + WAIT, write, answer))

    def release(self):
        waiting = self.waiting
        with suppress(RuntimeError):  # A connection is closed: the system was stopped meanwhile.
            while waiting and waiting[0][0] <= monotonic():
                _, write, answer = waiting.popleft()
                write(answer)
        if waiting:
            asyncio.get_running_loop().call_later(waiting[0][0] - monotonic(), self.release)


class Connection(asyncio.Protocol):
    def __init__(self, job, slow):
        self.batches = job.batches
        self.slow = slow
        self.body = b""
        self.data_received = httptools.HttpRequestParser(self).feed_data

    def connection_made(self, transport):
        self.write = transport.write

    def on_body(self, part):
        if self.batches or len(self.body) < NUMBER.stop:  # Of a single record, only its number is read.
            self.body += part

    def on_message_complete(self):
        body, self.body = self.body, b""
        answer = answer_batch(body) if self.batches else HANDLED if tally.handle(body) else FAILED
        if WAIT:
            self.slow.add(self.write, answer)
        else:
            self.write(answer)


async def serve(job):
    tls = None
    if job.certificate:
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        tls.load_cert_chain(job.certificate)
    slow = SlowAnswers()
    server = await asyncio.get_running_loop().create_server(
        lambda: Connection(job, slow), "127.0.0.1", 0, backlog=4096, ssl=tls
    )
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(serve(SimpleNamespace(**json.loads(sys.argv[1]))))
