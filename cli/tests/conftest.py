"""amdgpuctl as a person at a laptop runs it, against the stand-in API server."""

import json
import os
import signal
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from amdcore import summary
from amdcore.summary import GpuSummary, ResourceSummary, Summary
from amdgpuctl.__main__ import main


@dataclass
class Done:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def rows(self):
        return [" ".join(line.split()) for line in self.out.splitlines()]


@pytest.fixture
def cli(monkeypatch, capsys, tmp_path):
    """Runs the command in this process, which saves importing the Kubernetes client each time."""
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("KUBECONFIG", "AMDGPU_HOST_ROOT", "FORCE_COLOR", "NO_COLOR"):
        monkeypatch.delenv(name, raising=False)

    def run(*words, program="amdgpuctl"):
        monkeypatch.setattr(sys, "argv", [program, *map(str, words)])
        handler = signal.getsignal(signal.SIGTERM)
        capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            main()
        signal.signal(signal.SIGTERM, handler)
        return Done(ended.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def laptop(cli, api, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(api.kubeconfig))
    return lambda *words: cli(*words, program="kubectl-amdgpu")


@pytest.fixture
def here(cli, root):
    return lambda *words: cli(f"--host-root={root}", *words)


@pytest.fixture
def our_pod(api, root):
    """The DaemonSet's pod on node-1. An exec in it runs the real amdgpuctl on the host root."""
    names = ("plugin", "partitioner", "health")
    env = {
        "PATH": f"{Path(sys.executable).parent}:{os.defpath}",
        "AMDGPU_HOST_ROOT": str(root),
    }
    api.containers |= {("ours", name): env for name in names}
    pod = {
        "metadata": {"name": "ours", "labels": {"app.kubernetes.io/name": "amdgpu-k8s"}},
        "spec": {
            "nodeName": "node-1",
            "containers": [{"name": n, "securityContext": {"privileged": True}} for n in names],
        },
        "status": {"containerStatuses": [{"name": n, "state": {"running": {}}} for n in names]},
    }
    api.objects.create("pods", "gpu", pod)
    return "pods", "gpu", "ours"


@pytest.fixture
def add_node(api):
    """A Node as the kubelet and the plugin leave it. Each GPU is a health, or `held`."""

    def add(name, gpus=("healthy",) * 2, *, used=0, resource="amd.com/gpu", **metadata):
        healthy = gpus.count("healthy")
        stated = Summary(
            tuple(
                GpuSummary(
                    f"0000:0{n}:00.0",
                    "AMD Instinct MI300X",
                    "SPX/NPS1",
                    "healthy" if state == "held" else state,
                    "ecc" if state == "unhealthy" else None,
                    state == "held",
                )
                for n, state in enumerate(gpus)
            ),
            (ResourceSummary(resource, len(gpus), healthy, used, healthy - used),),
        )
        annotations = {summary.ANNOTATION: summary.encode(stated)} | metadata.pop("annotations", {})
        status = {"capacity": {resource: str(len(gpus))}, "allocatable": {resource: str(healthy)}}
        metadata |= {"name": name, "annotations": annotations}
        api.objects.create("nodes", "", {"metadata": metadata, "spec": {}, "status": status})
        return "nodes", "", name

    return add
