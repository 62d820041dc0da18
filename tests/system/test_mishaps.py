"""Careless servers, topics that vanish, and a log that cannot be written."""

import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from confluent_kafka import TopicPartition

from tests.support.fates import fate
from tests.support.instance import SIDING
from tests.support.topics import Kafka, Topic
from tests.support.waiting import TIMEOUT, wait_for


@contextmanager
def careless_server(kind=ThreadingHTTPServer, reads_body=True, gives_length=True):
    seen = set()

    class Exchange(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_POST(self):
            seen.add((int(self.headers["Siding-Offset"]), int(self.headers["Siding-Attempt"])))
            if reads_body:
                self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response_only(200)
            if gives_length:
                self.send_header("Content-Length", "0")
            self.end_headers()

    with kind(("127.0.0.1", 0), Exchange) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield SimpleNamespace(handler={"url": f"http://127.0.0.1:{server.server_port}/"}, seen=seen)


@pytest.mark.parametrize(
    "habit",
    [{"kind": HTTPServer}, {"reads_body": False}, {"gives_length": False}],
    ids=lambda h: next(iter(h)),
)
def test_a_careless_server_costs_no_record_an_attempt(new_route, siding, habit):
    with careless_server(**habit) as app:
        route = new_route(app=app, handler={"concurrency": 4})
        route.source.produce_many([b'{"two": "words"}'] * 12)
        instance = siding(route)
        route.wait_until_drained()
        instance.stop()

    assert app.seen == {(offset, 1) for offset in range(12)}
    assert route.dlq.count() == 0


def test_a_source_that_is_made_anew_is_read_from_its_beginning(kafka, new_route, siding):
    route = new_route()
    route.source.produce_many([b"old"] * 5)
    instance = siding(route)
    route.wait_until_drained()
    instance.stop()
    [stale] = route.source.commits(route.group).values()

    kafka.admin.delete_topics([route.source.name])[route.source.name].result(TIMEOUT)
    wait_for(route.source.partitions, [])
    route.source.create()
    # A new producer, since the first remembers the old topic.
    anew = Topic(Kafka(kafka.settings["bootstrap.servers"]), route.source.name)
    anew.produce_many([b"new"] * 10)
    # As an instance does that has not noticed yet.
    with kafka.consumer(route.group) as consumer:
        consumer.commit(offsets=[TopicPartition(route.source.name, 0, *stale)], asynchronous=False)
    siding(route)
    route.wait_until_drained()

    assert sorted(call.offset for call in route.app.calls() if call.value == b"new") == list(range(10))


def test_the_work_goes_on_when_nobody_reads_the_log(new_route, siding):
    route = new_route(outage=False)
    first = siding(route)
    first.stop()
    route.source.produce_many([fate("error"), b"ok"] * 20)
    with subprocess.Popen([SIDING, "run", "-c", first.file], stderr=subprocess.PIPE) as process:
        try:
            process.stderr.close()
            route.wait_until_drained()
        finally:
            process.kill()

    assert route.dlq.count() == 20
