"""Each of the doctor's findings, from a node on which that very thing is broken."""

import os
import socket
import time

import pytest

from amdcore import sockets
from amdcore.proto import deviceplugin_pb2
from amdsim import fuse_driver
from amdsim.files.cgroups import Cgroups
from amdsim.partitioning import Driver
from amdsim.tree import Hang, Symlink
from amdsim.waiting import until, until_equal

GPU, LOCK = "amd.com/gpu", "hami.io/mutex.lock"


def codes(done):
    return [finding["code"] for finding in done.json["findings"]]


@pytest.fixture
def found(here):
    return lambda *flags: codes(here("doctor", "-o", "json", *flags))


def vfio(node):
    node.unload_driver()
    node.machine.files["sys/bus/pci/drivers/vfio-pci/bind"] = ""
    for gpu in node.machine.gpus:
        node.machine.files[f"{gpu.directory}/driver"] = Symlink("sys/bus/pci/drivers/vfio-pci")


def short_of_partitions(node):
    node.set_mode(0, "CPX")
    node.gpu(0).kfd_limit = 7


def listed_twice(node):
    nodes = "sys/class/kfd/kfd/topology/nodes"
    node.machine.files[f"{nodes}/9/properties"] = (node.root / nodes / "2/properties").read_text()


def without(name):
    return lambda node: node.machine.files.update({name: None})


@pytest.mark.parametrize(
    ("damage", "link", "code", "remedy"),
    [
        (lambda node: (node.unplug(0), node.unplug(1)), "PCI", "no-gpu", "lspci"),
        (lambda node: node.unload_driver(), "driver", "no-driver", "modprobe amdgpu"),
        (lambda node: node.unbind(1), "driver", "unbound", "kernel log"),
        (vfio, "driver", "other-driver", "bind it to amdgpu"),
        (lambda node: node.gpu(0).files.update(unique_id=Hang()), "driver", "unreadable", "reset"),
        (lambda node: setattr(node.machine, "has_kfd", False), "KFD", "no-kfd", "CONFIG_HSA_AMD"),
        (lambda node: setattr(node.gpu(0), "kfd_limit", 0), "KFD", "not-in-kfd", "ROCm"),
        (without("sys/class/kfd/kfd/topology/nodes/2/properties"), "KFD", "kfd-unreadable", "log"),
        (listed_twice, "KFD", "duplicate", "update the driver"),
        (short_of_partitions, "KFD", "missing-partitions", "DRM minors"),
        (without("sys/class/drm/renderD128"), "device nodes", "no-drm-device", "kernel log"),
        (without("dev/dri/renderD128"), "device nodes", "no-device-node", "udev"),
        (without("dev/kfd"), "device nodes", "no-device-node", "udev"),
        (lambda node: None, "services", "service-absent", "install the chart"),
    ],
)
def test_the_first_broken_link_is_named_with_its_remedy(
    damage, link, code, remedy, make_node, here
):
    node = make_node()
    with node.changing():
        damage(node)
    done = here("doctor", "-o", "json")
    with node.changing():
        node.gpu(0).files.clear()
    first = done.json["findings"][0]
    assert (done.code, done.json["first_broken"], first["code"]) == (1, link, code)
    assert remedy in first["remedy"]
    assert done.json["links"][-1]["state"] == "not checked"


def test_a_topology_that_never_settles(make_node, root, found):
    make_node()
    generation = root / "sys/class/kfd/kfd/topology/generation_id"
    generation.unlink()
    generation.symlink_to("/proc/sys/kernel/random/uuid")  # it differs with every read
    assert found()[0] == "unsettled"


def test_eperm_is_not_taken_for_no_gpus(make_node, here):
    if obstacle := fuse_driver.obstacle():
        pytest.skip(f"real errnos were not tested: {obstacle}")
    node = make_node()
    with fuse_driver.answering(node):
        with node.changing() as machine:
            machine.part(Driver).kfd_refused = True
        done = here("doctor")
    assert "First broken link: KFD: KFD refuses" in done.out
    assert "Next: run this container privileged" in done.out


def test_a_running_node_is_broken_in_one_way_after_another(make_node, kubelet, start, here, found):
    node = make_node()
    plugin, health = start("plugin"), start("health")
    until_equal(found, [])
    assert "allocatable ok 2 amd.com/gpu" in here("doctor").rows

    assert found("--pod-resources-dir=/moved") == ["no-pod-resources"]
    kubelet.refusals = 10**6
    kubelet.stop()
    until_equal(found, ["no-kubelet"])
    kubelet.start()
    until_equal(found, ["not-registered"])
    kubelet.refusals = 0
    kubelet.restart()
    until_equal(found, [])

    here("cordon", "1")
    until_equal(found, ["unhealthy"])
    here("uncordon", "1")
    node.unplug(1)
    until(lambda: "fell-off" in found())
    node.plug(1)
    until(lambda: here("health", "ack", "--all").code == 0 and not found())

    health.kill()
    assert (found(), here("doctor").code) == (["service-down"], 0)
    plugin.kill()
    assert here("doctor", "-o", "json").json["first_broken"] == "services"


def test_a_rival_plugin_is_found_by_its_socket_or_its_devices(make_node, kubelet, start, found):
    make_node()
    path = kubelet.plugin_dir / "amd.com_gpu"
    with socket.socket(socket.AF_UNIX) as rival, sockets.reachable(path) as name:
        rival.bind(name)
        rival.listen(1000)
        start("plugin")
        until_equal(found, ["rival-plugin", "service-absent"])
    kubelet.restart()
    until_equal(found, ["service-absent"])
    kubelet.plugins[GPU].devices = [deviceplugin_pb2.Device(ID="GPU-7", health="Healthy")]
    assert found() == ["rival-plugin", "service-absent"]


