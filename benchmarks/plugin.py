"""The device plugin over gRPC, interleaved with ROCm/k8s-device-plugin when that is given."""

import json
import random
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from statistics import median

from amdcore import holds, store, streams
from amdcore.driver.scan import Scanner
from amdcore.host import Host
from amdcore.model import Inventory
from amdcore.proto import deviceplugin_pb2 as api
from amdcore.proto import holds_pb2
from amdgpu_plugin.placement import layout
from amdgpuctl import health_client
from amdsim.kubelet.connection import Connection
from amdsim.launch import Running
from amdsim.simulation import Simulation
from benchmarks.measure import CAPTURES, Row, memory_mib, ms, percentile, simulated, spin, timed

GPU = "amd.com/gpu"
Wish = api.ContainerPreferredAllocationRequest
# The peer has no --host-root, so both programs get the simulated node mounted over the real paths.
_MOUNT = 'mount --bind "$0/sys" /sys && mount --bind "$0/var/lib" /var/lib && exec "$@"'
_LIBRARIES = (
    "import gc, os; gc.disable(); import asyncio, grpc, google.protobuf.descriptor_pool, "
    "google.protobuf.json_format; os._exit(0)"
)


@contextmanager
def _running(
    sim: Simulation, program: Path | None, isolate: bool
) -> Iterator[tuple[float, int, Connection]]:
    """Gives the time to the first device list, the PID and the kubelet's connection."""
    root = str(sim.node.root)
    command = (
        [str(program)]
        if program
        else [sys.executable, "-m", "amdgpu_plugin", f"--host-root={root}"]
    )
    if isolate:
        command = ["unshare", "--mount", "sh", "-c", _MOUNT, root, *command, "-logtostderr"]
    sim.kubelet.restart()
    began = time.perf_counter()
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            spin(sim.kubelet.allocatable)
            yield time.perf_counter() - began, process.pid, sim.kubelet.plugins[GPU]
        finally:
            process.kill()


def _wishes(name: str, inventory: Inventory) -> list[Wish]:
    ids = {device.kfd_node: device.id for device in inventory.devices}
    if CAPTURES.is_dir():
        return [
            Wish(
                available_deviceIDs=[ids[int(node)] for node in case["available"]],
                must_include_deviceIDs=[ids[int(node)] for node in case["must_include"]],
                allocation_size=case["size"],
            )
            for case in json.loads((CAPTURES / "allocation-cases.json").read_text())
            if case["capture"] == name
        ]
    rng = random.Random(0)
    pools = [rng.sample(sorted(ids.values()), rng.randint(2, len(ids))) for _ in range(120)]
    return [
        Wish(available_deviceIDs=pool, allocation_size=rng.randint(1, len(pool))) for pool in pools
    ]


def _prefer(connection: Connection, wish: Wish) -> tuple[float, list[str]]:
    request = api.PreferredAllocationRequest(container_requests=[wish])
    began = time.perf_counter()
    answer = connection.stub.GetPreferredAllocation(request)
    return time.perf_counter() - began, list(answer.container_responses[0].deviceIDs)


def _scorer(inventory: Inventory) -> Callable[[list[str]], int]:
    weights = layout.describe(inventory, inventory.gpus, []).weights
    place = {device.id: n for n, gpu in enumerate(inventory.gpus) for device in gpu.devices}
    return lambda ids: sum(weights[place[a]][place[b]] for n, a in enumerate(ids) for b in ids[:n])


def _source(capture: str, twin: str) -> Path | str:
    return CAPTURES / capture if CAPTURES.is_dir() else twin


def _versus(samples: list[list[float]], pick: Callable[[list[float]], float]) -> str:
    ours, *peer = map(pick, samples)
    return ms(ours) + "".join(f" (peer {ms(theirs)}, ratio {ours / theirs:.3g})" for theirs in peer)


