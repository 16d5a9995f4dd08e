"""What the real plugin process tells a kubelet, as the hardware changes."""

import json
import os

import pytest
from asyncinotify import Inotify, Mask

from amdgpu_plugin import catalog, exclusion
from amdgpu_plugin.settings import PluginSettings
from amdsim.kubelet import Container, Pod, Rejected
from amdsim.tree import Hang
from amdsim.waiting import until, until_equal

GPU = "amd.com/gpu"
MIXED = "-resource_naming_strategy=mixed"


def offered(inventory, **settings):
    built = catalog.build(inventory, PluginSettings(**settings))
    return {name: len(offers) for name, offers in built.resources.items()}


def test_it_stands_in_for_amds_plugin(make_node, kubelet, start):
    make_node("mi300x-cpx")
    flags = (
        "-logtostderr=true -stderrthreshold=INFO -v=5 -pulse 10 --resource_naming_strategy single"
    )
    plugin = start("plugin", *flags.split(), "--listen=127.0.0.1:0")
    until_equal(kubelet.allocatable, {GPU: 63})
    plugin.logged("0000:e5:00.0 is in CPX but has 7 .*expected 64, found 63")

    registration, connection = kubelet.registrations[-1], kubelet.plugins[GPU]
    assert (registration.version, registration.endpoint) == ("v1beta1", "amd.com_gpu")
    assert not connection.options.pre_start_required
    numa = {device.ID: [node.ID for node in device.topology.nodes] for device in connection.devices}
    assert (numa["0000:05:00.0"], numa["amdgpu_xcp_0"], numa["amdgpu_xcp_54"]) == ([0], [0], [1])

    container = Container("main", {GPU: 1}, ids={GPU: ["amdgpu_xcp_7"]})
    response = kubelet.admit_pod(Pod("one", [container])).main.responses[GPU]
    assert [(d.host_path, d.container_path, d.permissions) for d in response.devices] == [
        (path, path, "rw") for path in ("/dev/kfd", "/dev/dri/card10", "/dev/dri/renderD137")
    ]
    assert [field.name for field, _ in response.ListFields()] == ["devices"]

    nodes = kubelet.admit("eight", {GPU: 8}).main.device_nodes
    assert sorted(n for n in nodes if "render" in n) == [
        f"/dev/dri/renderD{n}" for n in range(128, 136)
    ]

    until_equal(lambda: plugin.get("/readyz"), (200, "ok\n"))
    metrics = plugin.get("/metrics")[1]
    assert 'amdgpu_plugin_devices{health="healthy",resource="amd.com/gpu"} 63.0' in metrics
    assert 'amdgpu_plugin_allocations_total{resource="amd.com/gpu",result="granted"} 2.0' in metrics
    assert plugin.stop() == 0
    assert not list(kubelet.plugin_dir.glob("amd.com*"))


@pytest.mark.parametrize(
    ("node", "single", "mixed"),
    [
        ("mi210", 8, {GPU: 8}),
        ("mi355x", 8, {"amd.com/spx_nps1": 8}),
        ("mi308x", 16, {"amd.com/cpx_nps1": 16}),
        ("virtual", 2, {GPU: 2}),
        ("mixed", 11, {"amd.com/spx_nps1": 2, "amd.com/cpx_nps1": 8, GPU: 1}),
    ],
)
def test_resource_names(scan, node, single, mixed):
    inventory = scan(node)
    assert offered(inventory) == {GPU: single}
    assert offered(inventory, resource_naming_strategy="mixed") == mixed
    warnings = catalog.build(inventory, PluginSettings()).warnings
    assert any("heterogeneous" in warning for warning in warnings) == (node == "mixed")


def test_a_gpu_whose_mode_is_unreadable_is_not_offered_under_a_guessed_name(scan):
    inventory = scan("""gpus:
      - {model: mi300x, at: [05], compute: CPX, files: {current_compute_partition: ""}}
      - {model: mi300x, at: [06]}""")
    assert offered(inventory, resource_naming_strategy="mixed") == {"amd.com/spx_nps1": 1}
    assert offered(inventory) == {GPU: 9}


