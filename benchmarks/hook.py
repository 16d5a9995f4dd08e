"""What libamvgpu adds to an allocate-and-free pair, and to the start of a process without HIP.

It uses the tests' stand-in HIP, whose own cost is measured without the hook and subtracted.
"""

import contextlib
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import amvgpu
from amvgpu import build

STANDIN = Path(__file__).parents[1] / "libs/amvgpu/tests/c"
ROUNDS = 5
ROUND_NS = 200_000_000
# (what, processes in the budget, how many of them allocate during the measurement)
CASES = (("1 process", 1, 1), ("64 processes, 1 busy", 64, 1), ("64 processes, all busy", 64, 64))


def _build_probe(directory: Path) -> Path:
    def compile_to(name: str, *arguments: str | Path) -> None:
        flags = ["-O2", "-pthread", f"-L{directory}", f"-Wl,-rpath,{directory}"]
        command = [*(build.find_compiler() or ()), *flags, *arguments, "-o", directory / name]
        subprocess.run(command, check=True)

    compile_to("libhsa-runtime64.so", "-shared", "-fPIC", STANDIN / "hsa.c")
    compile_to("libamdhip64.so", "-shared", "-fPIC", STANDIN / "hip.c", "-lhsa-runtime64")
    compile_to("probe", *STANDIN.glob("probe*.c"), "-lamdhip64", "-lhsa-runtime64", "-ldl")
    return directory / "probe"


def _ask(probes: list[subprocess.Popen[str]], command: str) -> list[int]:
    for probe in probes:
        print(command, file=probe.stdin, flush=True)
    return [int(probe.stdout.readline().split()[0]) for probe in probes if probe.stdout]


@contextlib.contextmanager
def _running(
    program: Path, env: dict[str, str], count: int
) -> Iterator[list[subprocess.Popen[str]]]:
    with contextlib.ExitStack() as stack:
        pipe = subprocess.PIPE
        yield [
            stack.enter_context(
                subprocess.Popen([program], env=env, stdin=pipe, stdout=pipe, text=True)
            )
            for _ in range(count)
        ]


def _pair_ns(program: Path, env: dict[str, str], members: int, busy: int) -> float:
    """CPU time, so that waiting for a core does not count, but spinning on the lock does."""
    with _running(program, env, members) as probes:
        if any(_ask(probes, "hipMalloc 4096")):
            raise RuntimeError("the stand-in HIP refused a small allocation")
        if env and _ask(probes[:1], f"hipMalloc {2**31}") != [2]:
            raise RuntimeError(f"{env['LD_AUDIT']} does not enforce the limit")
        # Long enough for each process to be preempted several times.
        pairs = max(10, 100 * ROUND_NS // max(10, busy) // _ask(probes[:1], "time_pairs 100")[0])
        rounds = [_ask(probes[:busy], f"time_pairs {pairs}") for _ in range(ROUNDS)]
    return statistics.median(statistics.mean(times) / pairs for times in rounds)


def _added_start_us(env: dict[str, str]) -> float:
    program = shutil.which("true") or "/bin/true"

    def once(variables: dict[str, str]) -> int:
        start = time.perf_counter_ns()
        os.waitpid(os.posix_spawn(program, [program], variables), 0)
        return time.perf_counter_ns() - start

    return statistics.median(once(env) - once({}) for _ in range(300)) / 1000


def _hooks(directory: Path, peer: Path | None) -> dict[str, dict[str, str]]:
    limits = amvgpu.Limits((amvgpu.Device(2**30, 0),))
    (directory / "limits").write_bytes(amvgpu.render_limits(limits))
    amvgpu.create_accounts(directory / "accounts")
    hooks = {"libamvgpu": amvgpu.CONTAINER_ENV | {"LD_AUDIT": str(directory / "libamvgpu.so")}}
    if peer and (peer / "libamvgpu.so").is_file():
        hooks["HAMi's libamvgpu"] = {
            "LD_AUDIT": str(peer.absolute() / "libamvgpu.so"),
            "HIP_DEVICE_MEMORY_LIMIT_0": "1g",
            "HIP_DEVICE_MEMORY_SHARED_CACHE": str(directory / "cache"),
        }
    return {name: env | {"LIBHIP_LOG_LEVEL": "1"} for name, env in hooks.items()}


def run(peer: Path | None) -> list[tuple[str, str, str]]:
    """Rows of (what, measured, target). If `peer` holds a libamvgpu.so, that is measured too."""
    rows = []
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        build.compile_library(directory / "libamvgpu.so")
        probe = _build_probe(directory)
        bare = _pair_ns(probe, {}, 1, 1)
        for hook, env in _hooks(directory, peer).items():
            target = "≤ 1 µs" if hook == "libamvgpu" else ""
            for case, members, busy in CASES:
                added = (_pair_ns(probe, env, members, busy) - bare) / 1000
                rows.append((f"{hook}: added to malloc + free, {case}", f"{added:.2f} µs", target))
            start = _added_start_us(env)
            rows.append((f"{hook}: added to starting a process without HIP", f"{start:.0f} µs", ""))
    return rows
