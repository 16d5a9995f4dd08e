"""amdgpuctl top."""

import json

from amdsim.tree import Hang
from amdsim.waiting import until, until_equal

GIB, SLICE, FIRST, SECOND = 1 << 30, "amd.com/gpu-slice", "0000:05:00.0", "0000:85:00.0"


def test_pods_are_shown_against_their_limits_and_strays_apart(make_node, kubelet, start, here):
    node = make_node()
    start("plugin", "--slices=4", "--watchdog-grace=1h", "--exclude=85:00.0")
    until_equal(kubelet.allocatable, {SLICE: 4})
    small, large = kubelet.admit("small", {SLICE: 1}), kubelet.admit("large", {SLICE: 2})
    with node.changing() as machine:
        for pod, size in ((small, 2), (small, 1), (large, 10)):
            pid = node.start_process({(FIRST, 0): size * GIB, (SECOND, 0): 0}, pod_uid=pod.uid)
            machine.workloads[pid].cu_occupancy = 20
        node.start_process({(SECOND, 0): 150 * GIB}, name="[b]x\x1b[2J")
        node.start_process({(SECOND, 0): GIB}, pod_uid=large.uid)
    until(lambda: "default/small" in (shown := here("top").out) and "default/large" in shown)
    rows = here("top").rows
    assert rows[2] == f"1 {SECOND} AMD Instinct MI300X 151.3 / 192.0 0%"
    assert rows[5:] == [
        f"default/large main {FIRST} 10.0 / 96.0 20 / 144 hook 4003",
        f"default/small main {FIRST} 3.0 / 48.0 40 / 72 hook 4001, 4002",
        "",
        "PID COMMAND DEVICE VRAM GIB CUS OWNER",
        rf"4004 [b]x\x1b[2J {SECOND} 150.0 0 no pod",
        f"4005 python3 {SECOND} 1.0 0 default/large, outside its grant",
    ]


def test_a_sleeping_gpu_is_not_woken_and_unknown_is_not_zero(make_node, here):
    node = make_node()
    with node.changing():
        node.gpu(0).suspended = True
        node.gpu(0).files["gpu_busy_percent"] = Hang()
        node.gpu(1).files |= {"gpu_busy_percent": None, "mem_info_vram_used": ""}
    rows = here("top").rows
    assert (rows[1].split()[-1], rows[2].split()[-4:]) == ("asleep", ["n/a", "/", "192.0", "n/a"])
    assert rows[-1] == "amdgpu-plugin does not answer, so pods are not known."


def test_samples_stream_from_a_node(make_node, laptop, our_pod):
    make_node()
    done = laptop("top", "--node=node-1", "--count=3", "--interval=0.1", "-o", "json")
    assert [len(json.loads(line)["gpus"]) for line in done.out.splitlines()] == [2, 2, 2]
