"""The inventory of every kind of node, and of captures from real hardware."""

import asyncio
import errno
import json
import os
import threading
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from amdcore import asics, wire
from amdcore.driver import follow, kfd, sysfs
from amdcore.driver.scan import Scanner
from amdcore.host import Host
from amdcore.model import Firmware
from amdsim import description
from amdsim.tree import Hang, Symlink
from amdsim.waiting import until_equal

GIB = 1 << 30
TOPOLOGY = "sys/class/kfd/kfd/topology"


@pytest.fixture
def scan(root):
    return Scanner(Host(root)).scan


@pytest.fixture(params=["capture", "synthetic"])
def either(request, make_node, scan):
    """The inventory of a capture, or of its twin in testdata."""

    def build(capture, twin):
        make_node(
            request.getfixturevalue("captures") / capture if request.param == "capture" else twin
        )
        return scan()

    return build


def codes(inventory):
    return [problem.code for problem in inventory.problems]


def test_mi300x_in_cpx(either):
    inventory = either("mi300x-cpx", "mi300x-cpx")
    gpus, devices = inventory.gpus, inventory.devices
    assert [gpu.bdf[5:7] for gpu in gpus] == ["05", "27", "47", "65", "85", "a7", "c7", "e5"]
    assert [[d.partition for d in gpu.devices] for gpu in gpus] == [[*range(8)]] * 7 + [[*range(7)]]
    assert [d.kfd_node for d in devices] == [*range(2, 65)]
    assert [d.render_minor for d in devices] == [*range(128, 191)]
    assert {(d.cus, d.xccs, d.queue_slots, d.shader_engines) for d in devices} == {(38, 1, 24, 4)}
    assert {(gpu.pci_id, gpu.gfx_target, gpu.compute_mode) for gpu in gpus} == {
        (0x74A1, "gfx942", "CPX")
    }
    assert [gpu.numa_node for gpu in gpus] == [0] * 4 + [1] * 4
    assert len({gpu.hive for gpu in gpus} - {None}) == 1
    assert len({d.rocr_uuid for d in devices}) == 8
    assert len({d.id for d in devices}) == len({d.smi_uuid for d in devices}) == 63
    assert Counter((link.kind, link.weight) for link in inventory.links) == {("xgmi", 41): 28}
    (problem,) = inventory.problems
    assert problem.bdf == "0000:e5:00.0"
    assert "expected 64, found 63" in problem.message


def test_mi210_in_two_hives(either):
    inventory = either("mi210-xgmi-pcie", "mi210")
    devices = sorted(inventory.devices, key=lambda device: device.kfd_node)
    gpus = [inventory.gpu(device.bdf) for device in devices]
    assert [d.id[5:7] for d in devices] == ["63", "43", "03", "26", "e3", "c3", "83", "a3"]
    assert [d.render_minor for d in devices] == [*range(128, 136)]
    assert {(d.cus, d.queue_slots) for d in devices} == {(104, 24)}
    assert {(g.pci_id, g.gfx_target, g.style, g.profiles) for g in gpus} == {
        (0x740F, "gfx90a", None, ())
    }
    assert len({d.rocr_uuid for d in devices}) == 8
    assert (
        [g.hive == gpus[0].hive for g in gpus]
        == [g.numa_node == 0 for g in gpus]
        == [True] * 4 + [False] * 4
    )
    assert Counter((link.kind, link.weight) for link in inventory.links) == {
        ("xgmi", 15): 12,
        ("pcie", 72): 16,
    }
    assert not inventory.problems


def test_an_apu(either):
    (gpu,) = either("apu-phoenix", "gpus: [{model: phoenix, at: [64]}]").gpus
    (device,) = gpu.devices
    assert (gpu.bdf, gpu.pci_id, gpu.gfx_target, gpu.integrated) == (
        "0000:64:00.0",
        0x15BF,
        "gfx1103",
        True,
    )
    assert (device.cus, device.shader_arrays, device.render_minor, device.queue_slots) == (
        12,
        2,
        128,
        8,
    )
    assert device.vram_bytes == 31433977856
    assert (gpu.serial, gpu.hive, device.rocr_uuid, device.smi_uuid) == (None,) * 4
    assert "MEC" in [firmware.block for firmware in gpu.firmware]


@pytest.mark.parametrize("source", ["capture", "synthetic"])
def test_a_driver_that_lacks_keys(source, request, make_node, scan, root):
    if source == "capture":
        make_node(request.getfixturevalue("captures") / "vega10-2018")
    else:
        make_node("gpus: [{model: vega10, at: [19]}]")
        path = root / TOPOLOGY / "nodes/1/properties"
        lacking = ("domain", "gfx_target_version", "hive_id", "num_xcc")
        kept = [line for line in path.read_text().splitlines() if not line.startswith(lacking)]
        path.write_text("\n".join([*kept, "a_new_key 1", "garbage"]))
    (gpu,) = scan().gpus
    assert (gpu.pci_id, gpu.gfx_target, gpu.hive) == (0x6860, None, None)
    assert [(d.cus, d.xccs, d.vram_bytes) for d in gpu.devices] == [(64, 1, 17163091968)]


