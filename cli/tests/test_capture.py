"""amdgpuctl capture, and its replay."""

import gzip
import io
import json
import os
import re
import tarfile
from dataclasses import replace

import pytest

from amdcore.driver.scan import Scanner
from amdcore.errors import BadInput
from amdcore.host import Host
from amdgpuctl.capture import collector
from amdsim import description, replay
from amdsim import node as nodes
from amdsim.tree import Hang


def replayed(archive):
    return Host(nodes.Node(nodes.load(archive), archive.with_name("replay")).root)


@pytest.mark.parametrize("name", description.built_in())
def test_a_capture_replays_to_the_same_inventory(name, make_node, root, here, tmp_path):
    make_node(name)
    assert here("capture", tmp_path / "c.tar.gz").code == 0
    assert Scanner(replayed(tmp_path / "c.tar.gz"), 60).scan() == Scanner(Host(root), 60).scan()


def test_a_broken_node_replays_as_broken(make_node, root, here, tmp_path):
    node = make_node("mi300x-pair")
    node.unbind(0)
    (root / f"dev/dri/renderD{node.gpu(1).slots[0].render}").unlink()
    here("capture", tmp_path / "c.tar.gz")
    found = Scanner(replayed(tmp_path / "c.tar.gz"), 60).scan()
    assert {problem.code for problem in found.problems} == {"unbound", "no-device-node"}


def test_the_links_of_a_real_sysfs_and_the_hosts_names_are_kept(make_node, root, here, tmp_path):
    make_node("gpus: [{model: mi210, at: [03], pci-id: 7fff}]")
    (root / "sys/devices/virtual/kfd").mkdir(parents=True)
    (root / "sys/class/kfd/kfd").rename(root / "sys/devices/virtual/kfd/kfd")
    (root / "sys/class/kfd/kfd").symlink_to("../../devices/virtual/kfd/kfd")
    revision = (root / "sys/bus/pci/devices/0000:03:00.0/revision").read_text()[2:4]
    (root / "usr/share/libdrm").mkdir(parents=True)
    (root / "usr/share/libdrm/amdgpu.ids").write_text(f"7FFF,\t{revision},\tAMD Future\n")
    here("capture", tmp_path / "c.tar.gz")
    (gpu,) = Scanner(replayed(tmp_path / "c.tar.gz"), 60).scan().gpus
    assert (gpu.name, len(gpu.devices)) == ("AMD Future", 1)


def test_serials_are_replaced_everywhere_and_nothing_else_is(make_node, root, here, tmp_path):
    node = make_node("mi300x-pair")
    node.set_mode(1, "DPX")
    before = Scanner(Host(root), 60).scan()
    here("capture", "--anonymize", tmp_path / "c.tar.gz")
    secrets = {gpu.serial for gpu in before.gpus} | {d.rocr_uuid[4:] for d in before.devices}
    secrets |= {gpu.hive for gpu in before.gpus}
    secrets |= {str(int(secret, 16)) for secret in secrets}
    secrets |= {(root / g.directory / "serial_number").read_text() for g in node.machine.gpus}
    content = gzip.decompress((tmp_path / "c.tar.gz").read_bytes())
    assert [secret for secret in secrets if secret.encode() in content] == []

    def nameless(gpu):
        parts = tuple(replace(d, rocr_uuid=None, smi_uuid=None) for d in gpu.devices)
        return replace(gpu, serial=None, hive=None, devices=parts)

    after = Scanner(replayed(tmp_path / "c.tar.gz"), 60).scan()
    assert list(map(nameless, after.gpus)) == list(map(nameless, before.gpus))
    first, second = after.gpus
    assert (first.hive, first.devices[0].rocr_uuid) == (second.hive, f"GPU-{first.serial}")
    assert first.serial != second.serial


