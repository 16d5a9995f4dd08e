"""Repartitioning under a real kubelet and API server."""

import json
from pathlib import Path

from amdgpu_partitioner import status
from amdsim import plain_driver
from amdsim.waiting import until, until_equal

PROFILES = Path(__file__).parents[2] / "testdata/profiles"
WHOLE, PART, GPU = "amd.com/spx_nps1", "amd.com/cpx_nps1", "amd.com/gpu"


def message(cluster):
    shown = status.read(cluster.node()["metadata"]["annotations"])
    return shown.message if shown else ""


def render_minors(cluster, pod):
    names = cluster.shell(pod, "ls /dev/dri").split()
    return [int(name[7:]) for name in names if name.startswith("renderD")]


def test_one_label_splits_two_gpus_beside_a_running_pod(cluster, make_node, start_on_cluster):
    node = cluster.attach(make_node("mi300x"))
    with plain_driver.answering(node):
        start_on_cluster("plugin", "--resource-naming-strategy=mixed")
        start_on_cluster("partitioner", f"--profiles={PROFILES}/config.json")
        until_equal(cluster.allocatable, {WHOLE: 8})
        cluster.run_pod("steady", {WHOLE: 1})
        assert render_minors(cluster, "steady")[0] < node.gpu(6).slots[0].render

        cluster.kubectl("label", "node", "node-1", f"{status.PROFILE_LABEL}=six-and-two")
        until_equal(lambda: cluster.labels().get(status.STATE_LABEL), "success")
        until_equal(cluster.allocatable, {WHOLE: 6, PART: 16})
        cluster.run_pod("small", {PART: 1})

    (minor,) = render_minors(cluster, "small")
    assert minor in [slot.render for index in (6, 7) for slot in node.gpu(index).slots]
    steady = cluster.get("pod", "steady")["status"]
    assert (steady["phase"], steady["containerStatuses"][0]["restartCount"]) == ("Running", 0)
    assert not cluster.node()["spec"].get("taints")
    (event,) = cluster.get("events", f"--field-selector=reason={status.PARTITIONED}")["items"]
    assert len(json.loads(event["message"])["GPUStatus"]) == 8


def test_an_eviction_waits_for_the_disruption_budget(cluster, make_node, start_on_cluster):
    node = cluster.attach(make_node("mi300x-pair"))
    with plain_driver.answering(node):
        start_on_cluster("plugin")
        start_on_cluster("partitioner", f"--profiles={PROFILES}/pair.yaml", "--partition-evict")
        until_equal(cluster.allocatable, {GPU: 2})
        cluster.run_pod("guarded", {GPU: 2})
        cluster.kubectl("label", "pod", "guarded", "app=guarded")
        cluster.kubectl("create", "pdb", "guard", "--selector=app=guarded", "--min-available=1")
        try:
            cluster.kubectl("label", "node", "node-1", f"{status.PROFILE_LABEL}=second-only")
            until(lambda: "disruption budget" in message(cluster), "the refusal")
            assert node.gpu(1).compute == "SPX"
        finally:
            cluster.kubectl("delete", "pdb", "guard")
        until_equal(lambda: cluster.labels().get(status.STATE_LABEL), "success")
    assert cluster.get("pods")["items"] == []
    assert node.gpu(1).compute == "CPX"
