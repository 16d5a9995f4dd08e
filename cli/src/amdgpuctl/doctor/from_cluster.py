"""What the API server adds to a node's own report, and what it shows of a fleet without exec."""

import re
import time
from argparse import Namespace
from collections.abc import Iterator, Sequence
from dataclasses import asdict

from amdcore import summary
from amdcore.errors import Failure
from amdcore.kube import Api, ApiError, Json
from amdgpu_partitioner import status
from amdgpuctl import output
from amdgpuctl.doctor import chain
from amdgpuctl.doctor.chain import ALLOCATABLE, KFD, KUBELET, NODES, SERVICES, Finding, Report
from amdgpuctl.fleet import cluster, hami, overview, remote
from amdgpuctl.fleet.nodes import Node


def examine(chosen: Namespace, flags: Sequence[str]) -> Report:
    api = cluster.connect(chosen)
    node, report = cluster.node(api, chosen.node), Report()
    pods = remote.pods(api, node.name).get(node.name, [])
    try:
        there = remote.Remote(api, node.name, remote.container(node.name, pods, "doctor"))
        with output.working(f"Examining {node.name}"):
            report = there.query(["doctor", *flags], chain.restore)
    except Failure as failure:
        if isinstance(failure, ApiError) and failure.status in (401, 403):
            raise
        remedy = "mend that, or run `amdgpuctl doctor` on the node itself"
        report.findings.append(Finding(SERVICES, "unreachable", str(failure), remedy))
    node = cluster.node(api, chosen.node)  # as fresh as the report
    report.findings += [*_containers(pods), *_kubelet(api, node)]
    if report.cdi:
        report.findings += _runtime(node)
    if report.offered is not None:
        report.seen[ALLOCATABLE] = chain.counts(
            {n: node.allocatable.get(n, 0) for n in report.offered}
        )
        report.findings += _allocatable(node, report.offered)
    return report


def _containers(pods: Sequence[Json]) -> Iterator[Finding]:
    for pod in pods:
        where = f"-n {pod['metadata']['namespace']} {pod['metadata']['name']}"
        for found in (pod.get("status") or {}).get("containerStatuses") or ():
            state, name = found.get("state") or {}, found["name"]
            if "running" not in state:
                reason = next(
                    (s["reason"] for s in state.values() if s.get("reason")), "not running"
                )
                remedy = f"see `kubectl logs {where} -c {name}` and `kubectl describe pod {where}`"
                yield Finding(
                    SERVICES,
                    "container-down",
                    f"the {name} container is {reason}",
                    remedy,
                    name != "plugin",
                )


def _kubelet(api: Api, node: Node) -> Iterator[Finding]:
    if node.down:
        yield Finding(
            KUBELET,
            "node-not-ready",
            "the node is not Ready",
            f"see `kubectl describe node {node.name}`",
        )
    owner = hami.lock_owner(node)
    holder = cluster.find(api, "pods", owner[1], owner[0]) if owner else None
    if stuck := hami.stuck_lock(node, holder, time.time()):
        yield Finding(ALLOCATABLE, "hami-lock", stuck, hami.unlock(node.name))


def _runtime(node: Node) -> Iterator[Finding]:
    runtime = (node.status.get("nodeInfo") or {}).get("containerRuntimeVersion", "")
    if match := re.match(r"(containerd|cri-o)://v?(\d+)\.(\d+)", runtime):
        version = (int(match[2]), int(match[3]))
        if version < ((1, 7) if match[1] == "containerd" else (1, 23)):
            message = f"CDI is on, but {runtime} ignores it, so pods do not get the render group"
            remedy = (
                "upgrade the runtime, "
                "or give pods that are not root the group in supplementalGroups"
            )
            yield Finding(NODES, "cdi-unsupported", message, remedy, True)
        elif (match[1], version) == ("containerd", (1, 7)):
            message = f"CDI is on, but {runtime} ignores it by default"
            remedy = "check that containerd's configuration has enable_cdi = true"
            yield Finding(NODES, "cdi-off-by-default", message, remedy, True)


def _allocatable(node: Node, offered: dict[str, int]) -> Iterator[Finding]:
    stated = {name: node.allocatable.get(name, 0) for name in offered}
    if stated != offered:
        message = (
            f"the plugin offers {chain.counts(offered)}, but the Node has {chain.counts(stated)}"
        )
        remedy = "the kubelet reports every 10 s; if this lasts, see its log"
        yield Finding(ALLOCATABLE, "allocatable-differs", message, remedy)
    if node.spec.get("unschedulable"):
        yield Finding(
            ALLOCATABLE,
            "node-cordoned",
            "the node is cordoned",
            f"run `kubectl uncordon {node.name}`",
            True,
        )


def _stated(node: Node) -> Iterator[Finding]:
    closer = f"run `doctor --node {node.name}`"
    if node.summary is None:
        yield Finding(SERVICES, "no-summary", "amdgpu-plugin has written no summary", closer, True)
        return
    yield from (Finding(KFD, "discovery", problem, closer) for problem in node.summary.problems)
    for gpu in node.summary.gpus:
        if gpu.health in summary.WITHDRAWN:
            yield Finding(
                ALLOCATABLE,
                "unhealthy",
                f"{gpu.bdf} is {gpu.health}",
                f"run `health --node {node.name}`",
            )
    if node.partition and node.partition.state == status.FAILURE:
        message = f"profile {node.partition.profile} failed: {node.partition.message}"
        yield Finding(SERVICES, "profile-failed", message, closer)
    yield from _allocatable(node, {r.name: r.healthy for r in node.summary.resources})


def survey(chosen: Namespace) -> int:
    nodes, api = overview.gpu_nodes(chosen), cluster.connect(chosen)
    pods = remote.pods(api)
    found = []
    for node in nodes:
        own = [*_stated(node), *_containers(pods.get(node.name, [])), *_kubelet(api, node)]
        if node.name not in pods:
            remedy = "check the DaemonSet's nodeSelector and tolerations"
            own.append(Finding(SERVICES, "no-pod", "it has no amdgpu-k8s pod", remedy))
        own.sort(key=lambda finding: (finding.warning, chain.LINKS.index(finding.link)))
        found += [{"node": node.name} | asdict(finding) for finding in own]
    broken = {finding["node"] for finding in found if not finding["warning"]}
    if chosen.output == "json":
        output.as_json({"nodes": len(nodes), "findings": found})
        return int(bool(broken))
    for finding in found:
        output.line(
            f"{finding['node']}: {finding['message']}.", "yellow" if finding["warning"] else "red"
        )
        output.line(f"Next: {finding['remedy']}.", indent=2)
    output.line(
        f"Broken: {len(broken)} of {output.count(len(nodes), 'node')}, by what the API server "
        "knows. `doctor --node NAME` follows a node's whole chain."
    )
    return int(bool(broken))
