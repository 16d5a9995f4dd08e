"""What scrapes are answered from. The GPUs are read only when someone asks, so idling is free."""

import threading
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from amdcore import logs, tracing
from amdcore.cell import Cell
from amdgpu_metricssvc import series
from amdgpu_metricssvc.collectors import PodLabels, Scene
from amdgpu_metricssvc.config import Config
from amdgpu_metricssvc.sampler import Sampler
from amdgpu_metricssvc.series import Labels, Series
from amdgpu_metricssvc.view import View

log = logs.get(__name__)
Collector = Callable[[Scene], Iterable[Series]]


@dataclass(frozen=True)
class Sources:
    view: Cell[View]
    config: Cell[Config]
    pod_labels: Cell[PodLabels]
    live: dict[str, Cell[bool]]  # by service


@dataclass(frozen=True)
class _Entry:
    scene: Scene
    made: float
    families: dict[str, list[Series]]
    text: bytes


class Cache:
    """For any thread. Callers that arrive together share one reading."""

    def __init__(
        self,
        hostname: str,
        sources: Sources,
        sampler: Sampler,
        collectors: Sequence[Collector],
        max_age: float,
    ) -> None:
        self._hostname, self._sources, self._sampler = hostname, sources, sampler
        self._collectors, self._max_age = collectors, max_age
        self._lock = threading.Lock()
        self._entry: _Entry | None = None

    def text(self) -> bytes:
        entry = self._current()
        return entry.text + series.render(self._about(entry))

    def families(self) -> dict[str, list[Series]]:
        entry = self._current()
        return entry.families | self._about(entry)

    def _current(self) -> _Entry:
        asked, sources = time.monotonic(), self._sources
        with self._lock:
            view, config, pods = sources.view.value, sources.config.value, sources.pod_labels.value
            entry = self._entry
            if entry and asked - entry.made <= self._max_age:
                old = entry.scene
                if old.view is view and old.config is config and old.pod_labels is pods:
                    return entry
            with tracing.span("collect metrics"):
                sample = self._sampler.take(view.inventory.gpus)
                scene = Scene(self._hostname, view, sample, config, pods)
                grouped = series.families(s for c in self._collectors for s in _guarded(c, scene))
                self._entry = _Entry(scene, time.monotonic(), grouped, series.render(grouped))
            return self._entry

    def _about(self, entry: _Entry) -> dict[str, list[Series]]:
        where = Labels({"hostname": self._hostname})
        age = round(time.monotonic() - entry.scene.sample.taken, 3)
        found = [Series("amdgpu_metrics_cache_age_seconds", "Age of the readings.", age, where)]
        for name, live in self._sources.live.items():
            help, extra = "0 while a service is away and its last state stands.", ("source", name)
            found.append(Series("amdgpu_metrics_source_up", help, int(live.value), where, (extra,)))
        return series.families(found)


def _guarded(collector: Collector, scene: Scene) -> list[Series]:
    try:
        return list(collector(scene))
    except Exception:
        log.exception("a collector failed; the others go on", collector=collector.__module__)
        return []