@pytest.mark.parametrize(
    ("selector", "left"),
    [
        ("integrated", "0000:03:00.0"),
        ("C5:00.0", "0000:03:00.0"),
        ("gfx1151", "0000:03:00.0"),
        ("747E", "0000:c5:00.0"),
        ("GPU-c62ac130ee448403", "0000:c5:00.0"),
        ("c600747e-0000-1000-802a-c130ee448403", "0000:c5:00.0"),
    ],
)
def test_gpus_can_be_excluded(scan, selector, left):
    inventory = scan(
        "gpus: [{model: strix-halo, at: [c5]},"
        " {model: rx7800xt, at: [03], serials: [c62ac130ee448403]}]"
    )
    built = catalog.build(inventory, PluginSettings(exclude=exclusion.parse(selector)))
    assert (list(built.resources[GPU]), built.warnings) == ([left], ())


def test_an_exclusion_that_cannot_match_is_named(scan):
    with pytest.raises(ValueError, match="'card0' is not a BDF"):
        exclusion.parse("card0")
    built = catalog.build(scan("apu"), PluginSettings(exclude=("0000:09:00.0",)))
    assert built.warnings == ("--exclude 0000:09:00.0 matches no GPU",)


def test_an_unknown_numa_node_is_never_sent(make_node, kubelet, start):
    make_node("""gpus:
      - {model: mi300x, at: [05], compute: DPX, files: {numa_node: "-1"}}
      - {model: mi300x, at: [06], compute: DPX, files: {numa_node: ""}}
      - {model: mi300x, at: [07], compute: DPX, files: {numa_node: null}}
      - {model: mi210, at: [08], files: {numa_node: "-1"}}
      - {model: mi210, at: [09], files: {numa_node: ""}}
      - {model: mi210, at: [0a], files: {numa_node: null}}""")
    start("plugin")
    until_equal(kubelet.allocatable, {GPU: 9})
    assert not [device for device in kubelet.plugins[GPU].devices if device.HasField("topology")]


def test_it_waits_for_the_driver_and_follows_gpus_as_they_appear(make_node, kubelet, api, start):
    node = make_node("mi300x")
    node.unload_driver()
    plugin = start("plugin", *api.flags, "--listen=127.0.0.1:0")
    plugin.logged("the amdgpu driver is not loaded.*modprobe amdgpu")
    assert plugin.get("/readyz")[0] == 503
    for gpus in (range(3), range(3, 8)):
        for gpu in gpus:
            node.plug(gpu)
        until_equal(kubelet.allocatable, {GPU: gpus.stop})
        until_equal(lambda: api.labels().get("amd.com/gpu.count"), str(gpus.stop))
    assert api.labels()["beta.amd.com/gpu.vram.192G"] == "8"
    assert plugin.process.poll() is None


def test_a_node_without_a_gpu_is_quiet_and_ready(make_node, kubelet, start):
    make_node("no-gpu")
    plugin = start("plugin", "--listen=127.0.0.1:0")
    assert plugin.get("/readyz")[0] == plugin.get("/healthz")[0] == 200
    assert "level=warning" not in plugin.log
    assert not kubelet.registrations


def test_a_sleeping_unknown_gpu_beside_other_cards_is_offered_and_never_woken(
    make_node, kubelet, start, root
):
    node = make_node("""
      displays: [bmc, other]
      gpus: [{model: rx7800xt, at: [03], pci-id: 7fff, suspended: true,
              files: {gpu_metrics: x, gpu_busy_percent: 0}}]""")
    device = root / node.gpu(0).directory
    waking = [
        root / "dev/kfd",
        *root.glob("dev/dri/*"),
        device / "gpu_metrics",
        device / "gpu_busy_percent",
    ]
    with Inotify(sync_timeout=0) as opens:
        for path in (*waking, *device.glob("hwmon/*/*")):
            opens.add_watch(path, Mask.OPEN)
        start("plugin")
        until_equal(kubelet.allocatable, {GPU: 1})
        with node.changing() as machine:  # makes it scan again
            machine.relist(node.gpu(0))
        nodes = kubelet.admit("pod", {GPU: 1}).main.device_nodes
        assert opens.sync_get() is None
    assert nodes == ["/dev/kfd", "/dev/dri/card2", "/dev/dri/renderD128"]


