"""The watchdog: containers that use the GPU without the hook, or hold more than their slice."""

import fcntl
import os
from contextlib import ExitStack

import pytest

from amdcore.host import Host
from amdsim import hami
from amdsim.files.cgroups import Cgroups
from amdsim.kubelet import Container, Pod
from amdsim.machine import Workload
from amdsim.waiting import until, until_equal
from amvgpu.accounts import ACCOUNTS_SIZE, OWNERS_OFFSET

SLICE, A = "amd.com/gpu-slice", "0000:05:00.0"
LIMIT, MARGIN = 49148 << 20, 1 << 30
FLAGS = ("--slices=4", "--watchdog-grace=0.2", "--listen=127.0.0.1:0")


@pytest.fixture
def node(make_node, root):
    """Its list of locks is the real one, so this process can stand for a hooked one."""
    made = make_node("gpus: [{model: mi300x, at: [05]}]")
    (root / "proc/locks").unlink()
    (root / "proc/locks").symlink_to("/proc/locks")
    return made


@pytest.fixture
def run(node, kubelet, api, root):
    """Starts a sliced pod with one process on the GPU."""
    with ExitStack() as stack:

        def pod_with_process(name, vram, *, hooked=False, kind="app", capped=False):
            containers = [Container("work", {SLICE: 1}, kind), Container("idle", {})]
            pod = hami.bind(api, Pod(name, containers), None)
            if capped:
                with node.changing() as machine:
                    machine.part(Cgroups).dmem = True
                    machine.part(Cgroups).pods[pod.uid] = "Burstable"
            until_equal(kubelet.allocatable, {SLICE: 4})
            mounts = kubelet.admit_pod(pod).containers[0].responses[SLICE].mounts
            pod.accounts = root / mounts[2].host_path.lstrip("/")
            if not hooked:
                pod.pid = node.start_process({(A, 0): vram}, pod_uid=pod.uid, container="work")
                return pod
            pod.pid = os.getpid()
            fcntl.lockf(
                stack.enter_context(pod.accounts.open("r+b")), fcntl.LOCK_EX, 8, OWNERS_OFFSET
            )
            with node.changing() as machine:
                machine.workloads[pod.pid] = Workload(pod.pid, {(A, 0): vram}, pod_uid=pod.uid)
            return pod

        yield pod_with_process


def reported(api):
    return sorted((event["involvedObject"]["name"], event["reason"]) for event in api.events())


def test_escapes_are_reported_once_and_the_margin_is_allowed(node, api, start, state, run):
    plugin = start("plugin", *FLAGS, *api.flags)
    hooked = run("hooked", LIMIT + MARGIN, hooked=True)
    run("monitoring", 0)  # it has opened the driver, and has neither memory nor a queue
    static = run("static", 1)
    until_equal(lambda: reported(api), [("static", "AMDGPUSliceUnhooked")])
    assert f"without the hook (host PID {static.pid})" in api.events()[0]["message"]
    wanted = {"hooked": "hook", "monitoring": "hook", "static": "none"}
    state(lambda s: {g.pod: g.shares[0].enforcement for g in s.grants.grants} == wanted)

    with node.changing() as machine:
        machine.workloads[hooked.pid].vram[A, 0] += 1 << 20
    until(lambda: api.events("AMDGPUSliceOverLimit"))
    assert f"holds 50173 MiB of {A}, past its 49148 MiB" in api.events()[1]["message"]
    metrics = plugin.get("/metrics")[1]
    for pod, kind in (("static", "unhooked"), ("hooked", "over-limit")):
        labels = f'container="work",kind="{kind}",namespace="default",pod="{pod}"'
        assert f"amdgpu_plugin_slice_escaped{{{labels}}} 1.0" in metrics
        assert f'amdgpu_plugin_slice_escapes_total{{kind="{kind}"}} 1.0' in metrics

    os.truncate(static.accounts, 0)
    until_equal(lambda: static.accounts.stat().st_size, ACCOUNTS_SIZE)
    node.end_process(static.pid)
    until(lambda: 'pod="static"' not in plugin.get("/metrics")[1])
    assert len(api.events()) == 2
    assert ("delete", "pods") not in api.requests


def test_strict_mode_stops_a_pod_unless_dmem_caps_it(api, start, run):
    hamis = ("-musl_fail_closed", "-ctr_path=/usr/local/bin/ctr", "-containerd_socket", "/none")
    api.forbidden.add(("delete", "pods"))
    plugin = start("plugin", *FLAGS, *api.flags, *hamis)
    run("capped", 1, capped=True)
    until_equal(lambda: reported(api), [("capped", "AMDGPUSliceUnhooked")])
    run("good", LIMIT, hooked=True)
    run("static", 1)
    plugin.logged("cannot delete pods: the API server answered 403")
    run("warming-up", 1, kind="init")
    until(lambda: ("warming-up", "AMDGPUSliceUnhooked") in reported(api), "the next pod's turn")
    api.forbidden.clear()

    until(lambda: len(api.events("AMDGPUSliceStopped")) == 2)
    assert [pod["metadata"]["name"] for pod in api.objects.list("pods")] == ["capped", "good"]
    assert "amdgpu_plugin_pods_stopped_total 2.0" in plugin.get("/metrics")[1]


def test_a_queue_is_use_of_the_gpu_even_without_vram(api, start, run, root):
    start("plugin", *FLAGS, *api.flags)
    pod = run("in-host-memory", 0)
    (Host(root).kfd / f"proc/{pod.pid}/queues/0").mkdir(parents=True)
    until_equal(lambda: reported(api), [("in-host-memory", "AMDGPUSliceUnhooked")])


@pytest.mark.parametrize("flag", ["--strict", "--mode=hami"])
def test_a_mode_that_needs_the_api_server_says_so(flag, start):
    plugin = start("plugin", flag)
    assert plugin.process.wait(60) == 2
    assert "mode needs the API server" in plugin.log
