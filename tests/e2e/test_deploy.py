"""The installed chart at work. These tests run on any cluster, and share its pods and its fault."""

import base64
import json
import re
import subprocess
import sys
from functools import partial

import pytest

from amdsim.waiting import until, until_equal

from . import prometheus
from .chart import CHART, NAME, SERVICES
from .release import PODS

GPU, SLICE = "amd.com/gpu", "amd.com/gpu-slice"
SLICED, FAULTY = "0000:05:00.0", "0000:e5:00.0"
PROFILE = "dcm.amd.com/gpu-config-profile"
LAYOUTS = {
    name: {
        "skippedGPUs": {"ids": [0, 1, 2, 3, 4, 5, 7]},
        "profiles": [{"computePartition": name.upper(), "memoryPartition": "NPS1"}],
    }
    for name in ("spx", "cpx")
}
VALUES = {
    "plugin": {"settings": {"sharing": [{"gpus": [SLICED], "slices": 4}], "watchdog-grace": 1}},
    "partitioner": {"evict": True, "profiles": {"gpu-config-profiles": LAYOUTS}},
    "metricssvc": {"grpc": {"enabled": True, "tlsSecret": "test-tls"}},
    "strictSlices": True,
}
SETTLED = {GPU: 6, SLICE: 4}  # eight GPUs, less the sliced one and the faulty one

CALL_GRPC = """
import sys, grpc
from google.protobuf import empty_pb2, json_format
from amdcore.proto import metricssvc_pb2 as api, metricssvc_pb2_grpc as stubs
address, authority, *ids = sys.argv[1:]
trust, name = grpc.ssl_channel_credentials(authority.encode()), "amdgpu-k8s"
channel = grpc.secure_channel(address, trust, [("grpc.ssl_target_name_override", name)])
stub = stubs.MetricsServiceStub(channel)
answer = stub.GetGPUState(api.GPUGetRequest(ID=ids)) if ids else stub.List(empty_pb2.Empty())
print(json_format.MessageToJson(answer))
"""
CALL_API = """
import json, sys
from amdcore import kube
api = kube.Api(None)
for verb, path, body in json.loads(sys.argv[1]):
    try:
        api.call(verb, f"/api/v1/{path}", body, query={"dryRun": "All"})
        print("allowed")
    except kube.ApiError as error:
        print(error)
"""


@pytest.fixture(scope="module")
def before_install(tmp_path_factory):
    key = tmp_path_factory.mktemp("tls") / "key"
    command = f"openssl req -x509 -newkey rsa:2048 -nodes -subj /CN={NAME} -keyout".split()
    certificate = subprocess.run([*command, key], capture_output=True, text=True, check=True).stdout
    secret = {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": "test-tls", "namespace": NAME},
    }
    return VALUES, secret | {"stringData": {"tls.crt": certificate, "tls.key": key.read_text()}}


@pytest.fixture(scope="module")
def busy(release):
    """A latched fault, a pod with a whole GPU, and a pod with a slice."""
    until_equal(release.allocatable, {GPU: 7, SLICE: 4})
    release.simulate("ecc", FAULTY)
    until_equal(release.allocatable, SETTLED)
    # This clears the driver's counters, so that only the latch remembers.
    release.simulate("reload-driver")
    whole = release.manifest("whole", {GPU: 1})
    # A pod whose init container has a GPU is the kind that a late plugin kills.
    init = whole["spec"]["containers"][0] | {"name": "init", "command": ["true"]}
    whole["spec"]["initContainers"] = [init]
    release.start_pods(whole, release.manifest("slice", {SLICE: 1}))
    yield release
    release.label(f"{PROFILE}-")
    release.run("health", "amdgpuctl", "health", "ack", "--all")


def devices(release, pod):
    return {n for n in release.in_pod(pod, "ls", "/dev/dri").split() if n.startswith("renderD")}


def cus(release, pod):
    _, _, ranges = release.in_pod(pod, "printenv", "HSA_CU_MASK").strip().partition(":")
    ends = [[int(end) for end in item.split("-")] for item in ranges.split(",")]
    return {cu for pair in ends for cu in range(pair[0], pair[-1] + 1)}


def gpu_states(release, *ids):
    address = f"{release.pod()['status']['podIP']}:50061"
    secret = release.cluster.get("secret", f"-n={NAME}", "test-tls")
    authority = base64.b64decode(secret["data"]["tls.crt"]).decode()
    answer = release.in_pod("whole", "python3", "-c", CALL_GRPC, address, authority, *ids)
    return json.loads(answer)["GPUState"]


