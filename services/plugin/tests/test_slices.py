"""Slices under the stock scheduler, through the real plugin: grants, the hook's files and dmem."""

import os
import re
import shutil
import stat

import pytest

import amvgpu
from amdcore import streams
from amdcore.host import Host
from amdgpu_plugin import access
from amdgpu_plugin.enforcement import hook_files
from amdgpu_plugin.grants import Grant, Share
from amdgpu_plugin.settings import PluginSettings
from amdsim.files import cgroups
from amdsim.kubelet import Container, Pod, Rejected
from amdsim.waiting import until, until_equal

GPU, SLICE, A, B = "amd.com/gpu", "amd.com/gpu-slice", "0000:05:00.0", "0000:85:00.0"
QUARTER = 49148 << 20


def holding(name, *numbers, kind="app"):
    ids = [f"{(A, B)[n // 10]}-slice-{n % 10}-of-4" for n in numbers]
    return Container(name, {SLICE: len(ids)}, kind, ids={SLICE: ids})


def mounted(root, container):
    mounts = container.responses[SLICE].mounts
    return [root / mount.host_path.lstrip("/") for mount in mounts]


def enforcement(found):
    return sorted(share.enforcement for grant in found.grants.grants for share in grant.shares)


def test_slices_add_up_on_one_gpu_and_stay_apart_across_two(make_node, kubelet, api, start, state):
    node = make_node()
    start("plugin", "--slices=4", "--watchdog-grace=1h", *api.flags)
    until_equal(kubelet.allocatable, {SLICE: 8})
    one, three = kubelet.admit("one", {SLICE: 1}).main, kubelet.admit("three", {SLICE: 3}).main
    assert one.device_nodes == three.device_nodes
    assert three.env == amvgpu.CONTAINER_ENV | {
        "ROCR_VISIBLE_DEVICES": f"GPU-{node.gpu(A).serial:016x}",
        "HIP_VISIBLE_DEVICES": "0",
        "HSA_CU_MASK": "0:72-287",
        "HIP_DEVICE_MEMORY_LIMIT_0": "147444m",
    }
    state(lambda found: [grant.pod for grant in found.grants.grants] == ["one", "three"])
    kubelet.delete("three")
    both = kubelet.admit_pod(Pod("both", [holding("main", 14, 2, 11)]))
    assert both.main.env["HSA_CU_MASK"] == "0:72-143;1:0-71,216-287"
    assert [both.main.env[f"HIP_DEVICE_MEMORY_LIMIT_{i}"] for i in (0, 1)] == ["49148m", "98296m"]

    pid = node.start_process({(B, 0): 1}, pod_uid=both.uid)
    found = state(lambda s: [list(g.pids) for g in s.grants.grants] == [[], [pid]])
    assert [
        (s.bdf, [(r.first, r.count) for r in s.cus], s.vram_limit_bytes, s.enforcement)
        for s in found.grants.grants[1].shares
    ] == [(A, [(72, 72)], QUARTER, "hook"), (B, [(0, 72), (216, 72)], 2 * QUARTER, "hook")]
    until(lambda: api.labels().get("amd.com/gpu.slices") == "4")


def test_whole_gpus_get_no_hook_and_cannot_join_a_slice(make_node, kubelet, start):
    make_node()
    start("plugin", f"--sharing=[{{gpus: '{A}', slices: 4}}]")
    until_equal(kubelet.allocatable, {GPU: 1, SLICE: 4})
    with pytest.raises(Rejected, match=f"asks for {GPU} and {SLICE}"):
        kubelet.admit("greedy", {GPU: 1, SLICE: 1})
    response = kubelet.admit("whole", {GPU: 1}).main.responses[GPU]
    assert [field.name for field, _ in response.ListFields()] == ["devices"]
    assert not kubelet.plugins[GPU].options.pre_start_required


def test_the_first_list_waits_for_nothing_of_hami_or_the_api_client(make_node, kubelet, start):
    make_node()
    plugin = start("plugin", "--slices=4", env={"PYTHONPROFILEIMPORTTIME": "1"})
    plugin.logged(r"amdgpu_plugin\.enforcement\.watchdog")
    until_equal(kubelet.allocatable, {SLICE: 8})
    assert not re.search(r"\| +(amdgpu_plugin\.hami|kubernetes|urllib3)\b", plugin.log)


def test_too_many_slices_are_refused_with_the_largest_count(make_node, start):
    make_node()
    plugin = start("plugin", "--slices=39")
    assert plugin.process.wait(60) == 2
    assert "the largest count that it can honour is 38" in plugin.log


