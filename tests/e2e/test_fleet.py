"""`kubectl amdgpu` against the chart: real pods/exec, a real scheduler and real quotas."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from amdsim import node as nodes
from amdsim.waiting import until, until_equal

from .chart import NAME
from .release import PODS

GPU = "amd.com/gpu"


@pytest.fixture(scope="module")
def before_install():
    """The chart's defaults need no object, but `release` applies one."""
    metadata = {"name": "unused", "namespace": NAME}
    return {}, {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}


@pytest.fixture
def amdgpu(release):
    cluster = release.cluster
    kubeconfig = os.environ.get("E2E_KUBECONFIG") or cluster.directory / "pki/admin.conf"
    program = [*getattr(cluster, "wrapper", ()), Path(sys.executable).with_name("kubectl-amdgpu")]

    def run(*words):
        command = [*program, f"--kubeconfig={kubeconfig}", *words]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        assert done.stdout, done.stderr
        return done.stdout

    run.json = lambda *words: json.loads(run(*words, "-o", "json"))
    until_equal(release.allocatable, {GPU: 8})
    return run


def test_a_node_is_run_without_ssh(release, amdgpu, tmp_path):
    def summary():
        (found,) = amdgpu.json("status", "-l", f"kubernetes.io/hostname={release.node_name}")[
            "nodes"
        ]
        return found["free"], found["used"], found["gpus"] and found["gpus"][7]["health"]

    def reasons(name):
        return [reason["code"] for reason in amdgpu.json("why", name, "-n", PODS)["reasons"]]

    node = f"--node={release.node_name}"
    report = amdgpu.json("doctor", node)
    assert [link["state"] for link in report["links"]] == ["ok"] * 7, report
    amdgpu("capture", tmp_path / "c.tar.gz", node)
    assert (
        sum(name.endswith("/gpu_metrics") for name in nodes.load(tmp_path / "c.tar.gz").files) == 8
    )
    profiles = Path(__file__).parents[2] / "testdata/profiles/pair.yaml"
    (plan,) = amdgpu.json(
        "partition",
        "plan",
        "halves",
        f"--profiles={profiles}",
        "-l",
        f"kubernetes.io/hostname={release.node_name}",
    )["nodes"]
    assert [gpu["wanted"] for gpu in plan["gpus"]] == ["DPX/NPS1"] * 8

    assert "is cordoned" in amdgpu("cordon", "7", node)
    try:
        until_equal(release.allocatable, {GPU: 7})
        release.start_pods(release.manifest("train", {GPU: 6}))
        for name, limits in (("two", {GPU: 2}), ("three", {GPU: 3}), ("typo", {"amd.com/gpus": 1})):
            release.cluster.apply(release.manifest(name, limits))
        until_equal(summary, (1, 6, "cordoned"))
        assert [reasons(name) for name in ("train", "two", "three", "typo")] == [
            *([], ["unhealthy"], ["too-few-free"], ["unknown-resource"])
        ]
        assert "Insufficient amd.com/gpu" in amdgpu("why", "two", "-n", PODS)
        assert [c["pod"] for c in amdgpu.json("top", node)["containers"]] == [f"{PODS}/train"] * 6
    finally:
        amdgpu("uncordon", "7", node)


def test_a_quota_that_refuses_a_jobs_pods(release, amdgpu):
    def kubectl(*words):
        return release.cluster.kubectl(f"-n={PODS}", *words)

    spec = release.manifest("job", {GPU: 1}, restartPolicy="Never")["spec"]
    job = {"metadata": {"name": "tune", "namespace": PODS}, "spec": {"template": {"spec": spec}}}
    kubectl("create", "quota", "gpus", f"--hard=requests.{GPU}=0")
    try:
        until(lambda: "used:" in kubectl("get", "quota", "gpus", "-o=yaml"), "the quota's status")
        release.cluster.apply({"apiVersion": "batch/v1", "kind": "Job"} | job)
        until(lambda: "exceeded quota: gpus" in amdgpu("why", "job/tune", "-n", PODS))
    finally:
        kubectl("delete", "job/tune", "quota/gpus", "--ignore-not-found")
