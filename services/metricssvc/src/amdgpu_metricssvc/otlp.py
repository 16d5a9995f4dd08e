"""Pushes the same series through OTLP, as the standard OTEL_* variables ask."""

import asyncio
import time
from collections.abc import Mapping
from importlib import import_module
from typing import Any

from opentelemetry.sdk.metrics import export
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

from amdcore import logs, tracing, values
from amdcore.deadline import off_loop
from amdcore.errors import BadInput
from amdgpu_metricssvc.cache import Cache
from amdgpu_metricssvc.series import Series

log = logs.get(__name__)
_INTERVAL = "OTEL_METRIC_EXPORT_INTERVAL"


async def push(kind: str, cache: Cache, environ: Mapping[str, str]) -> None:
    try:
        interval = max(values.number(environ.get(_INTERVAL) or "60000") / 1000, 0.1)
    except ValueError as error:
        raise BadInput(f"{_INTERVAL}: {error}") from None
    if kind == "console":
        exporter = export.ConsoleMetricExporter()
    else:
        module = import_module(f"opentelemetry.exporter.otlp.proto.{kind}.metric_exporter")
        exporter = module.OTLPMetricExporter(**tracing.otlp_options(kind))
    resource = tracing.resource("amdgpu-metricssvc")

    def send() -> bool:
        result = exporter.export(_data(cache.families(), resource))
        return result is export.MetricExportResult.SUCCESS

    while True:
        await asyncio.sleep(interval)
        sent = await off_loop(send)
        log.standing("otlp", None if sent else "the OTLP collector does not take the metrics")


def _data(families: Mapping[str, list[Series]], resource: Any) -> export.MetricsData:
    now = time.time_ns()

    def point(series: Series) -> export.NumberDataPoint:
        labels = {**series.labels.values, **{key: str(value) for key, value in series.extra}}
        # As a float, since an accumulator may not fit OTLP's signed integer.
        return export.NumberDataPoint(labels, now, now, float(series.value or 0))

    metrics = [
        export.Metric(name, family[0].help, "", export.Gauge(list(map(point, family))))
        for name, family in families.items()
    ]
    scope = export.ScopeMetrics(InstrumentationScope("amdgpu-k8s"), metrics, "")
    return export.MetricsData([export.ResourceMetrics(resource, [scope], "")])
