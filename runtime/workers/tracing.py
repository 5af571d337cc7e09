"""One OpenTelemetry span for each execution, if the standard variables name somewhere to send it."""

import os
import threading
from contextlib import suppress
from importlib import import_module

from ...actors.messages import Outcome
from ...actors.worker_messages import Mount

_FLUSH_PATIENCE_S = 2.0


def is_wanted() -> bool:
    variable = os.environ.get
    has_address = variable("OTEL_EXPORTER_OTLP_ENDPOINT") or variable("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
    exporters = (variable("OTEL_TRACES_EXPORTER") or ("otlp" if has_address else "none")).split(",")
    return "otlp" in exporters and variable("OTEL_SDK_DISABLED", "").lower() != "true"


def is_on() -> bool:
    """If it is, this also loads the exporter."""
    with suppress(ImportError):
        return is_wanted() and bool(import_module("opentelemetry.exporter.otlp.proto.http.trace_exporter"))
    return False


class Trace:
    """Spans that are made in this task from now on, and in those that it starts, lie below this one."""

    def __init__(self, mount: Mount) -> None:
        from opentelemetry import context, trace
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor
        from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

        os.environ.setdefault("OTEL_SERVICE_NAME", "" if "OTEL_RESOURCE_ATTRIBUTES" in os.environ else "callboard")
        self._provider = TracerProvider(shutdown_on_exit=False)
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        trace.set_tracer_provider(self._provider)
        headers, carried = TraceContextTextMapPropagator(), dict[str, str]()
        parent = headers.extract({"traceparent": mount.traceparent or os.environ.get("TRACEPARENT", "")})
        name = f"subagent {mount.path[-1]}" if mount.path else "root turn"
        attributes = {"callboard.path": mount.path, "callboard.engine": mount.engine}
        self._span = self._provider.get_tracer("callboard").start_span(name, parent, attributes=attributes)
        context.attach(trace.set_span_in_context(self._span))
        headers.inject(carried)
        self.traceparent = carried.get("traceparent")

    def end(self, outcome: Outcome) -> None:
        from opentelemetry.trace import StatusCode

        self._span.set_attribute("callboard.outcome", outcome)
        if outcome == "failed":
            self._span.set_status(StatusCode.ERROR)
        self._span.end()
        flushing = threading.Thread(target=self._provider.force_flush, daemon=True)  # it ignores its own timeout
        flushing.start()
        flushing.join(_FLUSH_PATIENCE_S)