def test_nothing_is_read_that_clears_blocks_or_wakes(make_node, root):
    node = make_node("mi300x-pair")
    with node.changing() as machine:
        machine.files |= {"dev/kfd": Hang(), "dev/dri/renderD128": Hang()}
        for gpu in machine.gpus:
            gpu.files |= {"xgmi_error": Hang(), "pcie_bw": Hang()}
        node.gpu(1).suspended = True
        node.gpu(1).files |= {"gpu_metrics": Hang(), "hwmon/hwmon21/temp2_input": Hang()}
    found = collector.collect(Host(root), 30)
    assert found.unread == {"the sensors of 0000:85:00.0": "so as not to wake the GPU"}
    assert [n for n in found.files if n.endswith("/gpu_metrics")] == [
        f"{node.gpu(0).directory}/gpu_metrics"
    ]


def test_a_gpu_that_hangs_is_named_and_the_rest_is_kept(make_node, root):
    node = make_node("mi300x-pair")
    with node.changing():
        node.gpu(0).files["gpu_metrics"] = Hang()
    found = collector.collect(Host(root), 2)
    with node.changing():
        node.gpu(0).files.clear()
    assert found.unread["0000:05:00.0"] == "as its reads hang"
    assert "sys/class/kfd/kfd/topology/generation_id" in found.files


def test_no_file_is_overwritten(make_node, here, tmp_path):
    make_node("no-gpu")
    (tmp_path / "kept").write_text("mine")
    assert here("capture", tmp_path / "kept").code == 2
    assert (tmp_path / "kept").read_text() == "mine"
    assert "No such file or directory" in here("capture", tmp_path / "no/such.tgz").err


def forged(path, members=(), links=None, version=1):
    manifest = json.dumps({"version": version, "directories": [], "links": links or {}})
    with tarfile.open(path, "w:gz", compresslevel=1) as archive:
        for name, content in (("capture.json", manifest.encode()), *members):
            member = tarfile.TarInfo(name)
            if isinstance(content, str):
                member.type, member.linkname, content = tarfile.SYMTYPE, content, b""
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return path


@pytest.mark.parametrize(
    ("forgery", "words"),
    [
        ({"members": [("../out", b"x")]}, "outside"),
        ({"members": [("sys/../../out", b"x")]}, "outside"),
        ({"members": [("/out", b"x")]}, "outside"),
        ({"members": [("var/lib/amdgpu-k8s/holds.json", b"x")]}, "outside"),
        ({"members": [("sys/a", "../..")]}, "is a link"),
        ({"links": {"sys/a": "../out"}}, "outside"),
        ({"links": {"sys/a": "sys/../../out"}}, "outside"),
        ({"links": {"sys/a": 7}}, "outside"),
        ({"links": {"sys/a/b/c": "sys/d", "sys/a/b/c/e": "sys/f"}}, "no directory"),
        ({"members": [("sys/bus", b"x")]}, "no directory"),
        ({"members": [("sys/big", bytes(2 << 20))]}, "too large"),
        ({"version": 2}, "version 2"),
    ],
)
def test_replay_refuses_before_it_writes(forgery, words, cli, tmp_path):
    archive = forged(tmp_path / "c.tar.gz", **forgery)
    done = cli("sim", "run", archive, "--host-root", tmp_path / "sim")
    assert (done.code, words in done.err) == (2, True), done.err
    assert os.listdir(tmp_path) == ["c.tar.gz"]


def test_replay_refuses_a_bomb_and_a_torn_file(tmp_path):
    bomb = tmp_path / "bomb.tar.gz"
    bomb.write_bytes(gzip.compress(bytes(1 << 20)) * 4096)
    with pytest.raises(BadInput, match="too large"):
        replay.load(bomb)
    torn = forged(tmp_path / "torn.tar.gz")
    torn.write_bytes(torn.read_bytes()[:-20])
    with pytest.raises(BadInput, match=re.escape("not a readable archive")):
        nodes.load(torn)


def test_a_node_is_captured_from_a_laptop(make_node, root, laptop, our_pod, tmp_path):
    make_node("mi300x-pair")
    assert laptop("capture", tmp_path / "c.tar.gz", "--node=node-1").code == 0
    assert Scanner(replayed(tmp_path / "c.tar.gz"), 60).scan() == Scanner(Host(root), 60).scan()
