"""Puts a pod's state and the cluster's together into reasons."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from amdcore import documents
from amdcore.kube import Json
from amdgpuctl import output
from amdgpuctl.fleet import hami
from amdgpuctl.fleet.nodes import Node, quantity
from amdgpuctl.why import Reason, demands, obstacles

# What the kubelet's message says, and what follows from it.
_REJECTIONS = {
    "unknown device": "remove the second device plugin that `doctor --node {node}` names",
    " is held": "a repartition began as the pod arrived; create it again",
    " is unhealthy": "see `health --node {node}`, and create the pod again",
    "no healthy devices": "the plugin was away; see `doctor --node {node}`, and create it again",
}


@dataclass(frozen=True)
class Fleet:
    nodes: Sequence[Node]
    tenants: Mapping[str, Sequence[Json]] | None  # by node; None where they may not be listed
    stuck_locks: Mapping[str, str] = field(default_factory=dict)  # by node


def of_spec(pod: Json) -> Iterator[Reason]:
    for container in demands.containers(pod):
        asked = demands.of_container(container)
        memory = next((n for n in (demands.MEMORY, demands.MEMORY_SHARE) if asked[n]), None)
        if memory and not asked[demands.CORES]:
            message = (
                f"container {container['name']} sets {memory} without {demands.CORES}, so it books "
                "every CU and cannot share a GPU"
            )
            yield Reason(
                "no-gpucores", message, f"set {demands.CORES} to a percentage", warning=True
            )


def of_bound(pod: Json) -> Iterator[Reason]:
    status, node = pod.get("status") or {}, pod["spec"]["nodeName"]
    reason, message = status.get("reason") or "", status.get("message") or ""
    if reason == "UnexpectedAdmissionError" or reason.startswith("OutOf"):
        plain = "run `doctor --node {node}`, and create the pod again"
        if reason.startswith("OutOf"):
            plain = "create it again, and let the scheduler choose the node"
        remedy = next((text for sign, text in _REJECTIONS.items() if sign in message), plain)
        yield Reason(
            "rejected",
            f"the kubelet rejected it: {message or reason}",
            remedy.format(node=node),
            (node,),
        )
    elif status.get("phase", "Pending") == "Pending":
        states = [
            *(status.get("initContainerStatuses") or ()),
            *(status.get("containerStatuses") or ()),
        ]
        waits = [wait for s in states if (wait := (s.get("state") or {}).get("waiting"))]
        detail = (
            ": ".join(filter(None, (waits[0].get("reason"), waits[0].get("message"))))
            if waits
            else ""
        )
        message = "it has a node, and has not started" + f" ({detail})" * bool(detail)
        yield Reason(
            "starting", message, "`kubectl describe pod` has the kubelet's events", (node,)
        )


def of_unscheduled(pod: Json, fleet: Fleet) -> list[Reason]:
    if gates := [gate["name"] for gate in pod["spec"].get("schedulingGates") or ()]:
        return [
            Reason(
                "gated",
                f"it waits at the scheduling gate {output.some(gates)}",
                "see the controller that set the gate",
            )
        ]
    asked = demands.of_pod(pod)
    wanted = {name: count for name, count in asked.items() if name not in demands.HAMI_ONLY}
    if found := [*_unoffered(wanted, fleet.nodes), *_misdirected(pod, asked, fleet.nodes)]:
        return found
    nodes = [node for node in fleet.nodes if all(obstacles.total(name, node) for name in wanted)]
    if not nodes:
        return [
            Reason(
                "not-together", f"no one node offers {' and '.join(wanted)}", "ask for one of them"
            )
        ]
    grouped: dict[Reason | None, list[str]] = {}
    for node in nodes:
        tenants = None if fleet.tenants is None else fleet.tenants.get(node.name, ())
        obstacle = obstacles.first(pod, wanted, node, tenants)
        if not obstacle and node.name in fleet.stuck_locks and obstacles.by_hami(pod, node):
            obstacle = Reason("hami-lock", fleet.stuck_locks[node.name], hami.unlock(node.name))
        grouped.setdefault(obstacle, []).append(node.name)
    if fitting := grouped.get(None):
        scheduler = pod["spec"].get("schedulerName", "default-scheduler")
        remedy = "the scheduler's message names what else is lacking"
        if not scheduler_message(pod):
            remedy = f"check that the scheduler {scheduler} runs: it has said nothing of this pod"
        return [
            Reason(
                "gpus-fit", "its GPUs are free, so they are not the cause", remedy, tuple(fitting)
            )
        ]
    return [replace(reason, nodes=tuple(names)) for reason, names in grouped.items() if reason]


def _unoffered(wanted: Mapping[str, int], nodes: Sequence[Node]) -> Iterator[Reason]:
    offered = sorted({name for node in nodes for name in node.gpu_resources})
    for name in wanted:
        if not any(obstacles.total(name, node) for node in nodes):
            remedy = "no node offers any AMD GPU; run `doctor --node NAME` on one that has some"
            if offered:
                nearest = documents.unknown("resource", name, offered).partition("; ")[2]
                remedy = f"{nearest} The nodes offer {output.some(offered, 8)}"
            yield Reason("unknown-resource", f"no node offers {name}", remedy)


def _misdirected(pod: Json, asked: Mapping[str, int], nodes: Sequence[Node]) -> Iterator[Reason]:
    if not (names := " and ".join(name for name in demands.HAMI_ONLY if name in asked)):
        return
    if not any(map(hami.devices, nodes)):
        remedy = "install HAMi's scheduler and set hami.enabled, or ask for slices instead"
        yield Reason(
            "no-hami",
            f"only HAMi's scheduler knows {names}, and no node is registered with it",
            remedy,
        )
    elif pod["spec"].get("schedulerName", "default-scheduler") == "default-scheduler":
        remedy = "set schedulerName to HAMi's, or mend its webhook, which does that"
        yield Reason("wrong-scheduler", f"the default scheduler does not know {names}", remedy)
    elif asked.keys() <= set(demands.HAMI_ONLY):
        yield Reason(
            "no-gpu-count",
            f"it sets {names} but asks for no GPU",
            "add amd.com/gpu: 1 to its limits",
        )


def scheduler_message(pod: Json) -> str | None:
    conditions = (pod.get("status") or {}).get("conditions") or ()
    unmet = (c for c in conditions if c["type"] == "PodScheduled" and c["status"] != "True")
    return next((condition.get("message") for condition in unmet), None)


def of_absent(name: str, events: Sequence[Json], quotas: Sequence[Json]) -> list[Reason]:
    """A quota refuses a pod before it exists, so the only trace is on its controller."""
    refusals = [
        event.get("message") or ""
        for event in sorted(events, key=lambda event: event.get("lastTimestamp") or "")
        if event.get("reason") == "FailedCreate"
        # A Deployment's ReplicaSet has its name and a hash.
        and name in ((owner := event["involvedObject"].get("name", "")), owner.rpartition("-")[0])
    ]
    raise_it = "raise the ResourceQuota, or end other pods of the namespace"
    if refusals and "quota" in refusals[-1]:
        return [Reason("quota", f"its pods are refused: {refusals[-1]}", raise_it)]
    if refusals:
        return [
            Reason(
                "not-created", f"its pods are refused: {refusals[-1]}", "change the pod template"
            )
        ]
    found = []
    for quota in quotas:
        status = quota.get("status") or {}
        for key, hard in (status.get("hard") or {}).items():
            used = (status.get("used") or {}).get(key, "0")
            if key.startswith("requests.amd.com/") and quantity(used) >= quantity(hard):
                message = (
                    f"the quota {quota['metadata']['name']} refuses new pods: "
                    f"{used} of {hard} {key} are used"
                )
                found.append(Reason("quota", message, raise_it))
    return found