def test_a_change_of_settings_offers_nothing_that_a_pod_holds(
    make_node, kubelet, start, kill, first_list, root
):
    make_node()
    plugin = start("plugin")
    until_equal(kubelet.allocatable, {GPU: 2})
    kubelet.admit("whole", {GPU: 1})
    kill(plugin)

    plugin = start("plugin", "--slices=4")
    assert first_list(SLICE) == [f"{B}-slice-{n}-of-4" for n in (1, 2, 3, 4)]
    quarter = kubelet.admit_pod(Pod("quarter", [holding("main", 11)]))
    kubelet.delete("whole")
    until_equal(kubelet.allocatable, {SLICE: 8})
    kill(plugin)
    streams.grants_file(Host(root)).write_text("{")

    plugin = start("plugin", "--slices=2")
    assert first_list(SLICE) == [f"{A}-slice-1-of-2", f"{A}-slice-2-of-2", f"{B}-slice-2-of-2"]
    with pytest.raises(Rejected, match="is in use"):
        kubelet.admit_pod(
            Pod("x", [Container("c", {SLICE: 1}, ids={SLICE: [f"{B}-slice-1-of-2"]})])
        )
    kill(plugin)

    start("plugin")
    assert (first_list(GPU), first_list(SLICE)) == ([A], [])
    shutil.rmtree(mounted(root, quarter.main)[1].parent)
    kubelet.start_containers(quarter)
    assert b"HSA_CU_MASK=0:0-71\n" in mounted(root, quarter.main)[1].read_bytes()
    kubelet.delete("quarter")
    until_equal(kubelet.allocatable, {GPU: 2})


def test_the_hooks_files_outlive_a_reboot_are_mended_and_go_with_the_pod(
    make_node, kubelet, start, kill, first_list, root
):
    node = make_node()
    plugin = start("plugin", "--slices=4")
    until_equal(kubelet.allocatable, {SLICE: 8})
    pod = kubelet.admit_pod(Pod("pod", [holding("init", 1, kind="init"), holding("main", 1)]))
    other = kubelet.admit("other", {SLICE: 1})
    library, limits, accounts = files = mounted(root, pod.main)
    assert [(m.container_path, m.read_only) for m in pod.main.responses[SLICE].mounts] == [
        ("/usr/local/vgpu/libamvgpu.so", True),
        ("/usr/local/vgpu/limits", True),
        ("/usr/local/vgpu/accounts", False),
    ]
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (*files, limits.parent.parent)]
    assert modes == [0o555, 0o444, 0o666, 0o700]
    assert library.read_bytes() == amvgpu.find_library().path.read_bytes()
    granted = limits.read_bytes()
    assert f"HIP_DEVICE_MEMORY_LIMIT_0={QUARTER}\n".encode() in granted
    assert len(list(limits.parent.parent.iterdir())) == 3

    kill(plugin)
    node.reboot()
    streams.grants_file(Host(root)).unlink(missing_ok=True)
    accounts.write_bytes(b"scribble")
    limits.unlink()
    limits.mkdir()
    start("plugin", "--slices=4")
    first_list(SLICE)
    kubelet.start_containers(pod)
    assert limits.read_bytes() == granted
    assert amvgpu.read_accounts(accounts, root / "proc") == amvgpu.Accounts()

    os.truncate(mounted(root, other.main)[2], 1 << 30)
    kubelet.delete("pod")
    until_equal(lambda: mounted(root, other.main)[2].stat().st_size, amvgpu.ACCOUNTS_SIZE)
    until_equal(lambda: list(limits.parent.parent.iterdir()), [mounted(root, other.main)[1].parent])
    assert library.exists()


def test_a_new_release_leaves_the_library_of_running_pods_alone(scan, root, tmp_path, monkeypatch):
    inventory, find = scan("mi300x-pair"), amvgpu.find_library

    def release(content):
        (tmp_path / "libamvgpu.so").write_bytes(content)
        monkeypatch.setattr(amvgpu, "find_library", lambda: find(tmp_path))
        files = hook_files.HookFiles(Host(root), needed=True)
        grant = files.assign(Grant(SLICE, ("id",), (Share(A, 0, A, 255, QUARTER),)))
        files.write(grant, access.limits(grant, inventory, PluginSettings()))
        return files, grant, Host(root).path(hook_files.mounts(grant)[0].host_path)

    _, running, old = release(b"one")
    inode = old.stat().st_ino
    files, fresh, new = release(b"two")
    files.write(running, access.limits(running, inventory, PluginSettings()))
    assert (old.read_bytes(), old.stat().st_ino, new.read_bytes()) == (b"one", inode, b"two")
    assert files.unused([running, fresh]) == []
    assert files.unused([fresh]) == [old, hook_files.accounts(Host(root), running).parent]


