"""What one step of a run found, and how that is put into words."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from amdgpu_partitioner.planning import Plan, Target

LOCKED = "another change of the driver to end"


@dataclass(frozen=True)
class Step:
    message: str = ""
    by_gpu: Mapping[str, str] = field(default_factory=dict)  # what keeps each GPU, by BDF
    troubled: bool = False  # a try was refused, or pods have outlasted the idle wait
    failed: bool = False
    done: bool = False
    again: bool = False  # something has changed, so the next step follows at once


def summary(plan: Plan, by_gpu: Mapping[str, str]) -> str:
    """GPUs with the same story share a sentence."""
    stories: dict[str, list[Target]] = {}
    for target in plan.targets:
        if story := by_gpu.get(target.gpu.bdf):
            stories.setdefault(story, []).append(target)
    return "; ".join(f"{_names(targets)}: {story}" for story, targets in stories.items())


def _names(targets: list[Target]) -> str:
    if len(targets) == 1:
        return targets[0].name
    return "GPUs " + ", ".join(str(target.index) for target in targets)
