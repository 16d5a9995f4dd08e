"""metricssvc on 64 partitions with a pod on each: List and scrapes."""

from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

from google.protobuf.empty_pb2 import Empty

from amdcore import sockets
from amdcore.host import Host
from amdcore.proto.metricssvc_pb2_grpc import MetricsServiceStub
from amdsim.launch import Running
from amdsim.simulation import Simulation
from amdsim.waiting import until
from benchmarks.health import split
from benchmarks.measure import Row, ms, percentile, simulated, spin, timed

_GPU, _LISTEN = "amd.com/gpu", "--listen=127.0.0.1:0"


def run(peer: Path | None) -> list[Row]:
    with simulated("mi300x") as sim:
        root = sim.node.root
        split(sim)
        with Running("plugin", root), Running("health", root):
            _fill(sim)
            with Running("metricssvc", root, _LISTEN, "--metrics-max-age=0") as service:
                rows = [_scrapes(service, "a cold scrape", "<= 250 ms")]
            with Running("metricssvc", root, _LISTEN, "--metrics-max-age=1h") as service:
                rows.append(_scrapes(service, "a scrape from the cache", "<= 25 ms"))
                return [*rows, _lists(Host(root))]


def _fill(sim: Simulation) -> None:
    spin(lambda: sim.kubelet.allocatable() == {_GPU: 64})
    places = {
        slot.platform or gpu.bdf: (gpu.bdf, partition)
        for gpu in sim.node.machine.gpus
        for partition, slot in enumerate(gpu.slots)
    }
    pods = [sim.kubelet.admit(f"pod-{n}", {_GPU: 1}) for n in range(64)]
    with sim.node.changing():
        for pod in pods:
            sim.node.start_process({places[pod.main.ids[_GPU][0]]: 1 << 30}, pod_uid=pod.uid)


def _scrapes(service: Running, what: str, target: str) -> Row:
    def scrape() -> str:
        return service.get("/metrics")[1]

    until(lambda: scrape().count(f'container="main"}} {1 << 30}') == 64, "every pod's use")
    series = sum(not line.startswith("#") for line in scrape().splitlines())
    # Not through `get`, which sets up an HTTP client each time.
    port = int(service.logged(r"serving HTTP.*port=(\d+)")[1])
    samples = [timed(lambda: _fetch(port)) for _ in range(50)]
    measured = f"p50 {ms(percentile(samples, 50))}, worst {ms(max(samples))}"
    return f"{what}, {series} series", measured, target


def _fetch(port: int) -> bytes:
    with closing(HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("GET", "/metrics")
        return connection.getresponse().read()


def _lists(host: Host) -> Row:
    with sockets.connect_blocking(host.socket("metricssvc")) as channel:
        stub = MetricsServiceStub(channel)
        samples = [timed(lambda: stub.List(Empty())) for _ in range(1000)]
    return "List of 64 partitions", f"p99 {ms(percentile(samples, 99))}", "<= 5 ms"
