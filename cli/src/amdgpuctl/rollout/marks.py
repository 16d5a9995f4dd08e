"""A rollout's whole state: one annotation on each node that it has asked.

It is written in the same patch as the request, so a rollout can be killed at any moment.
"""

import json
from dataclasses import asdict, dataclass

from amdcore import summary
from amdcore.kube import Json
from amdgpu_partitioner import status
from amdgpuctl.fleet.nodes import Node

ANNOTATION = "amd.com/gpu-rollout"
VERSION = 1


@dataclass(frozen=True)
class Mark:
    serial: int  # one more than any that the chosen nodes had; no clock is trusted
    round: int  # one more with each --restart
    profile: str  # the rollout's, also while it is rolled back
    selector: str
    asked: str  # the label that was set
    request: str
    previous: str | None = None  # the label before the rollout
    previous_modes: str | None = None
    back: bool = False


def read(node: Node) -> Mark | None:
    """None also when someone has asked the node for something else since."""
    try:
        stated = json.loads(node.annotations[ANNOTATION])
        mark = summary.record(Mark, stated)
    except (KeyError, TypeError, ValueError, RecursionError):
        return None
    stands = stated.get("version") == VERSION and mark.asked == node.profile
    return mark if stands and mark.request == node.request else None


def patch(node: Node, mark: Mark) -> Json:
    """The version makes it fail if the node has changed since the decision."""
    stated = json.dumps({"version": VERSION} | asdict(mark), separators=(",", ":"))
    return {
        "metadata": {
            "resourceVersion": node.raw["metadata"]["resourceVersion"],
            "labels": {status.PROFILE_LABEL: mark.asked},
            "annotations": {status.REQUEST_ANNOTATION: mark.request, ANNOTATION: stated},
        }
    }
