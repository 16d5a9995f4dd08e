"""Allocate for a slice: under the stock scheduler, and under HAMi's with a real API server."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from amdcore.kube import Api
from amdsim import hami
from amdsim.kubelet import Container, Kubelet, Pod
from amdsim.launch import Running
from benchmarks import cluster
from benchmarks.measure import Row, ms, percentile, simulated, spin

_REPOSITORY = Path(__file__).resolve().parents[1]
_GPU, _SLICE = "amd.com/gpu", "amd.com/gpu-slice"
_NODE, _PODS = "bench", "/api/v1/namespaces/default/pods"
_ON_NODE, _WITH_SLICES, _ROUNDS = 110, 64, 100


def run(peer: Path | None) -> list[Row]:
    whole, sliced = _stock()
    rows = [
        ("Allocate p50, a whole GPU", ms(percentile(whole, 50)), ""),
        ("Allocate p50, a slice", ms(percentile(sliced, 50)), "as a whole GPU"),
    ]
    what = f"HAMi Allocate p50, real API server, {_ON_NODE} pods"
    if os.geteuid():
        return [*rows, (what, cluster.NEEDS_ROOT, "<= 30 ms")]
    with cluster.running() as (python, kubeconfig):
        inside = [*python, "-m", __name__, str(kubeconfig)]
        samples = json.loads(subprocess.check_output(inside, cwd=_REPOSITORY))
    rows.append((what, ms(percentile(samples, 50)), "<= 30 ms"))
    return [*rows, (what.replace("p50", "p95"), ms(percentile(samples, 95)), "")]


def _time_allocates(kubelet: Kubelet, resource: str) -> list[float]:
    """The list grows with every Allocate that the kubelet makes for the resource."""
    stub: Any = kubelet.plugins[resource].stub
    allocate, samples = stub.Allocate, []

    def timed(*arguments: object, **options: object) -> object:
        began = time.perf_counter()
        answer = allocate(*arguments, **options)
        samples.append(time.perf_counter() - began)
        return answer

    stub.Allocate = timed
    return samples


def _stock() -> tuple[list[float], list[float]]:
    """In turns, on one node that has both."""
    with simulated("mi300x") as sim:
        half = ",".join(gpu.bdf for gpu in sim.node.machine.gpus[:4])
        with Running("plugin", sim.node.root, f"--sharing=[{{gpus: '{half}', slices: 4}}]"):
            kubelet = sim.kubelet
            spin(lambda: kubelet.allocatable() == {_GPU: 4, _SLICE: 16})
            found = _time_allocates(kubelet, _GPU), _time_allocates(kubelet, _SLICE)
            for resource in (_GPU, _SLICE) * _ROUNDS * 3:
                kubelet.admit("pod", {resource: 1})
                kubelet.delete("pod")
                time.sleep(0.005)
            return found


def _hami(kubeconfig: Path) -> list[float]:
    """The node is an object of its own, with the stand-in kubelet, so no container has to run."""
    api, node = Api(kubeconfig), f"/api/v1/nodes/{_NODE}"

    def registered() -> str | None:
        found: str | None = (
            api.call("get", node)["metadata"].get("annotations", {}).get(hami.REGISTER)
        )
        return found

    def admit(kubelet: Kubelet, name: str, device: str | None) -> None:
        pod = Pod(name, [Container("main", {_GPU: 1} if device else {})])
        annotated = hami.annotations(_NODE, f"{device},amd,4096,30:;") if device else {}
        if device:
            api.call("patch", node, {"metadata": {"annotations": {hami.LOCK: hami.lock(pod)}}})
        manifest = hami.manifest(pod, _NODE, annotated)
        pod.uid = api.call("create", _PODS, manifest)["metadata"]["uid"]
        kubelet.admit_pod(pod)
        api.call("patch", f"{_PODS}/{name}/status", {"status": {"phase": "Running"}})

    api.call("create", "/api/v1/nodes", {"metadata": {"name": _NODE}})
    flags = ("--mode=hami", f"--kubeconfig={kubeconfig}", f"--node-name={_NODE}")
    try:
        with simulated("mi300x") as sim, Running("plugin", sim.node.root, *flags):
            spin(lambda: sim.kubelet.allocatable() and registered())
            ids = [entry["id"] for entry in json.loads(registered() or "")]
            for n in range(_ON_NODE - 1):
                admit(sim.kubelet, f"standing-{n}", ids[n % 8] if n < _WITH_SLICES else None)
            samples = _time_allocates(sim.kubelet, _GPU)
            for n in range(_ROUNDS):
                admit(sim.kubelet, f"passing-{n}", ids[n % 8])
                time.sleep(0.15)  # for the plugin to see the pod before it ends
                api.call("delete", f"{_PODS}/passing-{n}", {"gracePeriodSeconds": 0})
                sim.kubelet.delete(f"passing-{n}")
            return samples
    finally:
        query = {"fieldSelector": f"spec.nodeName={_NODE}"}
        api.call("delete", _PODS, {"gracePeriodSeconds": 0}, query=query, timeout=60)
        api.call("delete", node)


if __name__ == "__main__":
    print(json.dumps(_hami(Path(sys.argv[1]))))
