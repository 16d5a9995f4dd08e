"""What the cluster is told about the verdicts: events, a node condition and labels."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from amdcore import exporter
from amdcore.model import Inventory
from amdcore.proto.verdicts_pb2 import Verdict, Verdicts
from amdgpu_health import verdicts

CONDITION = "AMDGPUUnhealthy"
RECOVERED = "AMDGPURecovered"
_REASONS = {verdicts.UNHEALTHY: "AMDGPUUnhealthy", verdicts.MISSING: "AMDGPUMissing"}
_LABEL = re.compile(r"metricsexporter\.amd\.com\.gpu\.[0-9]+\.state")
_MESSAGE_LIMIT = 1024


@dataclass(frozen=True)
class Event:
    reason: str
    message: str


def events(old: Verdicts, new: Verdicts) -> Iterator[Event]:
    """One for each GPU whose state changed, and one for each new warning."""
    before = {verdict.bdf: verdict for verdict in old.gpus}
    for verdict in new.gpus:
        previous = before.pop(verdict.bdf, Verdict())
        if (state := verdicts.state(verdict)) != verdicts.state(previous):
            if state == verdicts.HEALTHY:
                yield Event(RECOVERED, f"GPU {verdict.bdf} is healthy again")
            else:
                step = verdict.reasons[0].next_step
                yield Event(_REASONS[state], f"{_faults(verdict)}. Next: {step}")
        for reason in verdict.reasons:
            if reason.warning and all(reason.code != known.code for known in previous.reasons):
                message = f"GPU {verdict.bdf}: {reason.message}. Next: {reason.next_step}"
                yield Event("AMDGPUWarning", message)
    for verdict in before.values():
        if verdict.unhealthy:
            yield Event(RECOVERED, f"a GPU is no longer expected at {verdict.bdf}")


def condition(current: Verdicts) -> dict[str, str] | None:
    """True means trouble, as with the kubelet's pressure conditions. None without a GPU."""
    if not current.gpus:
        return None
    bad = [verdict for verdict in current.gpus if verdict.unhealthy]
    if not bad:
        message = f"{len(current.gpus)} of {len(current.gpus)} GPUs are healthy"
        return {"status": "False", "reason": "AMDGPUsHealthy", "message": message}
    state = verdicts.MISSING if verdicts.MISSING in map(verdicts.state, bad) else verdicts.UNHEALTHY
    message = ". ".join(map(_faults, bad))[:_MESSAGE_LIMIT]
    return {"status": "True", "reason": _REASONS[state], "message": message}


def labels(inventory: Inventory, current: Verdicts) -> dict[str, str]:
    return {
        f"metricsexporter.amd.com.gpu.{entry.id}.state": "unhealthy"
        for entry in exporter.entries(inventory, current)
        if entry.unhealthy
    }


def is_label(key: str) -> bool:
    return _LABEL.fullmatch(key) is not None


def _faults(verdict: Verdict) -> str:
    return f"GPU {verdict.bdf}: " + "; ".join(r.message for r in verdict.reasons if not r.warning)
