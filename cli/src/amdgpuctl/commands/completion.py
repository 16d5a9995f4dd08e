"""amdgpuctl completion."""

from argparse import Namespace

from amdgpuctl import arguments


def register(commands: arguments.Commands) -> None:
    added = arguments.command(commands, "completion", "print a shell's completion script", run)
    added.add_argument("shell", choices=("bash", "zsh", "tcsh"))


def run(chosen: Namespace) -> int:
    import shtab

    parser = arguments.parser()
    parser.prog = "amdgpuctl"
    print(shtab.complete(parser, chosen.shell))
    return 0