def test_without_the_library_a_slice_names_none(scan, root, tmp_path, monkeypatch, caplog):
    inventory, find = scan("mi300x-pair"), amvgpu.find_library
    monkeypatch.setattr(amvgpu, "find_library", lambda: find(tmp_path))
    files = hook_files.HookFiles(Host(root), needed=True)
    assert "Install a C compiler" in caplog.text
    grant = files.assign(Grant(SLICE, ("id",), (Share(A, 0, A, 255, QUARTER),)))
    given = access.to(grant, inventory, PluginSettings(), with_cdi=False)
    assert (given.mounts, "LD_AUDIT" in given.env, given.env["HSA_CU_MASK"]) == ((), False, "0:0-7")


def test_a_state_directory_that_cannot_be_written_only_delays_a_container(
    make_node, kubelet, start, root
):
    make_node()
    Host(root).state_dir.write_text("")
    start("plugin", "--slices=4")
    until_equal(kubelet.allocatable, {SLICE: 8})
    with pytest.raises(Rejected, match=r"PreStartContainer failed: cannot prepare .*amdgpu-k8s"):
        kubelet.admit("early", {SLICE: 1})
    Host(root).state_dir.unlink()
    assert all(path.is_file() for path in mounted(root, kubelet.admit("later", {SLICE: 1}).main))


def with_cgroup(node, pod, qos="Burstable"):
    with node.changing() as machine:
        machine.part(cgroups.Cgroups).dmem = True
        machine.part(cgroups.Cgroups).pods[pod.uid] = qos
    return pod


@pytest.mark.parametrize("driver", ["systemd", "cgroupfs"])
def test_dmem_caps_a_pod_at_what_its_containers_hold_together(
    driver, make_node, kubelet, start, state, kill, root
):
    node = make_node(f"{{cgroup-driver: {driver}, gpus: [{{model: mi300x, at: [05, 85]}}]}}")
    plugin = start("plugin", "--slices=4")
    until_equal(kubelet.allocatable, {SLICE: 8})
    many = [holding("init", 1, kind="init"), holding("left", 1, 11), holding("right", 2, 3)]
    wanted = {}
    for qos, containers, caps in (
        ("Guaranteed", many, {A: 3 * QUARTER, B: QUARTER}),
        ("Burstable", [holding("main", 4)], {A: QUARTER}),
        ("BestEffort", [holding("main", 12, 13)], {B: 2 * QUARTER}),
    ):
        pod = kubelet.admit_pod(with_cgroup(node, Pod(qos.lower(), containers), qos))
        assert cgroups.caps(node.machine, root, pod.uid) == caps
        wanted[pod.uid] = caps
    state(lambda found: enforcement(found) == ["dmem"] * 6)

    kill(plugin)
    for uid in wanted:
        (root / cgroups.pod_directory(node.machine, uid) / "dmem.max").write_text("")
    start("plugin", "--slices=4")
    until_equal(lambda: {uid: cgroups.caps(node.machine, root, uid) for uid in wanted}, wanted)


def test_a_cap_that_the_kernel_does_not_take_is_reported(make_node, kubelet, start, state, root):
    node = make_node()
    plugin = start("plugin", "--slices=4")
    until_equal(kubelet.allocatable, {SLICE: 8})
    dropped, undelegated = (with_cgroup(node, Pod(f"p{n}", [holding("c", n)])) for n in (1, 2))
    first, second = (
        root / cgroups.pod_directory(node.machine, p.uid) for p in (dropped, undelegated)
    )
    (first / "dmem.max").unlink()
    (first / "dmem.max").symlink_to("/dev/null")
    kubelet.admit_pod(dropped)
    plugin.logged(f"{dropped.uid}: the kernel did not keep the cap on {A}")

    (second / "dmem.max").unlink()
    (second.parent / "cgroup.subtree_control").write_text("cpu\n")
    kubelet.admit_pod(undelegated)
    assert "+dmem" in (second.parent / "cgroup.subtree_control").read_text()
    plugin.logged(f"{undelegated.uid}: cannot write .*dmem.max")
    state(lambda found: enforcement(found) == ["hook", "hook"])


def test_dmem_can_be_switched_off(make_node, kubelet, start, root):
    node = make_node()
    start("plugin", "--slices=4", "-dmem_backend=false")
    until_equal(kubelet.allocatable, {SLICE: 8})
    pod = kubelet.admit_pod(with_cgroup(node, Pod("pod", [holding("main", 1)])))
    assert cgroups.caps(node.machine, root, pod.uid) == {}
