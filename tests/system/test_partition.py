"""The partitioner's process beside the plugin's, under the stand-in kubelet and API server."""

import errno
import json
import signal
from pathlib import Path

import pytest

from amdcore.host import Host
from amdgpu_partitioner import status
from amdgpuctl import local
from amdsim import fuse_driver, partitioning, plain_driver
from amdsim.apiserver.objects import Refused
from amdsim.kubelet import Container, Pod
from amdsim.kubelet.pods import Rejected
from amdsim.partitioning import Driver
from amdsim.waiting import until, until_equal

PROFILES = Path(__file__).parents[2] / "testdata/profiles"
PAIR = f"--profiles={PROFILES}/pair.yaml"
GPU = "amd.com/gpu"


@pytest.fixture
def node(make_node):
    made = make_node()
    with plain_driver.answering(made):
        yield made


def reaches(api, state, words=""):
    def found():
        shown = status.answer(api.annotations(), api.labels()[status.PROFILE_LABEL], "")
        return shown if shown and shown.state == state and words in shown.message else None

    try:
        return until(found)
    except TimeoutError:
        pytest.fail(f"never {state} with {words!r}: {api.annotations()}")


def ask(api, profile):
    api.label({status.PROFILE_LABEL: profile})


def admit(kubelet, name, id, api=None, resource=GPU, **fields):
    pod = Pod(name, [Container("main", {resource: 1}, ids={resource: [id]})], **fields)
    if api:
        api.objects.create("pods", "default", {"metadata": {"name": name, "uid": pod.uid}})
    return kubelet.admit_pod(pod)


def modes(node):
    return [gpu.compute for gpu in node.machine.gpus]


def test_new_devices_and_labels_come_before_success(make_node, kubelet, api, start):
    with plain_driver.answering(make_node("mi300x")):
        plugin = start("plugin", *api.flags, "--resource-naming-strategy=mixed")
        service = start("partitioner", *api.flags, f"--profiles={PROFILES}/config.json")
        until(lambda: "amd.com/gpu.count" in api.labels(), "the first labels")
        ask(api, "six-and-two")
        reaches(api, "success")
        sent = local.grants(Host(kubelet.plugin_dir.parents[3])).resources
    assert {r.name: (r.delivered, len(r.offers)) for r in sent} == {
        "amd.com/spx_nps1": (True, 6),
        "amd.com/cpx_nps1": (True, 16),
    }
    until_equal(kubelet.allocatable, {"amd.com/spx_nps1": 6, "amd.com/cpx_nps1": 16})
    versions = [item["metadata"].get("labels") or {} for _, _, item in api.objects.history]
    first = next(labels for labels in versions if labels.get(status.STATE_LABEL) == "success")
    assert first["beta.amd.com/gpu.cu-count.38"] == "16"
    assert "0000:05:00.0" not in "".join(x for x in plugin.log.splitlines() if "withdrawn" in x)
    service.logged(r'"compute mode set" gpu=0000:e5:00.0 mode=CPX seconds=\d')


def test_no_service_of_ours_blocks_a_flip_that_waits_for_a_workload(make_node, kubelet, api, start):
    if obstacle := fuse_driver.obstacle():
        pytest.skip(f"real errnos were not tested: {obstacle}")
    node = make_node()
    with fuse_driver.answering(node):
        others = [start("plugin"), start("health"), start("metricssvc", "--listen=127.0.0.1:0")]
        service = start("partitioner", *api.flags, PAIR, "--partition-idle-wait=0")
        until_equal(kubelet.allocatable, {GPU: 2})
        pid = node.start_process({(node.gpu(1).bdf, 0): 1 << 30})
        ask(api, "second-only")
        reaches(api, "in-progress", f"held by process {pid}")
        assert (node.gpu(1).bdf, "CPX", errno.EBUSY) in node.machine.part(Driver).writes
        for running in (*others, service):
            assert running.process.poll() is None, running.log
            opened = [fd.resolve() for fd in Path(f"/proc/{running.process.pid}/fd").iterdir()]
            assert not [path for path in opened if path.is_relative_to(node.root / "dev")]
        node.end_process(pid)
        reaches(api, "success")
        until_equal(kubelet.allocatable, {GPU: 9})