def test_a_pod_gets_its_own_gpu(busy):
    assert len(devices(busy, "whole")) == 1
    assert not devices(busy, "whole") & devices(busy, "slice")
    busy.in_pod("whole", "test", "-c", "/dev/kfd")
    assert busy.node()["metadata"]["labels"]["amd.com/gpu.count"] == "8"


def test_a_slice_has_a_quarter_of_the_cus_and_the_hook(busy):
    assert len(cus(busy, "slice")) == 304 // 8 // 4 * 8
    assert "libamvgpu" in busy.in_pod("slice", "cat", "/proc/1/maps")
    assert "libamvgpu" not in busy.in_pod("whole", "cat", "/proc/1/maps")


def test_a_fault_becomes_a_condition_an_event_and_a_label(busy):
    def told():
        node, events = busy.node(), busy.cluster.get("events", "-n=default")["items"]
        conditions = {c["type"]: c["status"] for c in node["status"]["conditions"]}
        return (
            conditions.get("AMDGPUUnhealthy"),
            any(e["reason"] == "AMDGPUUnhealthy" and FAULTY in e["message"] for e in events),
            node["metadata"]["labels"].get("metricsexporter.amd.com.gpu.7.state"),
        )

    until_equal(told, ("True", True, "unhealthy"))
    assert {(s["ready"], s["restartCount"]) for s in busy.statuses().values()} == {(True, 0)}


def test_another_pod_scrapes_and_calls_metricssvc(busy):
    def scrape():
        return busy.fetch("whole", 5000, "/metrics")[1]

    until(lambda: re.search(r'^gpu_used_vram\{.*pod="whole"', scrape(), re.M), "the pod's series")
    assert re.search(r"^gpu_package_power\{", scrape(), re.M)
    listed = gpu_states(busy)
    assert [state["Health"] for state in listed] == ["healthy"] * 7 + ["unhealthy"]
    assert "slice" in " ".join(listed[0]["AssociatedWorkload"])
    assert [state["Device"] for state in gpu_states(busy, "7")] == [FAULTY]


def test_a_label_repartitions_a_gpu_and_evicts_its_pod_alone(busy):
    def choose(profile, wanted):
        busy.label(f"{PROFILE}={profile}")
        until_equal(busy.allocatable, {GPU: wanted, SLICE: 4})
        until_equal(lambda: busy.node()["metadata"]["labels"].get(f"{PROFILE}-state"), "success")

    busy.start_pods(busy.manifest("rest", {GPU: 5}))
    choose("cpx", 5 + 8)
    pods = busy.cluster.get("pods", f"-n={PODS}")["items"]
    assert {pod["metadata"]["name"] for pod in pods if pod["status"]["phase"] == "Running"} == {
        "whole",
        "slice",
    }
    choose("spx", 6)


def test_prometheus_answers_every_dashboard_query_and_raises_the_fault(busy, tmp_path):
    if not busy.is_local:
        pytest.skip("Prometheus needs the local cluster's network")
    dashboard = json.loads((CHART / "files/dashboard.json").read_text())
    given = {"$node": ".+", "${prefix}": "", "$__rate_interval": "1m"}
    busy.label(f"{PROFILE}=spx")
    with prometheus.scraping(busy.cluster, tmp_path) as query:
        for panel in dashboard["panels"]:
            for target in panel["targets"]:
                text = re.sub(r"\$\{?\w+\}?", lambda name: given[name[0]], target["expr"])
                until(partial(query, text), f"data for {text}")
        granted = f'amdgpu_container_cus_granted{{namespace="{PODS}", pod="slice"}}'
        until_equal(lambda: [found["value"][1] for found in query(granted)], ["72"])
        assert len(query('up{job="amdgpu-k8s", node="node-1"} == 1')) == len(SERVICES)
        alerts = [found["metric"] for found in until(partial(query, "ALERTS"), "an alert")]
        assert [(a["alertname"], a["bdf"], a["code"]) for a in alerts] == [
            ("AMDGPUFault", FAULTY, "ecc")
        ]


def test_strict_mode_deletes_a_pod_that_uses_its_gpu_without_the_hook(busy):
    def pods():
        found = busy.cluster.get("pods", f"-n={PODS}")["items"]
        return {pod["metadata"]["name"]: pod["metadata"]["uid"] for pod in found}

    busy.start_pods(busy.manifest("escaper", {SLICE: 1}))
    process = busy.simulate("start-process", SLICED, 3, pods()["escaper"]).strip()
    try:
        until_equal(lambda: set(pods()), {"whole", "slice"})
    finally:
        busy.simulate("end-process", process)