def test_slices_without_dmem_and_an_excluded_gpu_are_warnings(
    make_node, kubelet, start, here, found
):
    node = make_node()
    start("plugin", "--slices=2", "--exclude=85:00.0")
    until_equal(found, ["no-dmem", "service-absent", "not-offered"])
    assert here("doctor").code == 0
    with node.changing() as machine:
        machine.part(Cgroups).dmem = True
    assert "no-dmem" not in found()


def test_a_repartitions_hold_is_a_warning(make_node, kubelet, start, api, found):
    make_node()
    start("plugin")
    until_equal(kubelet.allocatable, {GPU: 2})
    kubelet.admit("job", {GPU: 2})
    api.label({"dcm.amd.com/gpu-config-profile": "cpx_nps1_all"})
    start("partitioner", *api.flags)
    until_equal(found, ["service-absent", "withheld"])


@pytest.mark.skipif(os.geteuid() != 0, reason="giving a file away needs root")
def test_the_render_group_is_named_unless_cdi_supplies_it(
    make_node, root, kubelet, start, here, found, monkeypatch
):
    make_node()
    os.chown(root / "dev/kfd", 0, 106)
    (root / "dev/kfd").chmod(0o660)
    assert "supplementalGroups: [106]" in here("doctor").out
    start("plugin", "--cdi")
    until_equal(found, ["service-absent"])
    monkeypatch.setenv("AMDGPU_CDI", "true")
    assert "no-cdi-spec" in found("--cdi-dir=/elsewhere")


def test_sockets_that_the_user_may_not_open_are_not_called_dead(
    make_node, root, found, monkeypatch
):
    make_node()
    (root / "run/amdgpu-k8s").mkdir(parents=True)
    (root / "run/amdgpu-k8s/plugin.sock").touch(0)
    if os.geteuid() == 0:  # who may open anything
        monkeypatch.setattr(os, "access", lambda *_: False)
    assert found() == ["not-root"]


def test_the_cluster_adds_its_own_findings(make_node, kubelet, start, api, laptop, our_pod, found):
    def state(**status):
        api.objects.patch(api.node_key, {"status": status})

    def remotely():
        return codes(laptop("doctor", "--node=node-1", "-o", "json"))

    make_node()
    start("plugin", "--cdi"), start("health")
    until_equal(found, [])
    state(allocatable={GPU: "2"}, nodeInfo={"containerRuntimeVersion": "containerd://2.1.0"})
    assert remotely() == []
    state(allocatable={GPU: "1"}, nodeInfo={"containerRuntimeVersion": "containerd://1.6.20"})
    assert remotely() == ["allocatable-differs", "cdi-unsupported"]
    state(allocatable={GPU: "2"}, nodeInfo={"containerRuntimeVersion": "containerd://1.7.24"})
    state(conditions=[{"type": "Ready", "status": "Unknown"}])
    api.objects.patch(api.node_key, {"spec": {"unschedulable": True}})
    assert remotely() == ["node-not-ready", "cdi-off-by-default", "node-cordoned"]


def test_a_node_whose_pod_cannot_be_entered(api, laptop, our_pod):
    crashed = [{"name": "plugin", "state": {"waiting": {"reason": "CrashLoopBackOff"}}}]
    api.objects.patch(our_pod, {"status": {"containerStatuses": crashed}})
    done = laptop("doctor", "--node=node-1", "-o", "json")
    assert codes(done) == ["unreachable", "container-down"]
    assert done.json["links"][0]["state"] == "not checked"
    api.objects.delete(our_pod)
    assert "check the DaemonSet's nodeSelector" in laptop("doctor", "--node=node-1").out


@pytest.mark.parametrize(
    ("age", "phase", "words"),
    [
        (0, "Pending", None),
        (0, None, "no longer exists"),
        (0, "Running", "already Running"),
        (900, "Pending", "for 15 minutes"),
        (None, "Pending", "malformed"),
    ],
)
def test_a_stuck_hami_lock(age, phase, words, api, add_node, laptop):
    moment = "soon" if age is None else time.strftime("%FT%TZ", time.gmtime(time.time() - age))
    add_node("a", annotations={LOCK: f"{moment},ml,job"})
    if phase:
        api.objects.create("pods", "ml", {"metadata": {"name": "job"}, "status": {"phase": phase}})
    locks = [f for f in laptop("doctor", "-o", "json").json["findings"] if f["code"] == "hami-lock"]
    assert [words in lock["message"] for lock in locks] == [True] * bool(words)
    assert all(f"kubectl annotate node a {LOCK}-" in lock["remedy"] for lock in locks)


def test_the_fleets_doctor_needs_no_exec(api, add_node, laptop):
    add_node("a", ("healthy", "unhealthy"))
    add_node("b", annotations={"amd.com/gpu-summary": ""})
    done = laptop("doctor", "-o", "json")
    assert [(f["node"], f["code"]) for f in done.json["findings"]] == [
        *(("a", "no-pod"), ("a", "unhealthy"), ("b", "no-pod"), ("b", "no-summary"))
    ]
    assert (done.code, set(api.requests)) == (1, {("list", "nodes"), ("list", "pods")})


def test_the_fleets_doctor_shows_what_the_services_report(make_node, start, api, laptop, our_pod):
    make_node().unload_driver()
    api.label({"dcm.amd.com/gpu-config-profile": "misspelt"})
    start("plugin", *api.flags), start("partitioner", *api.flags)
    until(lambda: "amd.com/gpu-summary" in api.annotations(), "the summary")
    wanted = ["discovery", "discovery", "profile-failed"]
    until_equal(lambda: codes(laptop("doctor", "-o", "json")), wanted)
