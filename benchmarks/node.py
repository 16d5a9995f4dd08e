"""The four services together: what they cost at rest, under many calls, and on a larger node."""

import itertools
import json
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import NamedTemporaryFile

from amdcore import sockets
from amdcore.host import Host
from amdcore.proto import deviceplugin_pb2 as api
from amdcore.proto import metricssvc_pb2, metricssvc_pb2_grpc
from amdgpuctl import health_client, local
from amdsim.apiserver import ApiServer
from amdsim.launch import Running
from amdsim.simulation import Simulation
from benchmarks.measure import Row, memory_mib, simulated, spin

GPU = "amd.com/gpu"
CALLS = 100_000
_IDLE_SECONDS = 60


@contextmanager
def _services(sim: Simulation, *flags: str) -> Iterator[list[Running]]:
    with ExitStack() as stack:
        names = ("plugin", "health", "partitioner", "metricssvc")
        started = [
            stack.enter_context(Running(name, sim.node.root, "--listen=127.0.0.1:0", *flags))
            for name in names
        ]
        spin(lambda: all(service.get("/readyz")[0] == 200 for service in started))
        yield started


def _cpu_seconds(services: list[Running]) -> list[float]:
    """With the threads that have ended, and finer than the ticks in /proc."""
    return [time.clock_gettime((~service.process.pid << 3) | 2) for service in services]


def _idle(services: list[Running], seconds: float) -> list[float]:
    """Each service's percentage of a core."""
    time.sleep(5)
    before = _cpu_seconds(services)
    time.sleep(seconds)
    return [
        (new - old) / seconds * 100 for old, new in zip(before, _cpu_seconds(services), strict=True)
    ]


def _footprint(services: list[Running]) -> tuple[float, int, int]:
    pids = [service.process.pid for service in services]
    threads, files = (
        sum(len(os.listdir(f"/proc/{pid}/{of}")) for pid in pids) for of in ("task", "fd")
    )
    return sum(memory_mib(pid, "Pss") for pid in pids), threads, files


def _writes(server: ApiServer) -> int:
    return len(server.writes()) + len(server.summaries)


def _at_rest() -> list[Row]:
    with (
        simulated("mi300x-cpx") as sim,
        ApiServer(sim.node.root) as server,
        _services(sim, *server.flags) as services,
    ):
        time.sleep(10)
        before = _writes(server)
        shares = _idle(services, _IDLE_SECONDS)
        each = ", ".join(f"{s.name} {share:.2f}" for s, share in zip(services, shares, strict=True))
        return [
            (
                "Summed PSS with an API server, 63 devices",
                f"{_footprint(services)[0]:.0f} MiB",
                "<= 200 MiB",
            ),
            ("Idle, share of a core", f"{sum(shares):.2f}% ({each})", "<= 1%"),
            (f"API writes in {_IDLE_SECONDS} s at rest", str(_writes(server) - before), "0"),
        ]


def _many_calls() -> list[Row]:
    with (
        simulated("mi300x-cpx") as sim,
        _services(sim) as services,
        sockets.connect_blocking(Host(sim.node.root).socket("metricssvc")) as channel,
    ):
        host, plugin = Host(sim.node.root), sim.kubelet.plugins[GPU]
        ids, metrics = plugin.healthy, metricssvc_pb2_grpc.MetricsServiceStub(channel)
        turns = itertools.cycle(ids)

        def hundred_calls() -> None:
            for size in range(1, 33):
                wish = {"available_deviceIDs": ids, "allocation_size": size}
                plugin.stub.GetPreferredAllocation(
                    api.PreferredAllocationRequest(container_requests=[wish])
                )
                plugin.stub.Allocate(
                    api.AllocateRequest(container_requests=[{"devices_ids": [next(turns)]}])
                )
                metrics.GetGPUState(metricssvc_pb2.GPUGetRequest(ID=[str(size)]))
            local.grants(host)
            health_client.state(host)
            services[0].get("/metrics")
            services[3].get("/metrics")

        marks = []
        for hundreds in (CALLS // 1000, CALLS // 100):
            for _ in range(hundreds):
                hundred_calls()
            time.sleep(2)
            marks.append(_footprint(services))
    change = "; ".join(f"{old:.0f} to {new:.0f}" for old, new in zip(*marks, strict=True))
    return [(f"PSS MiB; threads; descriptors, over {CALLS:,} calls", change, "flat")]


def _loaded(gpus: int) -> tuple[float, float, float]:
    """CPU to start, idle share and PSS, with a pod and a process on every partition."""
    entry = {"model": "mi300x", "compute": "CPX", "at": [f"{bus + 16:02x}" for bus in range(gpus)]}
    with NamedTemporaryFile("w") as description:
        json.dump({"gpus": [entry | {"hive": "a"}]}, description)
        description.flush()
        with simulated(description.name) as sim, _services(sim) as services:
            start = sum(_cpu_seconds(services))
            with sim.node.changing() as machine:
                for number, gpu in enumerate(g for g in machine.gpus for _ in range(8)):
                    pod = sim.kubelet.admit(f"pod-{number}", {GPU: 1})
                    sim.node.start_process({(gpu.bdf, number % 8): 1 << 30}, pod_uid=pod.uid)
            return start, sum(_idle(services, 15)), _footprint(services)[0]


def run(peer: Path | None) -> list[Row]:
    ratios = (large / small for small, large in zip(_loaded(2), _loaded(20), strict=True))
    growth = "; ".join(f"{ratio:.1f}x" for ratio in ratios)
    return [
        *_at_rest(),
        ("Idle with 64 pods and processes, no API server", f"{_loaded(8)[1]:.2f}%", ""),
        *_many_calls(),
        ("16 to 160 devices, pods and processes: start CPU; idle CPU; PSS", growth, "<= 10x"),
    ]
