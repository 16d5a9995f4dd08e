"""The command line's grammar.

Each module in `commands` adds its own part with `register(commands)`, and can then add to
another's with `extend(commands)`. Those modules import what they need only when they run, which
keeps --help quick.
"""

import argparse
import os
import pkgutil
import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import TypeAlias, TypeVar

from amdcore.errors import BadInput
from amdcore.host import Host
from amdgpuctl import routing

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"
T = TypeVar("T")
Run = Callable[[argparse.Namespace], int]


def parser() -> argparse.ArgumentParser:
    from amdgpuctl import commands

    as_plugin = Path(sys.argv[0]).name == "kubectl-amdgpu"
    root = argparse.ArgumentParser(
        prog="kubectl amdgpu" if as_plugin else "amdgpuctl",
        description="Looks at and operates AMD GPUs under Kubernetes. amdgpuctl works on this "
        "machine and `kubectl amdgpu` on the cluster, unless a flag says otherwise.",
        allow_abbrev=False,
        epilog="Exit status: 0 fine, 1 a problem was found, 2 wrong use.",
    )
    _add_host_root(root)
    root.set_defaults(host_root=os.environ.get("AMDGPU_HOST_ROOT") or None, as_plugin=as_plugin)
    subcommands = root.add_subparsers(title="commands", metavar="COMMAND", required=True)
    found = pkgutil.iter_modules(commands.__path__, f"{commands.__name__}.")
    modules = [import_module(module.name) for module in found]
    for step in ("register", "extend"):
        for module in modules:
            if hasattr(module, step):
                getattr(module, step)(subcommands)
    routing.add_flags(root)
    return root


def group(commands: Commands, name: str, help: str) -> Commands:
    added = commands.add_parser(name, help=help, description=help, allow_abbrev=False)
    _add_host_root(added)
    return added.add_subparsers(title="commands", metavar="COMMAND", required=True)


def command(
    commands: Commands, name: str, help: str, run: Run, *, query: bool = False
) -> argparse.ArgumentParser:
    """`run` returns the exit status. A query takes `-o json`."""
    added = commands.add_parser(name, help=help, description=help, allow_abbrev=False)
    added.set_defaults(run=run)
    _add_host_root(added)
    if query:
        added.add_argument("-o", "--output", choices=("table", "json"), default="table")
    return added


def below(commands: Commands, name: str) -> Commands:
    """The commands of a group that another module has made."""
    actions = commands.choices[name]._actions
    return next(action for action in actions if isinstance(action, argparse._SubParsersAction))


def checked(parse: Callable[[str], T]) -> Callable[[str], T]:
    """An argument's `type`, whose ValueError is shown as it is."""

    def convert(text: str) -> T:
        try:
            return parse(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return convert


@checked
def count(text: str) -> int:
    from amdcore import values

    return values.count(text)


@checked
def period(text: str) -> float:
    from amdcore import values

    if not 0.1 <= (seconds := values.seconds(text)) <= 1e7:
        raise ValueError(f"expected from 0.1 seconds to 100 days, not {text!r}")
    return seconds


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