def test_files_padded_with_nul(captures, make_node, scan):
    make_node(captures / "rx6900xt")
    assert [(g.bdf, g.serial) for g in scan().gpus] == [("0000:0c:00.0", "946d7e1ef9b172dd")]


@pytest.mark.parametrize(
    ("name", "gpus", "devices", "cus", "target"),
    [
        ("mi300x", 8, 8, 304, "gfx942"),
        ("mi300a", 4, 12, 76, "gfx942"),
        ("mi308x", 4, 16, 20, "gfx942"),
        ("mi325x", 8, 16, 152, "gfx942"),
        ("mi355x", 8, 8, 256, "gfx950"),
        ("virtual", 2, 2, 304, "gfx942"),
        ("rdna", 3, 3, 64, "gfx1201"),
        ("apu", 2, 2, 40, "gfx1151"),
        ("mixed", 4, 11, 104, "gfx90a"),
    ],
)
def test_each_kind_of_node(make_node, scan, name, gpus, devices, cus, target):
    make_node(name)
    inventory = scan()
    assert (len(inventory.gpus), len({d.id for d in inventory.devices})) == (gpus, devices)
    assert (inventory.devices[-1].cus, inventory.gpus[-1].gfx_target) == (cus, target)
    assert not inventory.problems


@pytest.mark.parametrize("name", sorted(description.built_in().keys() - {"mi300x-cpx"}))
def test_an_inventory_crosses_the_wire_unchanged(make_node, scan, name):
    make_node(name)
    inventory = scan()
    message = wire.encode(inventory)
    assert wire.decode(type(message).FromString(message.SerializeToString())) == inventory


@pytest.mark.parametrize("prefix", ["amdgpu_xcp_", "amdgpu_xcp."])
def test_a_partitions_id_is_its_directorys_name(make_node, scan, prefix):
    make_node(f"platform-prefix: {prefix}\ngpus: [{{model: mi300x, at: [05], compute: CPX}}]")
    assert [d.id for d in scan().devices] == ["0000:05:00.0", *(f"{prefix}{n}" for n in range(7))]


@pytest.mark.parametrize(("listed", "code"), [(1, "missing-partitions"), (0, "not-in-kfd")])
def test_partitions_that_kfd_does_not_list_are_not_offered(make_node, scan, listed, code):
    node = make_node("gpus: [{model: mi300x, at: [05, 06], compute: CPX}]")
    with node.changing():
        node.gpu(0).kfd_limit = listed
    inventory = scan()
    assert (len(inventory.devices), codes(inventory)) == (8 + listed, [code])
    assert "0000:05:00.0" in inventory.problems[0].message
    assert f"expected 16, found {8 + listed}" in inventory.problems[0].message