def test_a_retired_resource_goes_to_zero_and_refuses_old_ids_by_name(make_node, kubelet, start):
    node = make_node("mi300x-pair")
    plugin = start("plugin", MIXED)
    until_equal(kubelet.allocatable, {"amd.com/spx_nps1": 2})
    with node.changing():
        node.set_mode(0, "CPX", "NPS4")
        node.set_mode(1, "CPX", "NPS4")
    until_equal(kubelet.capacity, {"amd.com/cpx_nps4": 16})
    assert kubelet.registrations[-1].endpoint == "amd.com_cpx_nps4"

    for resource, id in (("amd.com/spx_nps1", "0000:05:00.0"), ("amd.com/cpx_nps4", "GPU-foreign")):
        with pytest.raises(Rejected, match=f"unknown device {id}.*second device plugin"):
            kubelet.admit_pod(Pod("old", [Container("main", {resource: 1}, ids={resource: [id]})]))

    connection = kubelet.plugins["amd.com/cpx_nps4"]
    connection.devices.append(type(connection.devices[0])(ID="stale", health="Healthy"))
    assert "stale" not in kubelet.admit("new", {"amd.com/cpx_nps4": 16}).holds("amd.com/cpx_nps4")
    plugin.logged("unknown device stale")


def test_allocate_sees_a_change_that_polling_has_not(make_node, kubelet, start):
    node = make_node("mi300x-pair")
    start("plugin")
    until_equal(kubelet.allocatable, {GPU: 2})
    node.unplug(0)
    with pytest.raises(Rejected, match=r"unknown device 0000:05:00\.0"):
        kubelet.admit_pod(Pod("late", [Container("main", {GPU: 1}, ids={GPU: ["0000:05:00.0"]})]))


def test_a_gpu_that_hangs_costs_the_others_nothing(make_node, kubelet, start):
    node = make_node("mi300x-pair")
    with node.changing():
        node.gpu(0).files["current_compute_partition"] = Hang()
    plugin = start("plugin", MIXED)
    until_equal(kubelet.allocatable, {"amd.com/spx_nps1": 1})
    plugin.logged("0000:05:00.0 does not answer")
    with node.changing():
        node.gpu(0).files.clear()
    until_equal(kubelet.allocatable, {"amd.com/spx_nps1": 2})


def test_cdi_names_resolve_in_the_spec(make_node, kubelet, start, root):
    node = make_node("mi300x-pair")
    start("plugin", "--cdi")
    until_equal(kubelet.allocatable, {GPU: 2})
    node.set_mode(0, "DPX")
    until_equal(kubelet.allocatable, {GPU: 3})
    path = root / "var/run/cdi/amdgpu-k8s.json"
    path.unlink()
    container = kubelet.admit("all", {GPU: 3}).main
    spec = json.loads(path.read_text())
    edits = {f"{spec['kind']}={d['name']}": d["containerEdits"] for d in spec["devices"]}
    names = [device.name for device in container.responses[GPU].cdi_devices]
    assert sorted(names) == [f"{GPU}={n}" for n in ("0000-05-00.0", "0000-85-00.0", "amdgpu_xcp_0")]
    applied = [spec["containerEdits"], *(edits[name] for name in names)]
    assert [n["path"] for edit in applied for n in edit["deviceNodes"]] == container.device_nodes


def test_a_group_that_pods_need_is_reported_without_cdi(make_node, kubelet, start, root):
    group = 106 if os.geteuid() == 0 else os.getegid()
    make_node("mi300x-pair")
    os.chown(root / "dev/kfd", -1, group)
    (root / "dev/kfd").chmod(0o660)
    plugin = start("plugin")
    assert until(lambda: plugin.logged(f"group {group}: .*supplementalGroups.*--cdi"))


def test_a_gpu_that_may_be_an_excluded_one_waits_until_its_serial_can_be_read(scan):
    inventory = scan("""gpus:
      - {model: mi300x, at: [05], serials: [c62ac130ee448403], compute: CPX,
         files: {unique_id: "", current_compute_partition: ""}}
      - {model: mi300x, at: [06]}""")
    assert offered(inventory, exclude=("c60074a1-0000-1000-802a-c130ee448403",)) == {GPU: 1}


def test_the_cdi_spec_keeps_excluded_gpus_and_stays_under_the_root(
    make_node, kubelet, start, root, tmp_path
):
    make_node("mi300x-pair")
    (root / "var/run").symlink_to(tmp_path)
    start("plugin", "--cdi", "--exclude=05:00.0", env={"AMDGPU_DRIVER_VERSION": "6.14.14"})
    until_equal(kubelet.allocatable, {GPU: 1})
    assert len(json.loads((root / "run/cdi/amdgpu-k8s.json").read_text())["devices"]) == 2
    assert not (tmp_path / "cdi").exists()
