"""The health service with its neighbours, as real processes."""

import errno
import json
import os
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from google.protobuf.empty_pb2 import Empty

from amdcore import exporter, holds, sockets, store, streams
from amdcore.host import Host
from amdcore.proto import holds_pb2, metricssvc_pb2, metricssvc_pb2_grpc
from amdgpuctl import health_client
from amdsim import fuse_driver, verbs
from amdsim.simulation import Simulation
from amdsim.waiting import until, until_equal

GPU, FIRST, SECOND, GIB = "amd.com/gpu", "0000:05:00.0", "0000:85:00.0", 1 << 30
QUICK = ("--health-interval=50ms", "--health-ras-interval=100ms", "--health-recovery=0")
SPLIT = "gpus: [{model: mi300x, at: [05, 85], compute: DPX}]"
EXPORTER_SOCKET = exporter.ExporterSettings.exporter_socket


def do(node, action):
    verbs.perform(Simulation(node, None), action.split())


def reasons(root):
    state, live = health_client.state(Host(root))
    found = {v.bdf: [r.code for r in v.reasons] for v in state.verdicts.gpus if v.reasons}
    return found if live else None


def condition(api):
    return (api.node()["status"].get("conditions") or [{}])[0]


def listed(path):
    try:
        with sockets.connect_blocking(path) as channel:
            answer = metricssvc_pb2_grpc.MetricsServiceStub(channel).List(Empty(), timeout=30)
    except (grpc.RpcError, OSError):
        return None
    return [state.Health for state in answer.GPUState]


def test_an_ecc_error_withdraws_every_partition_until_it_is_acknowledged(
    root, make_node, kubelet, api, start, ctl
):
    node = make_node(SPLIT)
    plugin, health = start("plugin"), start("health", *QUICK, *api.flags)
    until_equal(kubelet.allocatable, {GPU: 4})
    until(lambda: condition(api).get("status") == "False")

    do(node, "ecc 1")
    until_equal(kubelet.allocatable, {GPU: 2})
    until_equal(api.labels, {f"metricsexporter.amd.com.gpu.{n}.state": "unhealthy" for n in (2, 3)})
    until(lambda: condition(api)["status"] == "True" and api.events("AMDGPUUnhealthy"))
    assert condition(api)["message"] == f"GPU {SECOND}: uncorrectable ECC errors: 1 umc"
    until(lambda: "ecc" in (root / "var/lib/amdgpu-k8s/health.json").read_text())
    patch = {"conditions": [condition(api) | {"lastTransitionTime": "2020-01-01T00:00:00Z"}]}
    api.objects.patch(api.node_key, {"status": patch})

    # Everything dies and the counter is zeroed: the stored verdict is all that is left.
    health.kill()
    plugin.kill()
    node.unload_driver()
    node.load_driver()
    until_equal(kubelet.allocatable, {})
    start("plugin")
    assert until(kubelet.allocatable) == {GPU: 2}
    assert "its last verdicts" in ctl("health").stdout
    writes = len(api.writes())
    start("health", *QUICK, *api.flags)
    until_equal(lambda: reasons(root), {SECOND: ["ecc"]})
    until(lambda: len(api.writes()) > writes)
    shown = ctl("health", "-o", "json")
    (reason,) = json.loads(shown.stdout)["gpus"][1]["reasons"]
    assert (shown.returncode, reason["latched"]) == (1, True)
    assert f"amdgpuctl health ack {SECOND}" in reason["next_step"]
    assert api.writes()[writes:] == [("patch", "nodes/status")]
    assert condition(api)["lastTransitionTime"] == "2020-01-01T00:00:00Z"

    assert ctl("health", "ack", SECOND).returncode == 0
    until_equal(kubelet.allocatable, {GPU: 4})
    until(lambda: condition(api)["status"] == "False" and not api.labels())
    until_equal(lambda: [e["reason"] for e in api.events()], ["AMDGPUUnhealthy", "AMDGPURecovered"])


def test_a_vanished_gpu_is_announced_once_the_api_server_allows_it(make_node, api, start):
    node = make_node()
    api.forbidden = {("create", "events"), ("patch", "nodes/status")}
    health = start("health", *QUICK, *api.flags)
    health.logged("cannot patch nodes/status: the API server answered 403")
    node.unbind(0)
    health.logged("cannot create events")
    api.forbidden = set()
    until(lambda: condition(api).get("reason") == "AMDGPUMissing")
    until_equal(api.labels, {"metricsexporter.amd.com.gpu.0.state": "unhealthy"})
    node.plug(0)
    until_equal(lambda: [e["reason"] for e in api.events()], ["AMDGPUMissing", "AMDGPURecovered"])


def test_a_driver_reload_under_a_hold_is_no_fault(root, make_node, start):
    node, host = make_node(), Host(root)
    held = [holds_pb2.Hold(id=bdf, bdf=bdf, expires=holds.now() + 600) for bdf in (FIRST, SECOND)]
    store.write_message(
        streams.holds_file(host), holds_pb2.Holds(boot_id=host.boot_id(), holds=held)
    )
    health, metrics = start("health", *QUICK), host.socket("metricssvc")
    start("metricssvc", "--listen=off")
    health.logged("judging")
    node.unload_driver()
    until(lambda: not health_client.state(host)[0].inventory.gpus)
    with node.changing():
        node.load_driver()
        node.set_mode(1, "CPX")
    until_equal(lambda: listed(metrics), ["healthy"] * 9)
    assert "event=" not in health.log


