"""metricssvc with its neighbours, as real processes: gRPC, HTTP, TLS and OTLP."""

import json
import queue
import shutil
import socket
import stat
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer

import grpc
import pytest
from google.protobuf.empty_pb2 import Empty
from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2, metrics_service_pb2_grpc

from amdcore import exporter, sockets
from amdcore.host import Host
from amdcore.proto import metricssvc_pb2 as pb
from amdcore.proto.metricssvc_pb2_grpc import MetricsServiceStub
from amdgpuctl import health_client
from amdsim.waiting import until, until_equal

GPU, GIB, LOCAL = "amd.com/gpu", 1 << 30, "--listen=127.0.0.1:0"
SPLIT = "gpus: [{model: mi300x, at: [05, 85], compute: DPX}]"
UMC = "GPU_ECC_UNCORRECT_UMC"


def call(root, method, request=None):
    with sockets.connect_blocking(Host(root).socket("metricssvc")) as channel:
        return getattr(MetricsServiceStub(channel), method)(request or Empty(), timeout=30)


def healths(root):
    return "".join(state.Health[0] for state in call(root, "List").GPUState)


def ready(metrics):
    until_equal(lambda: metrics.get("/readyz")[0], 200)
    return metrics


def refusal(work):
    with pytest.raises(grpc.RpcError) as caught:
        work()
    return caught.value.code().name, caught.value.details()


def test_the_api_answers_as_the_exporters_does(root, make_node, start):
    node = make_node(SPLIT)
    metrics = start("metricssvc", LOCAL, "-monitor-gpu=true", "-s", "/x", "--enable-k8s")
    assert metrics.get("/readyz") == (503, "amdgpu-health has not sent the inventory yet\n")
    assert refusal(lambda: call(root, "List")) == ("UNKNOWN", "health status not available")
    health = start("health")
    ready(metrics)

    states = call(root, "List").GPUState
    assert [(s.ID, s.Device[5:], s.Health) for s in states] == [
        (str(n), address, "healthy")
        for n, address in enumerate(["05:00.0", "05:00.1", "85:00.0", "85:00.1"])
    ]
    assert len({state.UUID for state in states}) == 4
    asked = pb.GPUGetRequest(ID=["3", "9", states[0].UUID, "0", "3"])
    assert [state.ID for state in call(root, "GetGPUState", asked).GPUState] == ["3", "0", "3"]
    assert not call(root, "GetGPUState", pb.GPUGetRequest()).GPUState
    denied = refusal(lambda: call(root, "SetError", pb.GPUErrorRequest(ID="0")))
    assert denied == ("UNKNOWN", "invalid function error")
    theirs = Host(root).path(exporter.ExporterSettings.exporter_socket)
    assert stat.S_IMODE(theirs.stat().st_mode) == 0o600

    # A missing GPU keeps its numbers, and its verdict outlasts both services.
    node.unplug(0)
    until_equal(lambda: healths(root), "uuhh")
    health.stop()
    until(lambda: 'source="health"} 0' in metrics.get("/metrics")[1])
    assert healths(root) == "uuhh"
    metrics.kill()
    metrics = start("metricssvc", LOCAL)
    metrics.logged("serving on the exporter's socket")
    assert healths(root) == "uuhh"
    assert (metrics.stop(), theirs.exists()) == (0, False)


def test_set_error_reaches_the_kubelet_and_config_json_is_followed(
    root, tmp_path, make_node, kubelet, start
):
    make_node(SPLIT)
    config, flag = tmp_path / "config.json", f"--exporter-config={tmp_path}/config.json"
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    common = {"Debug": {"EnableAPI": True}}
    limits = {"HealthThresholds": {UMC: 2}}
    config.write_text(json.dumps({"ServerPort": port, "CommonConfig": common, "GPUConfig": limits}))
    start("plugin")
    start("health", flag)
    metrics = ready(start("metricssvc", flag, "-bind=127.0.0.1"))
    metrics.logged(f"serving HTTP.*port={port}")

    def inject(*counts):
        return call(root, "SetError", pb.GPUErrorRequest(ID="3", Fields=[UMC], Counts=counts))

    assert inject(2) == pb.GPUErrorResponse(ID="3", Fields=[UMC])
    assert not health_client.state(Host(root))[0].verdicts.gpus[1].unhealthy
    inject(3)
    until_equal(lambda: (healths(root), kubelet.allocatable()), ("hhuu", {GPU: 2}))
    assert 'code="injected"' in metrics.get("/metrics")[1]
    inject(0)
    until_equal(kubelet.allocatable, {GPU: 4})
    assert refusal(lambda: inject(1, 2))[0] == "UNKNOWN"

    config.write_text('{"CommonConfig": {')
    metrics.logged("config.json: line 1")
    assert inject(0).ID == "3"
    config.write_text('{"CommonConfig": {"MetricsFieldPrefix": "amd_", "HealthService": {}}}')
    until(lambda: "\namd_gpu_health{" in metrics.get("/metrics")[1])
    until(lambda: not Host(root).path(exporter.ExporterSettings.exporter_socket).exists())


class Collector(metrics_service_pb2_grpc.MetricsServiceServicer):
    def __init__(self):
        self.received = queue.SimpleQueue()

    def Export(self, request, context):
        self.received.put(request.resource_metrics[0].scope_metrics[0].metrics)
        return metrics_service_pb2.ExportMetricsServiceResponse()


