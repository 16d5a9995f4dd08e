"""health and metricssvc under a real kubelet, and before grpcurl, promtool and Prometheus."""

import json
import re
import runpy
import socket
import subprocess
import urllib.request
from pathlib import Path
from urllib.parse import urlencode

import pytest

from amdcore import exporter, sockets
from amdcore.host import Host
from amdsim import verbs
from amdsim.simulation import Simulation
from amdsim.waiting import until, until_equal

GPU, GIB, LOCAL = "amd.com/gpu", 1 << 30, "--listen=127.0.0.1:0"
SERVICE = "metricssvc.MetricsService"
SPLIT = "gpus: [{model: mi300x, at: [05, 85], compute: CPX}]"
tool = runpy.run_path(str(Path(__file__).with_name("tools.py")))["path"]


def grpcurl(path, *arguments, data=None):
    with sockets.reachable(path) as name:
        # Another process cannot use this one's /proc/self.
        name = name.replace("/proc/self/", f"{Path('/proc/self').resolve()}/")
        options = ["-plaintext", *(["-d", json.dumps(data)] if data else [])]
        command = [tool("grpcurl"), *options, f"unix://{name}", *arguments]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_an_ecc_error_and_its_ack_reach_the_cluster(cluster, make_node, start_on_cluster, ctl):
    node = cluster.attach(make_node(SPLIT))
    host = Host(node.root)
    start_on_cluster("plugin")
    start_on_cluster("health")
    metrics = start_on_cluster("metricssvc", LOCAL)

    def condition():
        found = {entry["type"]: entry for entry in cluster.node()["status"]["conditions"]}
        assert found["Ready"]["status"] == "True"
        return tuple(found.get("AMDGPUUnhealthy", {}).get(key) for key in ("status", "reason"))

    def events():
        return sorted(
            e["reason"] for e in cluster.get("events")["items"] if "AMDGPU" in e["reason"]
        )

    def labelled():
        return {int(key.split(".")[4]) for key in cluster.labels() if key.startswith("metricsexp")}

    until_equal(cluster.allocatable, {GPU: 16})
    until_equal(condition, ("False", "AMDGPUsHealthy"))
    cluster.run_pod("trainer", {GPU: 1})
    workload = "Pod: trainer, Namespace: default, Container: main"
    until(lambda: workload in grpcurl(host.socket("metricssvc"), f"{SERVICE}/List"))
    port = metrics.logged(r"serving HTTP.*port=(\d+)")[1]
    fetch = [*cluster.wrapper, "curl", "-sf", "--noproxy", "*", f"http://127.0.0.1:{port}/metrics"]
    assert re.search(r'^gpu_health\{.*pod="trainer"', subprocess.check_output(fetch).decode(), re.M)

    verbs.perform(Simulation(node, None), ["ecc", "1"])
    until_equal(cluster.allocatable, {GPU: 8})
    until_equal(condition, ("True", "AMDGPUUnhealthy"))
    until_equal(events, ["AMDGPUUnhealthy"])
    until_equal(labelled, set(range(8, 16)))
    assert "uncorrectable ECC errors: 1 umc" in cluster.kubectl("describe", "node", "node-1")

    assert ctl("health", "ack", "0000:85:00.0").returncode == 0
    until_equal(cluster.allocatable, {GPU: 16})
    until_equal(condition, ("False", "AMDGPUsHealthy"))
    until_equal(events, ["AMDGPURecovered", "AMDGPUUnhealthy"])
    until_equal(labelled, set())


@pytest.fixture
def busy(make_node, kubelet, start):
    """health and metricssvc on a mixed node with a pod and a fault, so that every family shows."""
    node = make_node("mixed")
    start("plugin")
    verbs.perform(Simulation(node, None), ["ecc", "0"])
    health, metrics = start("health", LOCAL), start("metricssvc", LOCAL, "--metrics-max-age=0")
    until_equal(kubelet.allocatable, {GPU: 10})
    pod = kubelet.admit("trainer", {GPU: 10})
    node.start_process({("0000:27:00.0", 0): 5 * GIB}, pod_uid=pod.uid)
    until(lambda: f'container="main"}} {5 * GIB}' in metrics.get("/metrics")[1])
    return health, metrics


def test_grpcurl_lists_and_calls_the_api_through_reflection(root, busy):
    host = Host(root)
    for path in (host.socket("metricssvc"), host.path(exporter.ExporterSettings.exporter_socket)):
        assert SERVICE in grpcurl(path, "list").split()
        methods = [f"{SERVICE}.{name}" for name in ("GetGPUState", "List", "SetError")]
        assert grpcurl(path, "list", SERVICE).split() == methods
        assert len(json.loads(grpcurl(path, f"{SERVICE}/List"))["GPUState"]) == 11
        answer = json.loads(grpcurl(path, f"{SERVICE}/GetGPUState", data={"ID": ["0"]}))
        assert [(s["Device"], s["Health"]) for s in answer["GPUState"]] == [
            ("0000:05:00.0", "unhealthy")
        ]
    acknowledge = "amdgpu.node.v1.HealthService/Acknowledge"
    answer = json.loads(grpcurl(host.socket("health"), acknowledge, data={"gpus": ["0"]}))
    assert "unhealthy" not in answer["outcome"]["gpus"][0]


def test_promtool_objects_only_to_the_endings_of_inherited_names(busy):
    def complaints(service):
        command, text = [tool("promtool"), "check", "metrics"], service.get("/metrics")[1]
        done = subprocess.run(command, input=text, capture_output=True, text=True, check=False)
        return (done.stdout + done.stderr).splitlines()

    health, metrics = busy
    assert complaints(health) == []
    found = complaints(metrics)
    assert 'gpu_nodes_total non-counter metrics should not have "_total" suffix' in found
    inherited = re.compile(r"""(gpu|pcie)_\w+ .*("_total" suffix|"_count" suffix|type 'counter')""")
    assert [line for line in found if not inherited.fullmatch(line)] == []


def test_prometheus_scrapes_it(tmp_path, busy):
    port = busy[1].logged(r"serving HTTP.*port=(\d+)")[1]
    job = {"job_name": "amdgpu", "static_configs": [{"targets": [f"127.0.0.1:{port}"]}]}
    config = {"global": {"scrape_interval": "3s"}, "scrape_configs": [job]}
    (tmp_path / "prometheus.yml").write_text(json.dumps(config))
    with socket.create_server(("127.0.0.1", 0)) as spare:
        address = f"127.0.0.1:{spare.getsockname()[1]}"
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def query(expression):
        url = f"http://{address}/api/v1/query?{urlencode({'query': expression})}"
        try:
            with direct.open(url, timeout=30) as response:
                return [float(row["value"][1]) for row in json.load(response)["data"]["result"]]
        except OSError:
            return None

    command = [tool("prometheus"), f"--web.listen-address={address}"]
    with subprocess.Popen(command, cwd=tmp_path) as prometheus:
        try:
            until_equal(lambda: query("up"), [1])
            assert query("sum(gpu_health)") == [10]
            assert query("sum(gpu_package_power) + sum(gpu_average_package_power)") == [4 * 135]
            assert query('sum(amdgpu_container_vram_used_bytes{pod="trainer"})') == [5 * GIB]
        finally:
            prometheus.terminate()
