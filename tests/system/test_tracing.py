"""Spans, as an OTLP receiver gets them."""

import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from tests.support.app import every_kind
from tests.support.fates import ERROR_TEXT, fate
from tests.support.waiting import wait_until

TRACE, PARENT = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
SAMPLED = [("traceparent", f"00-{TRACE}-{PARENT}-01".encode()), ("tracestate", b"shop=7")]


class Receiver(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Export)
        self.bodies = []
        # The delay is so long that only the stop sends anything.
        self.env = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{self.server_port}",
            "OTEL_BSP_SCHEDULE_DELAY": "600000",
        }

    def _batches(self):
        return [
            batch
            for body in self.bodies
            for batch in ExportTraceServiceRequest.FromString(body).resource_spans
        ]

    def services(self):
        return {attributes(batch.resource)["service.name"] for batch in self._batches()}

    def spans(self):
        return [span for batch in self._batches() for scope in batch.scope_spans for span in scope.spans]


class Export(BaseHTTPRequestHandler):
    def do_POST(self):
        assert self.path == "/v1/traces"
        self.server.bodies.append(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response(200)
        self.end_headers()


@pytest.fixture
def receiver():
    with Receiver() as receiver:
        threading.Thread(target=receiver.serve_forever, args=(0.05,)).start()
        yield receiver
        receiver.shutdown()


def attributes(holder):
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in holder.attributes}


@every_kind
def test_each_attempt_is_a_span_in_the_records_own_trace(new_route, siding, receiver):
    route = new_route()
    sent = [*SAMPLED, ("card", b"hidden")]
    route.source.produce()
    route.source.produce(fate("error ok") + b"hidden", b"hidden", sent)
    instance = siding(route, env=receiver.env)
    route.wait_until_drained()
    instance.stop()

    untraced, failed, passed = sorted(
        receiver.spans(),
        key=lambda span: [attributes(span)[name] for name in ("messaging.kafka.offset", "siding.attempt")],
    )
    common = {
        "messaging.system": "kafka",
        "messaging.operation.name": "process",
        "messaging.operation.type": "process",
        "messaging.destination.name": route.source.name,
        "messaging.destination.partition.id": "0",
        "messaging.consumer.group.name": route.group,
        "messaging.kafka.offset": 1,
    }
    assert attributes(failed) == common | {"siding.attempt": 1, "error.type": "error"}
    assert attributes(passed) == common | {"siding.attempt": 2}
    codes = [span.status.code for span in (untraced, failed, passed)]
    assert codes == [Status.STATUS_CODE_UNSET, Status.STATUS_CODE_ERROR, Status.STATUS_CODE_UNSET]
    for span in (failed, passed):
        assert (span.name, span.kind) == (f"process {route.source.name}", Span.SPAN_KIND_CONSUMER)
        assert (span.trace_id.hex(), span.parent_span_id.hex(), span.trace_state) == (TRACE, PARENT, "shop=7")
        assert [link.span_id.hex() for link in span.links] == [PARENT]
    assert untraced.trace_id.hex() != TRACE
    assert not untraced.parent_span_id
    assert receiver.services() == {"siding"}
    assert [call.headers for call in route.app.calls((0, 1))] == [sent, sent]
    assert not [body for body in receiver.bodies if b"hidden" in body or ERROR_TEXT.encode() in body]


def test_sampling_bad_headers_and_a_call_that_the_stop_cuts_short(new_route, siding, receiver):
    route = new_route()
    route.source.produce(headers=[("traceparent", f"00-{TRACE}-{PARENT}-00".encode())])
    route.source.produce(headers=[("traceparent", b"\xff hidden"), ("tracestate", None)])
    route.source.produce(fate("hang"), headers=[SAMPLED[0], ("tracestate", b"hidden \xff")])
    own = {"OTEL_SERVICE_NAME": "billing-siding", "OTEL_EXPORTER_OTLP_HEADERS": "Bearer hidden"}
    instance = siding(route, env=receiver.env | own, drain_timeout="200ms")
    route.app.wait_for_calls(3)
    wait_until(lambda: route.committed() == {0: 2})
    instance.stop()

    found = [attributes(span) for span in receiver.spans()]
    assert {a["messaging.kafka.offset"]: a.get("error.type") for a in found} == {1: None, 2: "aborted"}
    assert receiver.services() == {"billing-siding"}
    assert "hidden" not in instance.log


def test_a_collector_that_never_answers_holds_up_neither_records_nor_the_stop(new_route, siding):
    route = new_route()
    route.source.produce_many([b"ok"] * 3000)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        endpoint = f"http://127.0.0.1:{silent.getsockname()[1]}"
        env = {"OTEL_EXPORTER_OTLP_ENDPOINT": endpoint, "OTEL_EXPORTER_OTLP_TIMEOUT": "600"}
        instance = siding(route, env=env)
        route.wait_until_committed()
        instance.stop()

    assert len(instance.events()) == len(instance.log.splitlines())


def test_a_failed_export_is_logged_without_the_endpoints_secrets(new_route, siding):
    route = new_route()
    route.source.produce()
    endpoint = "http://ann:hunter2@127.0.0.1:1/v1/traces?key=hunter2"
    env = {"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": endpoint, "OTEL_BSP_SCHEDULE_DELAY": "10"}
    instance = siding(route, env=env)

    wait_until(lambda: "/v1/traces" in instance.log)
    assert "hunter2" not in instance.log


@pytest.mark.parametrize(
    "variables", [None, {"OTEL_SDK_DISABLED": "true"}, {"OTEL_TRACES_EXPORTER": "none"}], ids=str
)
def test_nothing_is_imported_while_tracing_is_off(new_route, siding, receiver, variables):
    route = new_route()
    route.source.produce()
    env = receiver.env | variables if variables else {}
    instance = siding(route, env=env | {"PYTHONPROFILEIMPORTTIME": "1"})
    route.app.wait_for_calls(1)

    assert "siding.runtime.supervisor" in instance.log
    assert "opentelemetry" not in instance.log


def test_an_exporter_that_is_not_installed_costs_one_line(new_route, siding):
    route = new_route()
    route.source.produce()
    instance = siding(route, env={"OTEL_TRACES_EXPORTER": "carrier-pigeon"})
    route.app.wait_for_calls(1)

    [line] = instance.events(level="warning")
    assert line["error"] == "the exporter carrier-pigeon is not installed"