def test_a_pod_writes_only_to_its_own_node(busy):
    def evict(pod):
        body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
        return "create", f"namespaces/{PODS}/pods/{pod}/eviction", body

    def delete(pod):
        return "delete", f"namespaces/{PODS}/pods/{pod}", None

    def event(host):
        about = {"kind": "Node", "name": host}
        body = {"metadata": {"name": "e"}, "involvedObject": about, "source": {"host": host}}
        return "create", "namespaces/default/events", body

    def label(node, key="amd.com/gpu.test", value="1"):
        return "patch", f"nodes/{node}", {"metadata": {"labels": {key: value}}}

    own, other = busy.node_name, f"{NAME}-test"
    expected = {
        "allowed": [label(own), event(own), evict("whole"), delete("whole")],
        "its own node": [
            *(label(other), label(f"{other}/status"), event(other)),
            *(evict("elsewhere"), delete("elsewhere")),
        ],
        "may not change a spec": [("patch", f"nodes/{own}", {"spec": {"unschedulable": True}})],
        "no label but": [label(own, "pool"), label(own, "kubernetes.io/os", None)],
    }
    cases = [(request, answer) for answer, requests in expected.items() for request in requests]
    busy.cluster.apply({"apiVersion": "v1", "kind": "Node", "metadata": {"name": other}})
    try:
        busy.cluster.apply(busy.manifest("elsewhere", {}, nodeName=other))
        requests = json.dumps([request for request, _ in cases])
        answers = busy.run("plugin", "python3", "-c", CALL_API, requests).splitlines()
    finally:
        busy.cluster.kubectl("delete", "pod", f"-n={PODS}", "elsewhere", "--force", check=False)
        busy.cluster.kubectl("delete", "node", other)
    for (request, wanted), answer in zip(cases, answers, strict=True):
        assert wanted in answer, request


def test_amdgpuctl_reaches_the_node_through_its_pod(busy):
    def ask(*words):
        command = (sys.executable, "-m", "amdgpuctl", *words, f"--node={busy.node_name}")
        return busy.cluster.script("exec", *command, "--output=json", check=False)

    assert "ecc" in ask("health")
    assert {"spx", "cpx"} <= set(re.findall(r"\w+", ask("partition", "list")))


def test_no_service_was_refused_anything_or_failed(busy):
    for service in SERVICES:
        log = busy.log(service)
        assert "serving HTTP" in log
        assert not re.search("answered 403|Traceback|level=error|Read-only file", log), log


def upgrade(release):
    before = release.pod()["metadata"]["uid"]
    release.upgrade({"health": {"settings": {"health-recovery": 11}}}, "--reuse-values", "--wait")
    release.wait_until_ready()
    assert release.pod()["metadata"]["uid"] != before


def rollback(release):
    before = release.pod()["metadata"]["uid"]
    release.helm("rollback", NAME, "--wait")
    release.wait_until_ready()
    assert release.pod()["metadata"]["uid"] != before


def restart_kubelet(release):
    def registrations():
        return release.log("plugin").count("registered with the kubelet")

    before = registrations()
    release.cluster.script("restart-kubelet")
    until(lambda: registrations() >= before + 2, "both resources to be registered again")


def kill_each_container(release):
    def state(service):
        status = release.statuses()[service]
        return status["restartCount"], status["ready"]

    for service in SERVICES:
        restarts, _ = state(service)
        release.kill(service)
        until_equal(partial(state, service), (restarts + 1, True), timeout=180)


@pytest.mark.parametrize("disturb", [upgrade, rollback, restart_kubelet, kill_each_container])
def test_gpu_pods_slices_and_faults_outlast(disturb, busy):
    def workloads():
        pods = busy.cluster.get("pods", f"-n={PODS}", "whole", "slice")["items"]
        return [(p["status"]["phase"], p["status"]["containerStatuses"][0]["state"]) for p in pods]

    before, mask = workloads(), cus(busy, "slice")
    disturb(busy)

    until_equal(busy.allocatable, SETTLED)
    others = disturb.__name__.replace("_", "-")
    busy.start_pods(busy.manifest(others, {SLICE: 3}))
    assert len(cus(busy, others) - mask) == 3 * len(mask)
    busy.delete_pod(others)
    assert workloads() == before
    assert "libamvgpu" in busy.in_pod("slice", "cat", "/proc/self/maps")
    states = gpu_states(busy)
    assert [state["Device"] for state in states if state["Health"] != "healthy"] == [FAULTY]