def _preferences(programs: list[Path | None]) -> list[Row]:
    times: list[list[float]] = [[] for _ in programs]
    scores: list[list[int]] = [[] for _ in programs]
    for capture, twin in (("mi300x-cpx", "mi300x-cpx"), ("mi210-xgmi-pcie", "mi210")):
        with ExitStack() as stack:
            sims = [stack.enter_context(simulated(_source(capture, twin))) for _ in programs]
            connections = [
                stack.enter_context(_running(sim, program, len(programs) > 1))[2]
                for sim, program in zip(sims, programs, strict=True)
            ]
            inventory = Scanner(Host(sims[0].node.root)).scan()
            score = _scorer(inventory)
            time.sleep(1)  # for start-up to end
            for wish in _wishes(capture, inventory):
                for index, connection in enumerate(connections):
                    took, chosen = _prefer(connection, wish)
                    times[index].append(took)
                    scores[index].append(score(chosen))
    cases = f"{len(times[0])} {'recorded' if CAPTURES.is_dir() else 'seeded'} cases"
    rows = [
        (f"GetPreferredAllocation p50, {cases}", _versus(times, median), "<= the peer's"),
        (
            f"GetPreferredAllocation p99, {cases}",
            _versus(times, partial(percentile, percent=99)),
            "<= 5 ms, and <= 1/300 of the peer's",
        ),
    ]
    for theirs in scores[1:]:
        same = sum(a == b for a, b in zip(scores[0], theirs, strict=True))
        rows.append(("Same score as the peer", f"{same} of {len(theirs)}", "all"))
    with simulated("mi210-16") as sim, _running(sim, None, False) as (_, _, connection):
        time.sleep(1)
        wish = Wish(available_deviceIDs=connection.healthy, allocation_size=8)
        took_16 = [_prefer(connection, wish)[0] for _ in range(500)]
    return [
        *rows,
        ("GetPreferredAllocation p99, 8 of 16 GPUs", ms(percentile(took_16, 99)), "<= 5 ms"),
    ]


def _leave_state(sim: Simulation) -> int:
    """Stores a verdict and a hold, as an upgrade finds them. Returns how many devices remain."""
    host = Host(sim.node.root)
    with Running("health", host.root) as health:
        health.logged("judging")
        health_client.cordon(host, ["0"], True)
    _, held, *others = Scanner(host).scan().gpus
    hold = {"id": "bench", "bdf": held.bdf, "expires": holds.now() + 3600}
    stored = holds_pb2.Holds(boot_id=host.boot_id(), holds=[hold])
    store.write_message(streams.holds_file(host), stored)
    return sum(len(gpu.devices) for gpu in others)


def _life(programs: list[Path | None]) -> list[Row]:
    starts: list[list[float]] = [[] for _ in programs]
    allocations: list[list[float]] = [[] for _ in programs]
    floor, empty, again, memory = [], [], [], [0.0] * len(programs)
    with simulated(_source("mi300x-cpx", "mi300x-cpx")) as sim:
        fit = _leave_state(sim)
        for _ in range(31):
            floor.append(timed(partial(subprocess.check_call, [sys.executable, "-c", _LIBRARIES])))
            for index, program in enumerate(programs):
                with _running(sim, program, len(programs) > 1) as (took, pid, connection):
                    starts[index].append(took)
                    if not program and len(connection.healthy) != fit:
                        raise RuntimeError("the first list ignores a stored verdict or hold")
                    time.sleep(0.7)
                    for id in connection.healthy:
                        one = api.AllocateRequest(container_requests=[{"devices_ids": [id]}])
                        allocations[index].append(timed(partial(connection.stub.Allocate, one)))
                        if not program:
                            empty.append(
                                timed(partial(connection.stub.GetDevicePluginOptions, api.Empty()))
                            )
                    for _ in range(0 if program else 2):
                        sim.kubelet.stop()
                        time.sleep(0.3)
                        sim.kubelet.start()
                        again.append(timed(partial(spin, sim.kubelet.allocatable)))
                    memory[index] = max(memory[index], memory_mib(pid))
    rss = f"{memory[0]:.0f} MiB" + "".join(f" (peer {theirs:.0f} MiB)" for theirs in memory[1:])
    return [
        ("Start to first list, 63 devices, median", _versus(starts, median), "<= 1.25x the peer's"),
        ("Of ours, Python and its libraries alone", ms(median(floor)), ""),
        ("An empty call, p50", ms(median(empty)), ""),
        ("Allocate p50", _versus(allocations, median), "<= 2x the peer's"),
        (
            "Allocate p50 over an empty call",
            ms(median(allocations[0]) - median(empty)),
            "<= 0.3 ms",
        ),
        (
            f"Listed again after a kubelet restart, worst of {len(again)}",
            ms(max(again)),
            "<= 100 ms",
        ),
        ("RSS, standalone, worst", rss, "<= 50 MiB"),
    ]


def run(peer: Path | None) -> list[Row]:
    programs = [None, peer] if peer else [None]
    return _life(programs) + _preferences(programs)
