"""amdgpuctl sim."""

import signal
from argparse import Namespace
from contextlib import suppress
from pathlib import Path

from amdcore.errors import BadInput
from amdgpuctl import arguments


def register(commands: arguments.Commands) -> None:
    sim = arguments.group(commands, "sim", "simulate a node with GPUs")
    arguments.command(sim, "list", "list the built-in nodes", list_nodes, query=True)
    added = arguments.command(sim, "run", "keep a simulated node running under --host-root", run)
    added.add_argument(
        "source", metavar="NODE", help="a built-in node, a description file or a capture"
    )
    added.add_argument("--fuse", action="store_true", help="answer with real errnos; needs FUSE")
    added.add_argument("--no-kubelet", action="store_true", help="for use with a real kubelet")
    added = arguments.command(
        sim, "do", "change a running simulation; alone, lists the actions", do
    )
    added.add_argument("words", metavar="ACTION", nargs="*")


def _root(chosen: Namespace) -> Path:
    if not chosen.host_root or Path(chosen.host_root).resolve() == Path("/"):
        raise BadInput("a simulation needs a directory of its own: give --host-root DIR")
    return Path(chosen.host_root).absolute()


def list_nodes(chosen: Namespace) -> int:
    from amdgpuctl import output
    from amdsim import description, node

    about = {name: node.load(name).about for name in description.built_in()}
    if chosen.output == "json":
        output.as_json(about)
    else:
        output.table(("NODE", "ABOUT"), about.items())
    return 0


def run(chosen: Namespace) -> int:
    from shlex import quote

    from amdsim import control, node, simulation

    root, machine = _root(chosen), node.load(chosen.source)
    with (
        simulation.simulate(machine, root, kubelet=not chosen.no_kubelet, fuse=chosen.fuse) as sim,
        control.serving(sim),
    ):
        flag = f"--host-root {quote(str(root))}"
        tries = (
            f"amdgpu-plugin {flag}",
            f"amdgpuctl status {flag}",
            f"amdgpuctl sim do admit my-pod 1 {flag}",
        )
        with suppress(KeyboardInterrupt):
            print(
                f"The simulated node is ready in {root}; Ctrl-C ends it. Try:",
                *tries,
                sep="\n  ",
                flush=True,
            )
            while True:
                signal.pause()
    return 0


def do(chosen: Namespace) -> int:
    from amdgpuctl import output
    from amdsim import control, verbs

    if chosen.words:
        print(output.printable(control.send(_root(chosen), chosen.words), lines=True))
    else:
        output.table(("ACTION", "EFFECT"), verbs.describe().items())
    return 0