def test_a_pods_use_and_labels_reach_list_prometheus_and_otlp(
    root, tmp_path, make_node, kubelet, api, start, request
):
    node = make_node("gpus: [{model: mi210, at: [05]}]")
    collector, server = Collector(), grpc.server(ThreadPoolExecutor(1))
    metrics_service_pb2_grpc.add_MetricsServiceServicer_to_server(collector, server)
    endpoint = f"http://127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    request.addfinalizer(lambda: server.stop(None))
    api.objects.create("pods", "default", {"metadata": {"name": "job", "labels": {"a/b": "ml"}}})
    (tmp_path / "c.json").write_text('{"GPUConfig": {"ExtraPodLabels": {"TEAM": "a/b"}}}')
    env = {"OTEL_EXPORTER_OTLP_METRICS_ENDPOINT": endpoint, "OTEL_METRIC_EXPORT_INTERVAL": "300"}
    flags = (LOCAL, "--metrics-max-age=0", f"--exporter-config={tmp_path}/c.json", *api.flags)
    metrics = start("metricssvc", *flags, env=env | {"no_proxy": "127.0.0.1"})
    start("plugin")
    start("health")
    until_equal(kubelet.allocatable, {GPU: 1})
    pod = kubelet.admit("job", {GPU: 1})
    node.start_process({("0000:05:00.0", 0): 3 * GIB}, pod_uid=pod.uid)

    until(lambda: f'pod="job",container="main"}} {3 * GIB}' in metrics.get("/metrics")[1])
    until(lambda: 'team="ml"' in metrics.get("/metrics")[1])
    workloads = call(root, "List").GPUState[0].AssociatedWorkload
    assert list(workloads) == ["Pod: job, Namespace: default, Container: main"]

    def pushed():
        return {
            (metric.name, label.value.string_value, point.as_double)
            for metric in collector.received.get(timeout=60)
            for point in metric.gauge.data_points
            for label in point.attributes
            if label.key == "pod"
        }

    used = ("amdgpu_container_vram_used_bytes", "job", 3 * GIB)
    until(lambda: pushed() >= {used, ("gpu_power_usage", "job", 135)})
    kubelet.delete("job")
    until(lambda: 'pod="job"' not in metrics.get("/metrics")[1])
    assert api.writes() == []


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
def test_tcp_needs_tls_and_is_read_only(tmp_path, make_node, start):
    make_node()
    cert, key = tmp_path / "tls.crt", tmp_path / "tls.key"
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=t"
    more = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", cert, "-keyout", key]
    subprocess.run([*make.split(), *more], check=True, capture_output=True)
    tcp = (LOCAL, "--metrics-grpc-listen=127.0.0.1:0", f"--metrics-tls-cert={cert}")
    for flags, message in (
        ((), "needs --metrics-tls-cert"),
        ((f"--metrics-tls-key={cert}",), "PEM"),
    ):
        wrong = start("metricssvc", *tcp, *flags)
        assert (wrong.process.wait(60), message in wrong.log) == (2, True)

    start("health")
    flags = (f"--metrics-tls-key={key}", f"--metrics-tls-client-ca={cert}", "--metrics-debug-api")
    port = ready(start("metricssvc", *tcp, *flags)).logged(r"with TLS.*port=(\d+)")[1]

    def channel(*identity):
        credentials = grpc.ssl_channel_credentials(cert.read_bytes(), *identity)
        return grpc.secure_channel(
            f"127.0.0.1:{port}", credentials, [("grpc.enable_http_proxy", 0)]
        )

    with channel(key.read_bytes(), cert.read_bytes()) as known, channel() as anonymous:
        stub = MetricsServiceStub(known)
        assert len(stub.List(Empty(), timeout=30).GPUState) == 2
        request = pb.GPUErrorRequest(ID="0", Fields=[UMC], Counts=[1])
        assert refusal(lambda: stub.SetError(request)) == ("UNKNOWN", "invalid function error")
        assert refusal(lambda: MetricsServiceStub(anonymous).List(Empty()))[0] == "UNAVAILABLE"


def test_otlp_over_http_outlasts_a_collector_that_is_away(make_node, start):
    received = queue.SimpleQueue()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            request = metrics_service_pb2.ExportMetricsServiceRequest.FromString(body)
            for metric in request.resource_metrics[0].scope_metrics[0].metrics:
                received.put((self.path, metric.name, metric.gauge.data_points[0].as_double))
            self.send_response(200)
            self.end_headers()

    make_node("gpus: [{model: mi210, at: [05]}]")
    with HTTPServer(("127.0.0.1", 0), Handler, bind_and_activate=False) as server:
        server.server_bind()  # until it listens, connections are refused
        env = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "OTEL_EXPORTER_OTLP_PROTOCOL": "http/protobuf",
            "OTEL_EXPORTER_OTLP_TIMEOUT": "1",
            "OTEL_METRIC_EXPORT_INTERVAL": "300",
            "OTEL_TRACES_EXPORTER": "none",
            "no_proxy": "127.0.0.1",
        }
        start("health")
        metrics = start("metricssvc", "--listen=off", env=env)
        metrics.logged("the OTLP collector does not take the metrics")
        server.server_activate()
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            wanted = ("/v1/metrics", "gpu_power_usage", 135)
            until(lambda: wanted in [received.get() for _ in range(received.qsize())])
            assert metrics.stop() == 0
        finally:
            server.shutdown()
