"""OpenTelemetry traces, set up by the standard OTEL_* variables and not loaded without them."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from importlib import import_module
from typing import Any

from amdcore import sockets
from amdcore.errors import BadInput

_tracer: Any = None
_NO_SPAN = nullcontext()
_PROTOCOLS = {"grpc": "grpc", "http/protobuf": "http"}


def span(name: str, **attributes: Any) -> AbstractContextManager[object]:
    if _tracer is None:
        return _NO_SPAN
    started: AbstractContextManager[object] = _tracer.start_as_current_span(
        name, attributes=attributes
    )
    return started


def exporter_kind(signal: str, environ: Mapping[str, str]) -> str | None:
    """`grpc`, `http` or `console` for the signal TRACES or METRICS; None when it is off."""
    if environ.get("OTEL_SDK_DISABLED", "").lower() == "true":
        return None

    def otlp(name: str) -> str | None:
        specific = environ.get(f"OTEL_EXPORTER_OTLP_{signal}_{name}")
        return specific or environ.get(f"OTEL_EXPORTER_OTLP_{name}")

    chosen = environ.get(f"OTEL_{signal}_EXPORTER") or ("otlp" if otlp("ENDPOINT") else "none")
    if chosen in ("none", "console"):
        return None if chosen == "none" else chosen
    if chosen != "otlp":
        raise BadInput(f"OTEL_{signal}_EXPORTER: expected otlp, console or none, not {chosen!r}")
    protocol = otlp("PROTOCOL") or "grpc"
    if protocol not in _PROTOCOLS:
        raise BadInput(
            f"OTEL_EXPORTER_OTLP_PROTOCOL: expected grpc or http/protobuf, not {protocol!r}"
        )
    return _PROTOCOLS[protocol]


def otlp_options(kind: str) -> dict[str, Any]:
    """For an OTLP exporter, which has retries of its own."""
    return {"channel_options": (sockets.NO_RETRIES,)} if kind == "grpc" else {}


def resource(service: str) -> Any:
    from opentelemetry.sdk.resources import OTELResourceDetector, Resource

    return Resource.create({"service.name": service}).merge(OTELResourceDetector().detect())


@contextmanager
def exporting(service: str, environ: Mapping[str, str]) -> Iterator[None]:
    global _tracer
    kind = exporter_kind("TRACES", environ)
    if kind is None:
        yield
        return
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter

    if kind == "console":
        exporter = ConsoleSpanExporter()
    else:
        module = import_module(f"opentelemetry.exporter.otlp.proto.{kind}.trace_exporter")
        exporter = module.OTLPSpanExporter(**otlp_options(kind))
    provider = TracerProvider(resource=resource(service))
    provider.add_span_processor(BatchSpanProcessor(exporter))
    _tracer = provider.get_tracer("amdgpu-k8s")
    try:
        yield
    finally:
        _tracer = None
        provider.shutdown()
