"""The device plugin under a real kubelet."""

import os

import pytest

from amdcore.host import Host
from amdgpuctl import local
from amdsim.waiting import until, until_equal

GPU = "amd.com/gpu"


def render_minors(cluster, pod):
    names = cluster.shell(pod, "ls /dev/dri").split()
    return sorted(int(name[7:]) for name in names if name.startswith("renderD"))


@pytest.mark.parametrize("source", ["capture", "synthetic"])
def test_63_partitions_become_pods_that_survive_kubelet_restarts(
    source, request, cluster, make_node, start_on_cluster
):
    is_capture = source == "capture"
    description = request.getfixturevalue("captures") / "mi300x-cpx" if is_capture else "mi300x-cpx"
    node = cluster.attach(make_node(description))
    cluster.kubectl("label", "node", "node-1", "amd.com/gpu=true", "amd.com/gpu.vram.16G=2")
    plugin = start_on_cluster("plugin")

    until_equal(cluster.allocatable, {GPU: 63})
    until(lambda: "amd.com/gpu.count" in cluster.labels(), "the labels")
    labels = cluster.labels()
    assert labels["amd.com/gpu.count"] == "8"
    assert labels["beta.amd.com/gpu.cu-count.38"] == "63"
    assert labels["amd.com/compute-memory-partition"] == "cpx_nps4"
    assert labels["amd.com/gpu"] == "true"
    assert "amd.com/gpu.vram.16G" not in labels

    # A pod whose init container asks for a GPU is the kind that a late plugin kills.
    cluster.run_pod("eight", {GPU: 8}, initContainers=[cluster.container("init", {GPU: 8}, "true")])
    got = render_minors(cluster, "eight")
    assert len(got) == 8
    assert got in [[slot.render for slot in gpu.slots] for gpu in node.machine.gpus]
    assert cluster.shell("eight", "test -c /dev/kfd && echo yes").strip() == "yes"

    for restarts in (1, 2):
        cluster.script("restart-kubelet")
        until(
            lambda n=restarts: plugin.log.count("registered with the kubelet") > n, "registration"
        )
    cluster.run_pod("later", {GPU: 8})
    assert not set(render_minors(cluster, "later")) & set(got)
    status = cluster.get("pod", "eight")["status"]
    assert (status["phase"], status["containerStatuses"][0]["restartCount"]) == ("Running", 0)
    assert cluster.allocatable() == {GPU: 63}


def test_a_gpu_that_only_an_init_container_holds_is_granted_until_its_pod_ends(
    cluster, make_node, start_on_cluster, root
):
    cluster.attach(make_node("mi300x-pair"))
    start_on_cluster("plugin", "--grant-grace=1")
    until_equal(cluster.allocatable, {GPU: 2})

    def holders():
        state = local.grants(Host(root))
        return state and [(grant.container, grant.pod_uid) for grant in state.grants.grants]

    cluster.create_pod("warm-up", {}, initContainers=[cluster.container("init", {GPU: 1})])
    until_equal(holders, [("init", cluster.get("pod", "warm-up")["metadata"]["uid"])])
    cluster.kubectl("delete", "pod", "warm-up", "--now")
    until_equal(holders, [])


def test_cdi_gives_a_pod_the_render_group(cluster, make_node, start_on_cluster, root):
    cluster.attach(make_node("mi300x-pair"))
    for path in (root / "dev/kfd", *(root / "dev/dri").iterdir()):
        path.chmod(0o660)
        os.chown(path, 0, 106)
    start_on_cluster("plugin", "--cdi")
    until_equal(cluster.allocatable, {GPU: 2})

    cluster.run_pod("user", {GPU: 1}, securityContext={"runAsUser": 1000, "runAsGroup": 1000})
    assert "106" in cluster.shell("user", "id -G").split()
    assert len(render_minors(cluster, "user")) == 1