def test_idle_platform_devices_are_not_devices(make_node, scan, root):
    node = make_node("mi355x")
    assert len(list(root.glob("sys/devices/platform/amdgpu_xcp_*"))) == 56
    assert len(scan().devices) == 8
    for mode, xccs in (("DPX", 4), ("CPX", 1), ("SPX", 8)):
        node.set_mode(0, mode)
        assert [d.xccs for d in scan().gpus[0].devices] == [xccs] * (8 // xccs)
    with node.changing():
        for gpu in range(8):
            node.set_mode(gpu, "QPX")
    assert [d.xccs for d in scan().devices] == [2] * 32


@pytest.mark.parametrize(
    ("gpu", "expected"),
    [
        ("model: mi355x", "SPX 1x8 1, DPX 2x4 12, QPX 4x2 12, CPX 8x1 12"),
        (
            "model: mi300x, compute: CPX, memory: NPS4",
            "SPX 1x8 1, DPX 2x4 12, QPX 4x2 14, CPX 8x1 14",
        ),
        ("model: mi308x", "SPX 1x4 1, DPX 2x2 12, CPX 4x1 14"),
        ("model: mi300a", "SPX 1x6 1, TPX 3x2 14, CPX 6x1 14"),
        (
            "model: mi300x, files: {available_memory_partition: 'NPS1, NPS4'}",
            "SPX 1x8 1, DPX 2x4 1, QPX 4x2 14, CPX 8x1 14",
        ),
        ("model: mi300x, pci-id: 7777, compute: DPX, memory: NPS2", "DPX 2x4 2"),
        ("model: mi300x-vf", ""),
    ],
)
def test_profiles(make_node, scan, gpu, expected):
    make_node(f"gpus: [{{at: [05], {gpu}}}]")
    assert expected == ", ".join(
        f"{p.compute_mode} {p.partitions}x{p.xccs} {''.join(nps[3] for nps in p.memory_modes)}"
        for p in scan().gpus[0].profiles
    )


def test_uuids(make_node, scan):
    node = make_node("gpus: [{model: mi355x, at: [05], serials: [c62ac130ee448403]}]")
    (device,) = scan().devices
    assert device.smi_uuid == "c6ff75a3-0000-1000-802a-c130ee448403"
    assert device.rocr_uuid == "GPU-c62ac130ee448403"
    node.set_mode(0, "DPX")
    assert [d.smi_uuid[:8] for d in scan().devices] == ["c60075a3", "c60175a3"]
    assert scan().gpus[0].serial == "c62ac130ee448403"


def test_uuids_and_names_match_amd_smi_on_real_mi355x(captures, make_node, scan):
    reported = json.loads((captures / "mi355x-spx/amdsmi-mi355x.json").read_text())
    static = json.loads((captures / "mi355x-spx/amdsmi-static-mi355x.excerpt.json").read_text())
    node = make_node("mi355x")
    with node.changing():
        for entry in static["gpu_data"]:
            node.gpu(entry["bus"]["bdf"]).serial = int(entry["asic"]["asic_serial"], 16)
    gpus = scan().gpus
    assert [gpu.bdf for gpu in gpus] == list(reported)
    assert [{"uuid": g.devices[0].smi_uuid, "type": g.name} for g in gpus[:2]] == [
        *reported.values()
    ][:2]


def test_virtual_functions_have_distinct_stable_ids(make_node, scan):
    node = make_node("virtual")
    node.unbind(0)
    node.plug(0)
    gpus = scan().gpus
    assert [d.id for gpu in gpus for d in gpu.devices] == ["0002:00:00.0", "0003:00:00.0"]
    assert {(g.virtual, g.style, g.serial, g.product_name) for g in gpus} == {
        (True, None, None, None)
    }


def test_a_virtual_function_keeps_its_function_number(make_node, scan):
    make_node("gpus: [{model: mi300x-vf, at: ['0000:05:02.1', '0000:05:02.2']}]")
    assert [(d.bdf, d.partition) for d in scan().devices] == [
        ("0000:05:02.1", 0),
        ("0000:05:02.2", 0),
    ]


def test_an_apu_beside_a_discrete_card(make_node, scan):
    make_node("apu")
    assert [(g.integrated, g.devices[0].vram_bytes // GIB) for g in scan().gpus] == [
        (False, 15),
        (True, 120),
    ]


def test_numa_falls_back_to_the_cpu_at_the_end_of_the_link(make_node, scan):
    make_node("gpus: [{model: mi210, at: [05], socket: 1, files: {numa_node: '-1'}}]")
    assert scan().gpus[0].numa_node == 1


def test_market_names_come_from_the_hosts_table(make_node, scan, root):
    make_node("gpus: [{model: rx7800xt, at: [03]}]")
    (root / "usr/share/libdrm").mkdir(parents=True)
    (root / "usr/share/libdrm/amdgpu.ids").write_text(
        "# list\n1.0.0\n747E,\tC9,\tOther\n747E,\tC8,\tMine, too\r\n"
    )
    assert scan().gpus[0].name == "Mine, too"


@pytest.mark.parametrize("source", ["capture", "synthetic"])
def test_firmware_from_debugfs(source, request, make_node, scan):
    info = "MEC feature version: 33, program: 0, firmware version: 0x00000160 (1.2)\n\nVBIOS: 1\n"
    if source == "capture":
        info = (
            request.getfixturevalue("captures") / "debugfs-firmware/amdgpu_firmware_info"
        ).read_text()
    node = make_node("gpus: [{model: mi210, at: [03], files: {fw_version/new_fw_version: 0x10}}]")
    with node.changing() as machine:
        machine.files["sys/kernel/debug/dri/0/amdgpu_firmware_info"] = info
    assert {Firmware("MEC", 0x160, 33), Firmware("NEW", 16)} <= set(scan().gpus[0].firmware)


def test_each_reason_for_finding_nothing_is_named(make_node, scan):
    node = make_node("gpus: [{model: mi210, at: [03]}]")
    with node.changing() as machine:
        machine.files["dev/dri/renderD128"] = None
    assert (codes(scan()), scan().devices) == (["no-device-node"], ())
    with node.changing():
        machine.files = {"dev/kfd": None}
    assert ([p.message for p in scan().problems], scan().devices) == (
        ["/dev/kfd does not exist"],
        (),
    )
    with node.changing():
        machine.has_kfd = False
    assert "CONFIG_HSA_AMD" in scan().problems[0].remedy
    node.unbind(0)
    assert codes(scan()) == ["unbound"]
    node.unload_driver()
    assert codes(scan()) == ["no-driver"]
    with node.changing():
        machine.files["sys/bus/pci/drivers/vfio-pci/bind"] = ""
        machine.files[f"{node.gpu(0).directory}/driver"] = Symlink("sys/bus/pci/drivers/vfio-pci")
    assert "bound to vfio-pci" in scan().problems[0].message
    with node.changing():
        machine.files = {}
        node.unplug(0)
    assert codes(scan()) == ["no-gpu"]


def test_eperm_is_named_with_its_remedy(make_node, scan, monkeypatch):
    def read(descriptor, size, real=os.read):
        if "/topology/nodes/" in os.readlink(f"/proc/self/fd/{descriptor}"):
            raise PermissionError(errno.EPERM, "Operation not permitted")
        return real(descriptor, size)

    make_node("mi300x-pair")
    monkeypatch.setattr(os, "read", read)
    (problem,) = scan().problems
    assert "EPERM" in problem.message
    assert "privileged" in problem.remedy


def test_a_hung_gpu_keeps_its_last_facts_and_one_thread(make_node, root):
    node = make_node("mi300x-pair")
    scanner = Scanner(Host(root), patience=1)
    before = scanner.scan()
    with node.changing():
        node.gpu(0).files["product_name"] = Hang()
    threads = threading.active_count()
    for _ in range(10):
        during = scanner.scan()
    assert (during.gpus, codes(during)) == (before.gpus, ["unreadable"])
    assert threading.active_count() <= threads + 2
    with node.changing():
        node.gpu(0).files.clear()


def test_a_kfd_node_that_hangs_costs_only_its_own_device(make_node, root):
    node = make_node("mi300x-pair")
    with node.changing() as machine:
        machine.files[f"{TOPOLOGY}/nodes/2/properties"] = Hang()
    scanner = Scanner(Host(root), patience=0.5)
    inventory = scanner.scan()
    assert ([d.id for d in inventory.devices], codes(inventory)[0]) == (
        ["0000:85:00.0"],
        "kfd-unreadable",
    )
    with node.changing():
        machine.files.clear()
    until_equal(lambda: len(scanner.scan().devices), 2)


@pytest.mark.parametrize("name", ["current_compute_partition", "current_memory_partition"])
def test_a_mode_that_reads_unknown_is_unreadable(make_node, scan, name):
    make_node(f"gpus: [{{model: mi300x, at: [05], compute: CPX, files: {{{name}: UNKNOWN}}}}]")
    assert (scan().gpus[0].mode_unreadable, codes(scan())) == (True, ["unreadable"])


def test_a_follower_does_not_publish_a_topology_that_is_being_rebuilt(make_node, root, monkeypatch):
    node, nodes, real = make_node("mi300x-pair"), root / TOPOLOGY / "nodes", Scanner.scan
    scans = []

    def finish_after_three_scans(scanner):
        scans.append(real(scanner))
        if len(scans) == 3:
            (root / "aside").rename(nodes)
            node.set_mode(0, "DPX")
        return scans[-1]

    async def scenario():
        follower = follow.InventoryFollower(Host(root))
        nodes.rename(root / "aside")
        monkeypatch.setattr(Scanner, "scan", finish_after_three_scans)
        return await follower.refresh()

    monkeypatch.setattr(follow, "_SETTLE_PATIENCE", 60)
    assert len(asyncio.run(scenario()).devices) == 3
    assert not scans[1].devices


def test_a_scan_that_a_flip_interrupts_is_repeated(make_node, scan, monkeypatch):
    node, real = make_node("mi300x-pair"), kfd.read_topology

    def flip_after_reading(*arguments):
        monkeypatch.undo()
        topology = real(*arguments)
        node.set_mode(0, "DPX")
        return topology

    monkeypatch.setattr(kfd, "read_topology", flip_after_reading)
    assert [(d.kfd_node, d.cus) for d in scan().devices] == [(3, 152), (4, 152), (2, 304)]


@given(st.text())
def test_any_properties_file_parses(content):
    assert all(0 <= value < 1 << 64 for value in sysfs.properties(content).values())


@pytest.mark.parametrize(
    ("version", "target", "family"),
    [
        (90010, "gfx90a", "AI"),
        (90012, "gfx90c", "RV"),
        (100300, "gfx1030", "NV"),
        (110003, "gfx1103", "GC_11_0_1"),
        (110001, "gfx1101", "GC_11_0_0"),
        (120001, "gfx1201", "GC_12_0_0"),
        (130000, "gfx1300", None),
    ],
)
def test_gfx_targets_and_families(version, target, family):
    assert (asics.gfx_target(version), asics.family(target)) == (target, family)
