"""What every service's process does alike, and its traces."""

import json
import queue
import stat
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc

from amdcore import sockets
from amdcore.host import Host
from amdsim.waiting import until, until_equal

SERVICES = {
    "plugin": "amdgpu.node.v1.PluginService",
    "partitioner": "amdgpu.node.v1.PartitionerService",
    "health": "amdgpu.node.v1.HealthService",
    "metricssvc": "metricssvc.MetricsService",
}


@pytest.mark.parametrize("name", SERVICES)
def test_socket_probes_logs_and_shutdown(name, make_node, kubelet, start, root):
    make_node("mi300x-pair")
    if name == "metricssvc":
        start("health")  # its source of the inventory
    service = start(name, "--listen=127.0.0.1:0", "--log-format=json", "-v=5")
    until_equal(lambda: service.get("/readyz")[0], 200)
    assert [service.get(path)[0] for path in ("/healthz", "/metrics", "/other")] == [200, 200, 404]

    path = Host(root).socket(name)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    with sockets.connect_blocking(path) as channel:
        health = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
        questions = [{"list_services": ""}, {"file_containing_symbol": SERVICES[name]}]
        listing, schema = reflection_pb2_grpc.ServerReflectionStub(channel).ServerReflectionInfo(
            reflection_pb2.ServerReflectionRequest(**question) for question in questions
        )
    assert health.status == health.SERVING
    assert SERVICES[name] in [entry.name for entry in listing.list_services_response.service]
    assert schema.file_descriptor_response.file_descriptor_proto

    second = start(name, "--listen=off")
    assert second.process.wait(60) == 1
    assert f"another amdgpu-{name} already runs" in second.log

    assert service.stop() == 0
    assert not path.exists()
    assert {json.loads(line)["service"] for line in service.log.splitlines()} == {name}


def test_wrong_use_is_exit_2(start):
    service = start("plugin", "-resource_naming_strategy=both")
    assert service.process.wait(60) == 2
    assert "choose from single, mixed" in service.log


def test_standalone_it_loads_no_telemetry_or_api_client_and_ignores_the_users_cluster(
    make_node, kubelet, api, start, tmp_path, root
):
    make_node("mi300x-pair")
    (tmp_path / ".kube").mkdir()
    (tmp_path / ".kube/config").write_text(api.kubeconfig.read_text())
    environment = {"HOME": str(tmp_path), "KUBECONFIG": str(api.kubeconfig), "NODE_NAME": "node-1"}
    plugin = start("plugin", env=environment | {"PYTHONPROFILEIMPORTTIME": "1"})
    until(Host(root).socket("plugin").exists)
    until_equal(kubelet.allocatable, {"amd.com/gpu": 2})
    kubelet.admit("pod", {"amd.com/gpu": 1})
    plugin.stop()
    imported = {line.rpartition("|")[2].strip() for line in plugin.log.splitlines()}
    assert "grpc" in imported
    assert not imported & {"opentelemetry", "kubernetes", "prometheus_client", "yaml"}
    assert not api.requests


def test_traces_reach_the_collector_that_the_standard_variables_name(make_node, kubelet, start):
    received = queue.Queue()

    class Collector(trace_service_pb2_grpc.TraceServiceServicer):
        def Export(self, request, context):
            received.put(request)
            return trace_service_pb2.ExportTraceServiceResponse()

    collector = grpc.server(ThreadPoolExecutor(1))
    trace_service_pb2_grpc.add_TraceServiceServicer_to_server(Collector(), collector)
    endpoint = f"http://127.0.0.1:{collector.add_insecure_port('127.0.0.1:0')}"
    collector.start()
    try:
        make_node("mi300x-pair")
        environment = {"OTEL_EXPORTER_OTLP_ENDPOINT": endpoint, "OTEL_SERVICE_NAME": "mine"}
        plugin = start("plugin", env=environment | {"OTEL_BSP_SCHEDULE_DELAY": "600000"})
        until_equal(kubelet.allocatable, {"amd.com/gpu": 2})
        kubelet.admit("pod", {"amd.com/gpu": 1})
        assert plugin.stop() == 0
        (batch,) = received.get(timeout=60).resource_spans
    finally:
        collector.stop(None)
    assert {a.key: a.value.string_value for a in batch.resource.attributes}[
        "service.name"
    ] == "mine"
    assert [span.name for span in batch.scope_spans[0].spans] == [
        "GetPreferredAllocation",
        "Allocate",
    ]
