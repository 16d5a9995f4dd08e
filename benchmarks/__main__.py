"""Runs the benchmarks and prints one table."""

import argparse
import compileall
import os
import pkgutil
import platform
import sys
from importlib import import_module
from pathlib import Path

import benchmarks
from amdgpuctl import output


def main() -> None:
    names = [found.name for found in pkgutil.iter_modules(benchmarks.__path__)]
    modules = {name: import_module(f"benchmarks.{name}") for name in names if name != "__main__"}
    known = {name: module.run for name, module in modules.items() if hasattr(module, "run")}
    parser = argparse.ArgumentParser(prog="nox -s bench --", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(known)}")
    parser.add_argument("--peer", type=Path, help="a built ROCm/k8s-device-plugin; needs root")
    chosen = parser.parse_args()
    if unknown := set(chosen.names) - known.keys():
        parser.error(f"no benchmark {min(unknown)}; choose from {', '.join(known)}")
    for source in Path(__file__).parents[1].glob("[ls]*/*/src"):
        compileall.compile_dir(source, quiet=1)  # as an installed package has it
    rows = []
    for name in chosen.names or known:
        print(f"running {name}", file=sys.stderr)
        rows += [(name, *row) for row in known[name](chosen.peer and chosen.peer.absolute())]
    output.table(("BENCHMARK", "WHAT", "MEASURED", "TARGET"), rows)
    print(f"Simulated GPUs, {os.cpu_count()} cores, Python {platform.python_version()}")


main()
