"""The simulated driver's traps, read straight from its files, and its descriptions."""

import io
import tarfile

import pytest

from amdcore.errors import BadInput
from amdsim import node as nodes
from amdsim.simulation import simulate

TOPOLOGY = "sys/class/kfd/kfd/topology"


def kfd(root, key):
    """One property of each GPU node, in node order."""
    paths = sorted(root.glob(f"{TOPOLOGY}/nodes/*/properties"), key=lambda p: int(p.parent.name))
    found = [dict(line.split() for line in path.read_text().splitlines()) for path in paths]
    return [int(properties[key]) for properties in found if properties["simd_count"] != "0"]


def generation(root):
    return int((root / TOPOLOGY / "generation_id").read_text())


def test_a_flip_appends_nodes_shifts_the_others_and_leaves_dev_alone(make_node, root):
    node = make_node("mi300x-pair")
    before, device_nodes = generation(root), sorted(root.glob("dev/dri/*"))
    node.set_mode(0, "QPX")
    assert kfd(root, "location_id") == [0x8500, 0x0500, 0x0501, 0x0502, 0x0503]
    assert kfd(root, "drm_render_minor") == [136, 128, 129, 130, 131]
    assert generation(root) > before
    assert sorted(root.glob("dev/dri/*")) == device_nodes
    node.set_mode(0, "SPX")
    assert sorted(path.name for path in root.glob(f"{TOPOLOGY}/nodes/*")) == ["0", "1", "2", "3"]


@pytest.mark.parametrize(("kernel", "distinct"), [("6.12", 1), ("7.2", 4)])
def test_only_the_newer_kernel_gives_partitions_their_own_unique_id(
    make_node, root, kernel, distinct
):
    make_node(f"kernel: {kernel}\ngpus: [{{model: mi300x, at: [05], compute: QPX}}]")
    assert len(set(kfd(root, "unique_id"))) == distinct


def test_a_gpu_that_leaves_takes_its_files_and_the_driver_takes_kfd(make_node, root):
    node = make_node("mi300x-pair")
    node.unplug(0)
    assert not [path for path in root.rglob("*") if "0000:05" in str(path.relative_to(root))]
    assert len(list(root.glob("dev/dri/renderD*"))) == 8
    node.unload_driver()
    assert not (root / "sys/class/kfd").exists()
    assert not (root / "sys/module/amdgpu").exists()
    assert (root / "sys/bus/pci/devices/0000:85:00.0/vendor").read_text() == "0x1002\n"


def test_a_reboot_forgets_the_compute_mode(make_node, root):
    node = make_node("gpus: [{model: mi300x, at: [05], compute: CPX}]")
    boot_id = (root / "proc/sys/kernel/random/boot_id").read_text()
    node.reboot()
    assert kfd(root, "num_xcc") == [8]
    assert (root / "proc/sys/kernel/random/boot_id").read_text() != boot_id


def test_a_capture_is_shown_unchanged_completed_and_can_change(tmp_path, make_node, root):
    real = nodes.Node(nodes.load("mi325x"), tmp_path / "real").root / TOPOLOGY
    (tmp_path / "capture").mkdir()
    with tarfile.open(tmp_path / "capture/topology.tar.gz", "w:gz") as archive:
        archive.add(real, "topology", filter=lambda m: None if "mem_banks" in m.name else m)
    node = make_node(tmp_path / "capture")
    for name in (
        "nodes/5/properties",
        "nodes/5/io_links/3/properties",
        "nodes/5/mem_banks/0/properties",
    ):
        assert (root / TOPOLOGY / name).read_text() == (real / name).read_text()
    assert [(gpu.compute, gpu.socket) for gpu in node.machine.gpus[3:5]] == [("DPX", 0), ("DPX", 1)]
    node.set_mode(0, "CPX")
    assert len(set(kfd(root, "drm_render_minor"))) == 22


@pytest.mark.parametrize(
    ("name", "size", "message"), [("../out", 1, "outside"), ("big", 2 << 20, "too large")]
)
def test_a_bad_archive_is_refused(tmp_path, name, size, message):
    with tarfile.open(tmp_path / "topology.tar.gz", "w:gz") as archive:
        member = tarfile.TarInfo(name)
        member.size = size
        archive.addfile(member, io.BytesIO(bytes(size)))
    with pytest.raises(BadInput, match=message):
        nodes.load(tmp_path)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("mi300", "unknown node 'mi300'; did you mean 'mi300[ax]'"),
        ("gpus: [{model: mi3000x, at: [05]}]", r"gpus\[0\]: model: .*did you mean 'mi300x'"),
        ("gpus: [{model: mi300x, at: [05], compte: CPX}]", "did you mean 'compute'"),
        ("gpus: [{model: mi300x}]", "needs `model` and `at`"),
        ("gpus: [{model: mi300x, at: [bus5]}]", "expected a bus"),
        ("gpus: [{model: mi300x, at: [05, '0000:05:00.0']}]", "two devices are at 0000:05:00.0"),
        ("gpus: [{model: mi300a, at: [05], compute: DPX}]", "mi300a does not support DPX/NPS1"),
        ("gpus: [{model: mi210, at: [05], compute: CPX}]", "mi210 does not support CPX"),
        ("gpus: [{model: mi210, at: [05], files: {../../x: y}}]", "not a file of the GPU's own"),
    ],
)
def test_a_bad_description_is_named_with_the_place(make_node, source, message):
    with pytest.raises(BadInput, match=message):
        make_node(source)


def test_a_simulation_never_takes_over_a_directory_with_other_files(root):
    (root / "sys").mkdir()
    with pytest.raises(BadInput, match="holds other files"), simulate(nodes.load("apu"), root):
        pass
    assert [path.name for path in root.iterdir()] == ["sys"]


def test_a_directory_serves_one_simulation_at_a_time(root):
    with simulate(nodes.load("mi300x-pair"), root):
        with pytest.raises(BadInput, match="already runs"), simulate(nodes.load("apu"), root):
            pass
        assert kfd(root, "num_xcc") == [8, 8]
    with simulate(nodes.load("apu"), root):
        assert kfd(root, "num_xcc") == [1, 1]