def test_a_pod_without_a_process_is_waited_for_across_kills(node, kubelet, api, start):
    plugin, service = start("plugin"), start("partitioner", *api.flags, PAIR)
    until_equal(kubelet.allocatable, {GPU: 2})
    pod = admit(kubelet, "pulling", node.gpu(1).bdf, api, listed=False)
    ask(api, "split")
    reaches(api, "in-progress", "GPU 1 (0000:85:00.0): waiting for a pod that is starting")
    until_equal(kubelet.allocatable, {GPU: 8})
    pod.listed = True
    reaches(api, "in-progress", "waiting for pod default/pulling")

    plugin.kill()
    reaches(api, "in-progress", "does not answer")
    service.kill()
    start("plugin").logged("registered with the kubelet")
    until_equal(kubelet.allocatable, {GPU: 8})
    with pytest.raises(Rejected, match="held"):
        admit(kubelet, "late", node.gpu(1).bdf)
    start("partitioner", *api.flags, PAIR)
    reaches(api, "in-progress", "waiting for pod default/pulling")
    assert modes(node) == ["CPX", "SPX"]
    assert ("create", "pods/eviction") not in api.requests

    kubelet.stop()
    reaches(api, "in-progress", "the kubelet to say")
    kubelet.delete("pulling")
    kubelet.start()
    reaches(api, "success")
    until_equal(kubelet.allocatable, {GPU: 16})


def test_eviction_respects_budgets_and_spares_other_gpus_and_drift(node, kubelet, api, start):
    budget = {"allows": False}

    def evict(key):
        if not budget["allows"]:
            raise Refused(429, "Cannot evict pod as it would violate the pod's disruption budget.")
        api.objects.delete(key)
        kubelet.delete(key[2])

    api.on_evict = evict
    start("plugin")
    start("partitioner", *api.flags, PAIR, "--partition-evict", "--partition-retry-interval=0.2")
    until_equal(kubelet.allocatable, {GPU: 2})
    admit(kubelet, "bystander", node.gpu(0).bdf, api)
    admit(kubelet, "guarded", node.gpu(1).bdf, api)
    ask(api, "second-only")
    reaches(api, "in-progress", "default/guarded is not evicted: its disruption budget")
    budget["allows"] = True
    reaches(api, "success")
    assert list(kubelet.pods) == ["default/bystander"]

    admit(kubelet, "tenant", node.gpu(1).bdf, api)
    node.set_mode(1, "DPX")
    reaches(api, "in-progress", "waiting for pod default/tenant")
    kubelet.delete("tenant")
    reaches(api, "success")
    assert [pod["metadata"]["name"] for pod in api.objects.list("pods")] == ["bystander", "tenant"]


@pytest.mark.parametrize("step", ["held", "written", "released"])
def test_a_kill_at_any_step_is_made_good(step, node, kubelet, api, start, root):
    plugin = start("plugin")
    until_equal(kubelet.allocatable, {GPU: 2})
    service = start("partitioner", *api.flags, PAIR)
    if step == "held":
        until(lambda: local.grants(Host(root)), "the plugin's socket")
        plugin.process.send_signal(signal.SIGSTOP)
    try:
        ask(api, "split")
        if step == "held":
            until(lambda: "changing to" in read_holds(root), "the holds")
        elif step == "written":
            until(lambda: node.machine.part(Driver).writes, "a write")
        else:
            until_equal(kubelet.allocatable, {GPU: 16})
        service.kill()
    finally:
        plugin.process.send_signal(signal.SIGCONT)
    start("partitioner", *api.flags, PAIR)
    assert reaches(api, "success").reason == status.PARTITIONED
    until_equal(kubelet.allocatable, {GPU: 16})
    assert "changing to" not in read_holds(root)


def read_holds(root):
    path = root / "var/lib/amdgpu-k8s/holds.json"
    return path.read_text() if path.exists() else ""


def test_a_dead_partitioner_leaves_nothing_withdrawn(node, kubelet, api, start):
    start("plugin")
    service = start("partitioner", *api.flags, PAIR, "--partition-lease=2")
    node.start_process({(node.gpu(1).bdf, 0): 0})
    ask(api, "second-only")
    until_equal(kubelet.allocatable, {GPU: 1})
    service.kill()
    until_equal(kubelet.allocatable, {GPU: 2})


def test_after_a_reboot_no_pod_lands_before_the_flip(node, kubelet, api, start):
    services = [start("plugin"), start("partitioner", *api.flags, PAIR)]
    ask(api, "second-only")
    reaches(api, "success")
    for service in services:
        service.kill()
    node.reboot()
    start("plugin")
    until_equal(lambda: (kubelet.capacity(), kubelet.allocatable()), ({GPU: 2}, {GPU: 1}))
    start("partitioner", *api.flags, PAIR)
    until_equal(kubelet.allocatable, {GPU: 9})
    until(lambda: len(api.events(status.PARTITIONED)) == 2, "the second change")


