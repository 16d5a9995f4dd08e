"""amdgpuctl demo."""

from argparse import Namespace

from amdgpuctl import arguments


def register(commands: arguments.Commands) -> None:
    arguments.command(commands, "demo", "run the real services on a simulated node", run)


def run(chosen: Namespace) -> int:
    from amdgpuctl import demo

    demo.play(chosen.host_root)
    return 0
