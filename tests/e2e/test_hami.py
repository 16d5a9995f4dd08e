"""HAMi mode with a real kubelet, and with the real HAMi scheduler if HAMI_SCHEDULER names it."""

import json
import os
import signal
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from amdsim import hami
from amdsim.waiting import until, until_equal

GPU, MEMORY, CORES = "amd.com/gpu", "amd.com/gpumem", "amd.com/gpucores"
EXTENDER = "127.0.0.1:18080"  # in the cluster's own network


@pytest.fixture
def scheduler(cluster, tmp_path):
    """Starts HAMi's extender, and a second kube-scheduler that calls it."""
    kubeconfig = str(cluster.directory / "pki/admin.conf")
    names = {"resourceCountName": GPU, "resourceMemoryName": MEMORY, "resourceCoreName": CORES}
    (tmp_path / "devices.yaml").write_text(json.dumps({"amd": names}))
    extender = {
        "urlPrefix": f"http://{EXTENDER}",
        "filterVerb": "filter",
        "bindVerb": "bind",
        "nodeCacheCapable": True,
        "weight": 1,
        "managedResources": [{"name": name, "ignoredByScheduler": True} for name in names.values()],
    }
    config = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": kubeconfig},
        "leaderElection": {"leaderElect": False},
        "podMaxBackoffSeconds": 2,
        "profiles": [{"schedulerName": "hami-scheduler"}],
        "extenders": [extender],
    }
    (tmp_path / "scheduler.yaml").write_text(json.dumps(config))
    tools = Path((cluster.directory / "tools").read_text().strip())

    with ExitStack() as stack:

        def launch(program, *flags):
            log = stack.enter_context((tmp_path / f"{Path(program).name}.log").open("w"))
            env = {"KUBECONFIG": kubeconfig, "PATH": os.environ["PATH"]}
            process = subprocess.Popen(
                [*cluster.wrapper, program, *flags], env=env, stdout=log, stderr=log
            )
            stack.enter_context(process)
            stack.callback(process.kill)

        def begin():
            launch(
                os.environ["HAMI_SCHEDULER"],
                f"--device-config-file={tmp_path}/devices.yaml",
                f"--http_bind={EXTENDER}",
                "--metrics-bind-address=127.0.0.1:19395",
                "--gpu-scheduler-policy=binpack",
            )
            ready = ("curl", "-sf", f"http://{EXTENDER}/readyz", "-w", "%{http_code}")
            until(lambda: "200" in cluster.script("exec", *ready, check=False), "HAMi's scheduler")
            launch(
                tools / "conda/bin/kube-scheduler",
                f"--config={tmp_path}/scheduler.yaml",
                "--secure-port=0",
            )

        yield begin


@pytest.mark.skipif(not os.environ.get("HAMI_SCHEDULER"), reason="HAMI_SCHEDULER is not set")
def test_four_pods_share_one_gpu(cluster, make_node, start_on_cluster, scheduler):
    cluster.attach(make_node("gpus: [{model: mi300x, at: [05, 85]}]"))
    start_on_cluster("plugin", env={"OPERATING_MODE": "cu"})
    until_equal(cluster.allocatable, {GPU: 20})

    def annotations(*what):
        return cluster.get(*what)["metadata"].get("annotations", {})

    until(lambda: hami.REGISTER in annotations("node", "node-1"), "the registration")
    scheduler()

    def ask(percent, mib):
        return {GPU: 1, CORES: percent, MEMORY: mib}

    def given(pod):
        cluster.wait_until_running(pod)
        script = "echo $HSA_CU_MASK ${HIP_DEVICE_MEMORY_LIMIT_0:-whole} /dev/dri/render*"
        return cluster.shell(pod, script).split()

    init = cluster.container("init", ask(25, 8000), "echo $HSA_CU_MASK $HIP_DEVICE_MEMORY_LIMIT_0")
    cluster.run_pod("a", ask(25, 4096), initContainers=[init], schedulerName="hami-scheduler")
    for name in "bcd":
        cluster.create_pod(name, ask(25, 4096), schedulerName="hami-scheduler")
    masks, limits, nodes = zip(*map(given, "abcd"), strict=True)
    print("under HAMi's scheduler:", masks, limits, nodes, annotations("pod", "a"))
    assert set(masks) == {"0:0-75", "0:76-151", "0:152-227", "0:228-303"}
    assert (set(limits), len(set(nodes))) == ({"4096m"}, 1)
    assert cluster.kubectl("logs", "a", "-c", "init").split() == [masks[0], "8000m"]
    for name, mask in zip("abcd", masks, strict=True):
        found = annotations("pod", name)
        assert (found[hami.PHASE], found[hami.TO_ALLOCATE].strip(";")) == ("success", "")
        assert list(json.loads(found[hami.CUS]).values()) == [mask.removeprefix("0:")]
    assert hami.LOCK not in annotations("node", "node-1")

    cluster.create_pod("plain", {GPU: 1})
    mask, limit, other = given("plain")
    assert (mask, limit, other == nodes[0]) == ("0:0-303", "whole", False)

    def open_to_booking():
        entries = json.loads(annotations("node", "node-1")[hami.REGISTER])
        return sorted(entry.get("health", False) for entry in entries)

    until_equal(open_to_booking, [False, True])
    cluster.kubectl("delete", "pod", "b", "--now")
    cluster.create_pod("e", ask(25, 4096), schedulerName="hami-scheduler")
    assert given("e") == [masks[1], "4096m", nodes[0]]


def test_pods_that_arrive_together_each_get_their_own(cluster, make_node, start_on_cluster):
    cluster.attach(make_node("gpus: [{model: mi300x, at: [05, 85]}]"))
    plugin = start_on_cluster("plugin", "--mode=hami")
    until_equal(cluster.allocatable, {GPU: 20})

    def annotations():
        return cluster.node()["metadata"]["annotations"]

    first = json.loads(until(lambda: annotations().get(hami.REGISTER)))[0]["id"]

    def pod(name, mib):
        annotated = hami.annotations("node-1", f"{first},amd,{mib},8:;") if mib else {}
        main = cluster.container("main", {GPU: 1})
        spec = {"nodeName": "node-1", "containers": [main], "terminationGracePeriodSeconds": 0}
        metadata = {"name": name, "annotations": annotated}
        return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}

    # All three are pending when the first call is answered, and the lock names the last.
    asked = {"plain": 0, "early": 1000, "late": 2000}
    plugin.process.send_signal(signal.SIGSTOP)
    try:
        cluster.apply(
            {"apiVersion": "v1", "kind": "List", "items": [pod(*a) for a in asked.items()]}
        )
        cluster.kubectl(
            "annotate", "node", "node-1", f"{hami.LOCK}=2030-01-01T00:00:00Z,default,late"
        )
    finally:
        plugin.process.send_signal(signal.SIGCONT)

    def given(name):
        cluster.wait_until_running(name)
        return cluster.shell(name, "echo /dev/dri/render* $HIP_DEVICE_MEMORY_LIMIT_0").split()

    assert list(map(given, asked)) == [
        ["/dev/dri/renderD136"],
        ["/dev/dri/renderD128", "1000m"],
        ["/dev/dri/renderD128", "2000m"],
    ]
    assert hami.LOCK not in annotations()