def test_without_a_gpu_or_a_request_it_is_ready_and_quiet(make_node, api, start, root):
    make_node("no-gpu")
    service = start("partitioner", *api.flags, "--listen=127.0.0.1:0")
    until_equal(lambda: service.get("/readyz")[0], 200)
    until(lambda: ("watch", "nodes") in api.requests, "the watch")
    assert "amdgpu_partitioner_held_gpus 0" in service.get("/metrics")[1]
    assert (api.writes(), "level=warning" in service.log) == ([], False)
    ask(api, "default")
    assert reaches(api, "failure", "no AMD GPU").reason == status.NO_GPU
    assert service.stop() == 0


def test_plan_and_apply_go_through_the_partitioner(node, kubelet, api, start, ctl):
    start("plugin")
    start("partitioner", *api.flags, PAIR)
    until_equal(kubelet.allocatable, {GPU: 2})
    pod = admit(kubelet, "job", node.gpu(1).bdf)
    pid = node.start_process({(node.gpu(1).bdf, 0): 1}, pod_uid=pod.uid)
    ask(api, "whole")
    reaches(api, "success")
    until(lambda: all(g.pids for g in local.grants(Host(node.root)).grants.grants), "the PIDs")

    plan = json.loads(ctl("partition", "plan", "second-only", "-o", "json").stdout)
    assert [(g["action"], g["pods"]) for g in plan["gpus"]] == [
        ("skip", []),
        ("change", ["default/job"]),
    ]
    assert plan["blockers"] == [f"GPU 1 (0000:85:00.0) is held by process {pid} (pod default/job)"]
    refused = ctl("partition", "apply", "second-only")
    assert (refused.returncode, "whole governs this node" in refused.stderr) == (1, True)

    ask(api, None)
    node.end_process(pid)
    kubelet.delete("job")
    done = ctl("partition", "apply", "second-only")
    assert (done.returncode, modes(node)) == (0, ["SPX", "CPX"])
    assert done.stdout.splitlines()[-1].startswith("success: ")


def test_apply_without_a_partitioner_still_waits_for_the_plugins_pods(node, kubelet, start, ctl):
    start("plugin")
    until_equal(kubelet.allocatable, {GPU: 2})
    admit(kubelet, "job", node.gpu(1).bdf)
    done = ctl("partition", "apply", "second-only", PAIR, "--timeout=1s")
    assert (done.returncode, modes(node)) == (1, ["SPX", "SPX"])
    assert "failure: gave up after 1 s: GPU 1" in done.stdout
    until_equal(kubelet.allocatable, {GPU: 2})
    kubelet.delete("job")
    assert ctl("partition", "apply", "second-only", PAIR).returncode == 0
    until_equal(kubelet.allocatable, {GPU: 9})


def test_success_follows_the_slices_of_the_new_partitions(node, kubelet, api, start):
    start("plugin", *api.flags, "--slices=2")
    start("partitioner", *api.flags, PAIR)
    until_equal(lambda: sum(kubelet.allocatable().values()), 4)
    ask(api, "halves")
    reaches(api, "success")
    until_equal(lambda: sum(kubelet.allocatable().values()), 8)


def test_a_kill_at_each_step_of_a_memory_change_is_made_good(node, kubelet, api, start, tmp_path):
    began, may_end = tmp_path / "began", tmp_path / "may-end"
    script = f"echo >> {began}; for n in $(seq 1200); do [ -e {may_end} ] || sleep 0.1; done"
    flags = (*api.flags, PAIR, f"--partition-reload-command={script}")
    start("plugin")
    until_equal(kubelet.allocatable, {GPU: 2})
    admit(kubelet, "job", node.gpu(1).bdf)
    service = start("partitioner", *flags)
    ask(api, "quarters-nps4")
    reaches(api, "in-progress", "waiting for pod default/job")
    service.kill()
    assert node.machine.part(Driver).writes == []

    kubelet.delete("job")
    service = start("partitioner", *flags)
    try:
        until(began.exists, "the reload command")
        service.kill()
        # The command lives on, and has brought back only the first GPU so far.
        with node.changing() as machine:
            partitioning.reload(machine)
            node.unbind(1)
        start("partitioner", *flags)
        reaches(api, "in-progress", "amdgpu has not claimed")
        assert read_holds(node.root).count("changing the memory mode") == 2
        node.plug(1)
        reaches(api, "in-progress", "another change of the driver to end")
        assert modes(node) == ["CPX", "CPX"]
    finally:
        may_end.touch()
    assert reaches(api, "success").reason == status.PARTITIONED
    until_equal(kubelet.allocatable, {GPU: 8})
    assert [mode for _, mode, _ in node.machine.part(Driver).writes] == ["NPS4", "QPX", "QPX"]
    assert began.read_text() == "\n"
