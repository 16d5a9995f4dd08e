"""One collector per group of metrics. Each is a pure function from a `Scene` to its series."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from amdgpu_metricssvc.config import Config
from amdgpu_metricssvc.sampler import Sample
from amdgpu_metricssvc.view import View

PodLabels = Mapping[tuple[str, str], Mapping[str, str]]  # by namespace and name


@dataclass(frozen=True)
class Scene:
    hostname: str
    view: View
    sample: Sample
    config: Config
    pod_labels: PodLabels = field(default_factory=dict)
