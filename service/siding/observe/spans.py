"""A span for each attempt at a record, around any kind of handler. Needs the extra `tracing`."""

import logging
from collections.abc import Callable
from importlib.metadata import entry_points

import structlog
from opentelemetry.sdk.resources import SERVICE_NAME, OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace import Link, Span, SpanKind, StatusCode, get_current_span
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from siding.config.models import Route
from siding.core import headers
from siding.core.call import Call, CallResult, Failure, NoResponse
from siding.core.record import Now, Record
from siding.handlers.interface import Answers, Handler
from siding.kafka.client.redaction import redact

log = structlog.get_logger()

_extract = TraceContextTextMapPropagator().extract


def make_provider(exporters: list[str]) -> TracerProvider:
    logging.getLogger("opentelemetry").addHandler(_SdkLog())
    resource = Resource.create({SERVICE_NAME: "siding"}).merge(OTELResourceDetector().detect())
    provider = TracerProvider(resource=resource, shutdown_on_exit=False)
    installed = entry_points(group="opentelemetry_traces_exporter")
    for name in exporters:
        if name not in installed.names:
            raise ValueError(f"the exporter {name} is not installed")
        provider.add_span_processor(BatchSpanProcessor(installed[name].load()()))
    return provider


class _SdkLog(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # The others quote what they could not parse: a record's header, or a token among the exporter's.
        about_export = record.name.startswith(("opentelemetry.exporter", "opentelemetry.sdk"))
        message = record.getMessage() if about_export else str(record.msg)
        log.warning("trouble with tracing", error=redact(message, ()))


class TracedHandler:
    def __init__(
        self,
        make_handler: Callable[[Answers], Handler],
        answers: Answers,
        route: Route,
        provider: TracerProvider,
    ) -> None:
        self._spans: dict[Record, Span] = {}
        self._handler = handler = make_handler(_Witness(answers, self._end))
        self.open, self.unavailable_reason, self.abort = (
            handler.open,
            handler.unavailable_reason,
            handler.abort,
        )
        self._tracer = provider.get_tracer("siding")
        self._name = f"process {route.topic}"
        self._attributes = {
            "messaging.system": "kafka",
            "messaging.operation.name": "process",
            "messaging.operation.type": "process",
            "messaging.destination.name": route.topic,
            "messaging.consumer.group.name": route.group,
        }

    def send(self, calls: list[Call], now: Now) -> None:
        for call in calls:
            for record in call.records:
                self._spans[record] = self._start(record)
        self._handler.send(calls, now)

    async def close(self) -> None:
        await self._handler.close()
        self._end(Call(list(self._spans)), NoResponse.ABORTED)

    def _start(self, record: Record) -> Span:
        context = _extract({name: headers.text(value) for name, value in headers.unpack(record.headers)})
        producer, origin = get_current_span(context).get_span_context(), record.origin()
        return self._tracer.start_span(
            self._name,
            context,
            SpanKind.CONSUMER,
            {
                **self._attributes,
                "messaging.destination.partition.id": str(origin.partition),
                "messaging.kafka.offset": origin.offset,
                "siding.attempt": origin.attempts + 1,
            },
            [Link(producer)] if producer.is_valid else None,
        )

    def _end(self, call: Call, result: CallResult | None) -> None:
        for index, record in enumerate(call.records):
            if (span := self._spans.pop(record, None)) is None:
                continue
            if outcome := result.get(index) if isinstance(result, dict) else result:
                span.set_status(StatusCode.ERROR)
                span.set_attribute("error.type", _error_type(outcome))
            span.end()


class _Witness(Answers):
    """Passes each answer on, and keeps none."""

    def __init__(self, answers: Answers, ended: Callable[[Call, CallResult | None], None]) -> None:
        self._answers = answers
        self._ended = ended

    def end(self, call: Call, result: CallResult | None = None) -> None:
        self._ended(call, result)
        self._answers.end(call, result)


def _error_type(outcome: Failure | NoResponse) -> str:
    """Never the handler's own words, which may quote the payload."""
    return outcome.cause.value if isinstance(outcome, Failure) else outcome.name.lower()
