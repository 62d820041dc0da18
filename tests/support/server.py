"""The test application as an HTTP server: `python -m tests.support.server DIRECTORY PORT [PEM]`.

The path /batch takes batches, and every other path single records.
"""

import asyncio
import base64
import itertools
import json
import ssl
import sys
from urllib.parse import unquote_to_bytes

import httptools
import uvloop

from tests.support.fates import ERROR_TEXT, Call, Request, Stage, Step

MEGABYTE = b"x" * 2**20
_connection_numbers = itertools.count()


def single_call(request, body):
    fields = dict(request.headers)
    numbers = (int(fields[f"siding-{name}"]) for name in ("partition", "offset", "timestamp", "attempt"))
    key = unquote_to_bytes(fields["siding-key"]) if "siding-key" in fields else None
    value = None if fields.get("siding-tombstone") == "true" else body
    headers = []
    if query := fields.get("siding-headers"):
        for pair in query.replace("+", " ").split("&"):
            name, equals, text = pair.partition("=")
            headers.append((unquote_to_bytes(name).decode(), unquote_to_bytes(text) if equals else None))
    return Call(fields["siding-topic"], *numbers, key, value, headers, request)


def batch_calls(body):
    def data(item, name):
        if f"{name}_base64" in item:
            return base64.b64decode(item[f"{name}_base64"], validate=True)
        return None if item[name] is None else item[name].encode()

    return [
        Call(
            *(record[name] for name in ("topic", "partition", "offset", "timestamp", "attempt")),
            data(record, "key"),
            data(record, "value"),
            [(header["key"], data(header, "value")) for header in record["headers"]],
        )
        for record in json.loads(body)["records"]
    ]


def response(status, body, headers):
    lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items() if value)
    length = "" if status == 204 else f"Content-Length: {sum(map(len, body))}\r\n"
    return [f"HTTP/1.1 {status} Scripted\r\n{lines}{length}\r\n".encode(), *body]


def single_response(step):
    body = [MEGABYTE] * step.megabytes or ([] if step.succeeds else [ERROR_TEXT.encode()])
    location = "/moved" if 300 <= step.status < 400 else None
    headers = {"Retry-After": step.after, "Siding-Cause": step.cause, "Location": location}
    return response(step.status, body, headers)


def batch_response(steps):
    failures = [
        {"index": index, "status": step.status, "error": ERROR_TEXT}
        for index, step in enumerate(steps)
        if not step.succeeds
    ]
    if not failures:
        return single_response(Step())
    after = next((step.after for step in steps if step.after), None)
    headers = {"Content-Type": "application/json", "Retry-After": after}
    return response(200, [json.dumps({"failures": failures}).encode()], headers)


class Connection(asyncio.Protocol):
    def __init__(self, stage):
        self._stage = stage
        self._number = next(_connection_numbers)
        self._parser = httptools.HttpRequestParser(self)

    def connection_made(self, transport):
        self._transport = transport

    def data_received(self, data):
        self._parser.feed_data(data)

    def on_message_begin(self):
        self._path, self._headers, self._body = b"", [], []

    def on_url(self, part):
        self._path += part

    def on_header(self, name, value):
        self._headers.append((name.decode().lower(), value.decode("latin-1")))

    def on_body(self, part):
        self._body.append(part)

    def on_message_complete(self):
        request = Request(
            self._parser.get_method().decode(), self._path.decode(), self._headers, self._number
        )
        body, is_batch = b"".join(self._body), request.path == "/batch"
        calls = batch_calls(body) if is_batch else [single_call(request, body)]
        steps = [self._stage.begin(call) for call in calls]
        self._task = asyncio.create_task(self._answer(calls, steps, is_batch))

    async def _answer(self, calls, steps, is_batch):
        for step in set(steps):
            await self._stage.linger(step)
        # A record that ends the whole call decides for its neighbours too.
        fatal = next((step for step in steps if step.die or step.drop), None)
        for call, step in zip(calls, steps, strict=True):
            self._stage.end(call, fatal or step)
        if fatal:
            self._transport.abort()
        elif not self._transport.is_closing():
            self._transport.writelines(batch_response(steps) if is_batch else single_response(steps[0]))


async def serve(directory, port, certificate=None):
    stage, context = Stage(directory), None
    if certificate:
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        context.load_cert_chain(certificate)
    server = await asyncio.get_running_loop().create_server(
        lambda: Connection(stage), "127.0.0.1", int(port), ssl=context, backlog=2048
    )
    print("listening", flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(serve(*sys.argv[1:]))
