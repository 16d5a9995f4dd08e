"""The command line's grammar.

Each module in `commands` adds its own part with `register(commands)`. Those modules import what
they need only when they run, which keeps --help quick.
"""

import argparse
import os
import pkgutil
import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import TypeAlias

from amdcore.errors import BadInput
from amdcore.host import Host

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"
Run = Callable[[argparse.Namespace], int]


def parser() -> argparse.ArgumentParser:
    from amdgpuctl import commands

    as_plugin = Path(sys.argv[0]).name == "kubectl-amdgpu"
    root = argparse.ArgumentParser(
        prog="kubectl amdgpu" if as_plugin else "amdgpuctl",
        description="Looks at and operates AMD GPUs under Kubernetes.",
        epilog="Exit status: 0 fine, 1 a problem was found, 2 wrong use.",
    )
    _add_host_root(root)
    root.set_defaults(host_root=os.environ.get("AMDGPU_HOST_ROOT") or None)
    subcommands = root.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in pkgutil.iter_modules(commands.__path__):
        import_module(f"{commands.__name__}.{module.name}").register(subcommands)
    return root


def group(commands: Commands, name: str, help: str) -> Commands:
    added = commands.add_parser(name, help=help, description=help)
    _add_host_root(added)
    return added.add_subparsers(title="commands", metavar="COMMAND", required=True)


def command(
    commands: Commands, name: str, help: str, run: Run, *, query: bool = False
) -> argparse.ArgumentParser:
    """`run` returns the exit status. A query takes `-o json`."""
    added = commands.add_parser(name, help=help, description=help)
    added.set_defaults(run=run)
    _add_host_root(added)
    if query:
        added.add_argument("-o", "--output", choices=("table", "json"), default="table")
    return added


def host(chosen: argparse.Namespace) -> Host:
    root = Path(chosen.host_root or "/").absolute()
    if not root.is_dir():
        raise BadInput(f"--host-root: {root} is not a directory")
    return Host(root)


def _add_host_root(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--host-root",
        metavar="DIR",
        default=argparse.SUPPRESS,
        help="where the host's file system is mounted (default: /, or $AMDGPU_HOST_ROOT)",
    )
