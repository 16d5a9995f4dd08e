"""How long amdgpuctl takes: its help, and `status` over 1,000 nodes on a real API server."""

import os
import statistics
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks import cluster
from benchmarks.measure import Row, ms, timed

_NODES, _RUNS = 1000, 5


def run(peer: Path | None) -> Iterator[Row]:
    yield (
        "amdgpuctl --help",
        ms(_median([sys.executable, "-m", "amdgpuctl", "--help"], "usage:")),
        "< 300 ms",
    )
    what = f"status over {_NODES:,} nodes"
    if os.geteuid():
        yield what, cluster.NEEDS_ROOT, "<= 3 s"
        return
    with cluster.running() as (python, kubeconfig):
        harness = [*python, str(cluster.E2E / "fleet_nodes.py")]
        try:
            subprocess.run([*harness, "summaries", kubeconfig, str(_NODES)], check=True)
            status = [*python, "-m", "amdgpuctl", "status", "-l", "simulated=true"]
            status.append(f"--kubeconfig={kubeconfig}")
            seconds = _median(status, f"{_NODES} nodes, {8 * _NODES} GPUs")
        finally:
            subprocess.run([*harness, "remove", kubeconfig], check=True)
    yield what, f"{seconds:.2f} s", "<= 3 s"


def _median(command: Sequence[str], expected: str) -> float:
    def once() -> None:
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if expected not in done.stdout:
            raise RuntimeError(f"{command} did not print {expected!r}: {done.stderr}")

    return statistics.median(timed(once) for _ in range(_RUNS))
