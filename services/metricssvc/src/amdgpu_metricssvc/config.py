"""The exporter's config.json, as far as it concerns metrics. Unknown keys are ignored, as there."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial

from amdcore import documents, exporter, logs, values
from amdcore.documents import Document
from amdgpu_metricssvc import settings

log = logs.get(__name__)
_NAME = re.compile(r"[a-zA-Z_][a-zA-Z0-9_]{0,127}")
_VALUE_LIMIT = 256
# These tell one series from another, so no configured label may replace them.
_RESERVED = frozenset(
    (
        *("gpu_id", "gpu_uuid", "gpu_partition_id", "gpu_compute_partition_type"),
        *("gpu_memory_partition_type", "kfd_process_id", "deployment_mode", "process_id"),
        *("hbm_index", "xcc_index", "clock_index", "clock_type", "link_index"),
    )
)


@dataclass(frozen=True)
class Config:
    port: int = settings.DEFAULT_PORT
    prefix: str = ""
    socket: bool = True
    debug: bool = False
    selector: tuple[range, ...] = ()  # empty: every device
    fields: frozenset[str] = frozenset()  # empty: every metric
    labels: frozenset[str] = frozenset()
    custom_labels: Mapping[str, str] = field(default_factory=dict)
    pod_labels: Mapping[str, str] = field(default_factory=dict)  # the pod's key, by metric label

    def selects(self, id: str) -> bool:
        return not self.selector or any(int(id) in span for span in self.selector)


def parse(document: Document) -> Config:
    """Raises BadInput. What the exporter drops without a word is dropped with a warning."""
    get = partial(exporter.lookup, document)
    has_health_section = get("CommonConfig.HealthService", lambda _: True, False)
    return Config(
        port=get("ServerPort", settings.port, 0) or settings.DEFAULT_PORT,
        prefix=get("CommonConfig.MetricsFieldPrefix", _prefix, ""),
        socket=get("CommonConfig.HealthService.Enable", values.boolean, not has_health_section),
        debug=get("CommonConfig.Debug.EnableAPI", values.boolean, False),
        selector=get("GPUConfig.Selector", _selector, ()),
        fields=get("GPUConfig.Fields", _names, frozenset()),
        labels=get("GPUConfig.Labels", _names, frozenset()),
        custom_labels=get("GPUConfig.CustomLabels", _labels("CustomLabels", 10), {}),
        pod_labels=get("GPUConfig.ExtraPodLabels", _labels("ExtraPodLabels", 20), {}),
    )


def _prefix(value: Document) -> str:
    if (prefix := values.text(value)) and not _NAME.fullmatch(prefix):
        log.warning("MetricsFieldPrefix is not a valid name, so there is none", prefix=prefix[:100])
        return ""
    return prefix


def _selector(value: Document) -> tuple[range, ...]:
    spans = []
    for word in values.words(value):
        match = re.fullmatch(r"([0-9]{1,6})(?: *- *([0-9]{1,6}))?", word)
        if not match or not (span := range(int(match[1]), int(match[2] or match[1]) + 1)):
            log.warning("Selector is not like 0,2-3, so every GPU is shown", at=word[:100])
            return ()
        spans.append(span)
    return tuple(spans)


def _names(value: Document) -> frozenset[str]:
    return frozenset(word.lower() for word in values.words(value))


def _labels(key: str, limit: int) -> Callable[[Document], dict[str, str]]:
    def read(value: Document) -> dict[str, str]:
        kept: dict[str, str] = {}
        for written, given in documents.mapping(value, f"GPUConfig.{key}").items():
            name, text = written.lower(), values.text(given or "")
            if not _NAME.fullmatch(name) or name.startswith("__"):
                why = "it is not a valid label name"
            elif name in _RESERVED:
                why = "it is built in"
            elif len(text) > _VALUE_LIMIT:
                why = f"its value is longer than {_VALUE_LIMIT} characters"
            elif len(kept) >= limit:
                why = f"the limit is {limit} labels"
            else:
                kept[name] = text.encode(errors="replace").decode()
                continue
            log.warning(f"{key}: a label is left out, since {why}", label=written[:100])
        return kept

    return read
