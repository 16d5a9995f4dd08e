"""What a Node object says about its GPUs."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from amdcore import summary as summaries
from amdcore.kube import Json
from amdcore.proto.holds_pb2 import PartitionStatus
from amdgpu_partitioner import status

# AMD's network cards are amd.com resources too.
_GPU_RESOURCE = re.compile(r"amd\.com/(gpu(?!mem|cores)|[a-z]px_nps).*")
_QUANTITY = re.compile(r"([0-9]{1,19})(?:e([0-9]{1,2})|([kMGT])|([KMGT])i)?")


def quantity(text: object) -> int:
    """An extended resource is a whole number, but the API server spells 2000 as 2k."""
    if not (match := _QUANTITY.fullmatch(str(text))):
        return 0
    digits, exponent, decimal, binary = match.groups()
    if binary:
        return int(digits) << 10 * (1 + "KMGT".index(binary))
    return int(
        int(digits) * 10 ** (3 + 3 * "kMGT".index(decimal) if decimal else int(exponent or 0))
    )


@dataclass(frozen=True)
class Node:
    raw: Json

    @property
    def name(self) -> str:
        return str(self.raw["metadata"]["name"])

    @property
    def labels(self) -> Mapping[str, str]:
        return self.raw["metadata"].get("labels") or {}

    @property
    def annotations(self) -> Mapping[str, str]:
        return self.raw["metadata"].get("annotations") or {}

    @property
    def spec(self) -> Json:
        return self.raw.get("spec") or {}

    @property
    def status(self) -> Json:
        return self.raw.get("status") or {}

    @property
    def down(self) -> bool:
        conditions = self.status.get("conditions") or ()
        return any(c.get("type") == "Ready" and c.get("status") != "True" for c in conditions)

    @cached_property
    def summary(self) -> summaries.Summary | None:
        return summaries.read(self.annotations)

    @cached_property
    def capacity(self) -> dict[str, int]:
        return self._counts("capacity")

    @cached_property
    def allocatable(self) -> dict[str, int]:
        return self._counts("allocatable")

    def _counts(self, section: str) -> dict[str, int]:
        stated = self.status.get(section) or {}
        return {name: n for name, text in stated.items() if "/" in name and (n := quantity(text))}

    @cached_property
    def gpu_resources(self) -> list[str]:
        named = {resource.name for resource in self.summary.resources} if self.summary else set()
        return sorted(named | set(filter(_GPU_RESOURCE.fullmatch, self.capacity)))

    @property
    def has_gpus(self) -> bool:
        return bool(
            self.gpu_resources or (self.summary and (self.summary.gpus or self.summary.problems))
        )

    @property
    def stale(self) -> str | None:
        """Why the summary cannot be trusted: a plugin that has died cannot take it back."""
        if self.down:
            return "the node is not ready"
        offered = [r.name for r in self.summary.resources if r.healthy] if self.summary else []
        if offered and not any(name in self.allocatable for name in offered):
            return "the kubelet has none of the devices that the plugin last offered"
        return None

    @property
    def modes(self) -> list[str]:
        return [gpu.mode for gpu in self.summary.gpus if gpu.mode] if self.summary else []

    @property
    def profile(self) -> str | None:
        return self.labels.get(status.PROFILE_LABEL) or None

    @property
    def request(self) -> str:
        return self.annotations.get(status.REQUEST_ANNOTATION, "")[: status.ID_LIMIT]

    @cached_property
    def partition(self) -> PartitionStatus | None:
        """What the partitioner says of the label's request, or without a label, of its last."""
        if self.profile:
            return status.answer(self.annotations, self.profile, self.request)
        return status.read(self.annotations)
