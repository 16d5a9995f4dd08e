"""What the demo's scenes share: a simulated node, services on it, and a way to narrate."""

from contextlib import ExitStack
from pathlib import Path

from amdcore.host import Host
from amdgpuctl import local, output, status_view
from amdsim import node
from amdsim.launch import Running
from amdsim.simulation import simulate


class Stage:
    def __init__(self, root: Path, description: str, cleanup: ExitStack) -> None:
        simulation = cleanup.enter_context(simulate(node.load(description), root))
        self.host, self.node, self.kubelet = Host(root), simulation.node, simulation.kubelet
        self.services: list[Running] = []
        self._cleanup = cleanup

    def start(self, name: str, *flags: object) -> Running:
        self.services.append(self._cleanup.enter_context(Running(name, self.host.root, *flags)))
        return self.services[-1]

    def heading(self, text: str) -> None:
        output.line()
        output.line(text, "bold cyan")

    def show_allocatable(self) -> None:
        offered = sorted(self.kubelet.allocatable().items())
        output.line("Allocatable: " + ", ".join(f"{count} {name}" for name, count in offered))

    def show_status(self) -> None:
        status_view.show(status_view.describe(local.snapshot(self.host)))
