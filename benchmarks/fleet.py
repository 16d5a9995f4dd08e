"""How long amdgpuctl takes: its help, and `status` over 1,000 nodes on a real API server."""

import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from benchmarks.measure import Row, ms, timed

_E2E = Path(__file__).resolve().parents[1] / "tests/e2e"
_NODES, _RUNS = 1000, 5


def run(peer: Path | None) -> Iterator[Row]:
    yield (
        "amdgpuctl --help",
        ms(_median([sys.executable, "-m", "amdgpuctl", "--help"], "usage:")),
        "< 300 ms",
    )
    what = f"status over {_NODES:,} nodes"
    if os.geteuid():
        yield what, "not run: the local cluster needs root", "<= 3 s"
        return
    with _cluster() as directory:
        init = (directory / "init.pid").read_text().split()[0]
        python = ["nsenter", "--target", init, "--net", sys.executable]
        kubeconfig = f"{directory}/pki/admin.conf"
        harness = [*python, str(_E2E / "fleet_nodes.py")]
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


@contextmanager
def _cluster() -> Iterator[Path]:
    if given := os.environ.get("E2E_CLUSTER"):
        yield Path(given)
        return
    script, directory = _E2E / "local-cluster.sh", tempfile.mkdtemp(prefix="bench-")
    subprocess.run([script, "up", directory], check=True, stdout=sys.stderr)
    try:
        yield Path(directory)
    finally:
        subprocess.run([script, "down", directory], check=True, stdout=sys.stderr)
