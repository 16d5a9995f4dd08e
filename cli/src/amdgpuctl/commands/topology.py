"""amdgpuctl topology."""

from argparse import Namespace

from amdgpuctl import arguments


def register(commands: arguments.Commands) -> None:
    arguments.command(commands, "topology", "show the links between the GPUs", run, query=True)


def run(chosen: Namespace) -> int:
    from amdcore.driver.scan import Scanner
    from amdgpuctl import output, topology_view

    topology = topology_view.describe(Scanner(arguments.host(chosen)).scan())
    (output.as_json if chosen.output == "json" else topology_view.show)(topology)
    return int(bool(topology["problems"]))