def test_a_cordon_survives_a_kill_and_an_ack(root, make_node, start, ctl):
    make_node()
    assert "amdgpu-health does not answer" in ctl("cordon", "0").stderr
    health = start("health")
    health.logged("judging")
    done = ctl("cordon", "0", "--reason", "fan \x1b[2J[bold]")
    assert (done.returncode, "fan \\x1b[2J[bold]" in done.stdout) == (0, True)
    health.kill()
    start("health").logged("judging")
    assert ctl("health", "ack", "--all").returncode == 1
    wrong = ctl("uncordon", "0", "0000:86:00.0")
    assert (wrong.returncode, f"did you mean '{SECOND}'" in wrong.stderr) == (2, True)
    assert reasons(root) == {FIRST: ["cordoned"]}
    assert json.loads(ctl("uncordon", FIRST, "-o", "json").stdout)["gpus"][0]["state"] == "healthy"


@pytest.mark.parametrize(("action", "left"), [("warn", 2), ("withdraw", 1)])
def test_vram_held_outside_any_pod_is_named(root, make_node, kubelet, start, action, left):
    node = make_node()
    start("plugin")
    until_equal(kubelet.allocatable, {GPU: 2})
    pod = kubelet.admit("owner", {GPU: 1})
    (owned,) = pod.main.ids[GPU]
    (free,) = {FIRST, SECOND} - {owned}
    node.start_process({(owned, 0): 100 * GIB}, pod_uid=pod.uid)
    pid = node.start_process({(free, 0): 150 * GIB}, name="stray")
    rules = (f"--health-rules=foreign-vram={action}", "--health-delays=foreign-vram=200ms")
    start("health", *QUICK, *rules).logged(rf"process {pid} \(stray\) holds 150.0 GiB")
    assert reasons(root) == {free: ["foreign-vram"]}
    until_equal(kubelet.allocatable, {GPU: left})
    node.end_process(pid)
    until_equal(lambda: (reasons(root), kubelet.allocatable()), ({}, {GPU: 2}))


class AmdExporter(metricssvc_pb2_grpc.MetricsServiceServicer):
    """Like the real one, it removes whatever is at its path."""

    def __init__(self, path, health):
        self.health = health
        self.server = grpc.server(ThreadPoolExecutor(1))
        metricssvc_pb2_grpc.add_MetricsServiceServicer_to_server(self, self.server)
        with sockets.reachable(path.with_name("new")) as name:
            self.server.add_insecure_port(f"unix:{name}")
            self.server.start()
        path.with_name("new").rename(path)

    def List(self, request, context):
        state = metricssvc_pb2.GPUState(ID="1", Device="0000:05:00.1", Health=self.health)
        return metricssvc_pb2.GPUStateResponse(GPUState=[state])


def test_amds_exporter_is_heeded_and_metricssvc_on_its_socket_is_not(root, make_node, start):
    make_node(SPLIT)
    host = Host(root)
    path = host.path(EXPORTER_SOCKET)
    metrics = start("metricssvc", "--listen=off")
    health = start("health", *QUICK)
    until_equal(lambda: listed(path), ["healthy"] * 4)
    health_client.cordon(host, [SECOND], True)
    until_equal(lambda: listed(path), ["healthy"] * 2 + ["unhealthy"] * 2)
    # A new process asks at once, and is told by metricssvc what it said itself.
    health.stop()
    health = start("health", *QUICK)
    health.logged("judging")

    theirs = AmdExporter(path, "unhealthy")
    try:
        until_equal(lambda: reasons(root), {FIRST: ["exporter"], SECOND: ["cordoned"]})
        metrics.logged("AMD's exporter serves its socket")
        assert listed(path) == ["unhealthy"]
    finally:
        theirs.server.stop(None).wait()
    health.logged("its last verdicts stand")
    until_equal(lambda: listed(path), ["unhealthy"] * 4)
    assert reasons(root) == {FIRST: ["exporter"], SECOND: ["cordoned"]}
    health_client.acknowledge(host, [FIRST])
    health_client.cordon(host, [SECOND], False)
    until_equal(lambda: listed(path), ["healthy"] * 4)
    assert health.log.count("following AMD's exporter") == 1


def test_without_a_gpu_both_are_ready_and_quiet(root, make_node, api, start):
    make_node("no-gpu")
    both = [start(name, "--listen=127.0.0.1:0", *api.flags) for name in ("health", "metricssvc")]
    for service in both:
        until_equal(lambda service=service: service.get("/readyz")[0], 200)
        assert service.get("/metrics")[0] == 200
    for service in both:
        assert service.stop() == 0
        assert "level=warning" not in service.log
    assert (api.requests, Host(root).state_dir.exists()) == ([], False)


@pytest.mark.parametrize(("kernel", "number"), [("6.12", errno.EPERM), ("7.2", errno.EBUSY)])
def test_sensors_that_refuse_with_a_real_errno_are_a_reset(root, make_node, start, kernel, number):
    if obstacle := fuse_driver.obstacle():
        pytest.skip(f"real errnos were not tested: {obstacle}")
    # A consumer card has no RAS files, so the errno is the only sign.
    node = make_node(f'kernel: "{kernel}"\ngpus: [{{model: rx7800xt, at: [05, 85]}}]')
    with fuse_driver.answering(node):
        start("health", *QUICK, "--health-delays=reset=0.2")
        until_equal(lambda: reasons(root), {})
        do(node, "reset 1")
        with pytest.raises(OSError, match=os.strerror(number)):
            (root / node.gpu(1).directory / "gpu_metrics").read_bytes()
        until_equal(lambda: reasons(root), {SECOND: ["reset"]})
        do(node, "reset 1 off")
        until_equal(lambda: reasons(root), {})
