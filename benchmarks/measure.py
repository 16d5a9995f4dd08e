"""What the benchmarks share: a simulated node, timing and percentiles."""

import re
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from amdsim import node
from amdsim.simulation import Simulation, simulate

Row = tuple[str, str, str]
CAPTURES = Path(__file__).resolve().parents[2] / "shared/captures"


@contextmanager
def simulated(source: str | Path) -> Iterator[Simulation]:
    with (
        tempfile.TemporaryDirectory(prefix="bench-") as root,
        simulate(node.load(source), Path(root)) as sim,
    ):
        yield sim


def timed(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def spin(condition: Callable[[], object], timeout: float = 60.0) -> None:
    """Waits with a resolution of about a millisecond."""
    deadline = time.monotonic() + timeout
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError("a benchmark's condition never held")
        time.sleep(0.001)


def percentile(samples: Sequence[float], percent: float) -> float:
    return sorted(samples)[min(int(len(samples) * percent / 100), len(samples) - 1)]


def ms(seconds: float) -> str:
    return f"{seconds * 1000:.{2 if seconds < 0.01 else 0}f} ms"


def memory_mib(pid: int, kind: str = "Rss") -> float:
    """`kind` is Rss or Pss."""
    rollup = Path(f"/proc/{pid}/smaps_rollup").read_text()
    return int(re.findall(rf"^{kind}:\s+(\d+) kB", rollup, re.MULTILINE)[0]) / 1024
