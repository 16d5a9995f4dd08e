"""A node and its kubelet, kept running for people to try things on."""

import fcntl
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from amdcore.errors import BadInput
from amdsim import fuse_driver, plain_driver
from amdsim.kubelet import Kubelet
from amdsim.machine import Machine
from amdsim.node import Node

_MARKER = ".amdsim"


@dataclass(frozen=True)
class Simulation:
    node: Node
    stand_in: Kubelet | None

    @property
    def kubelet(self) -> Kubelet:
        if self.stand_in is None:
            raise BadInput("this simulation runs without a kubelet")
        return self.stand_in


@contextmanager
def simulate(
    machine: Machine, root: Path, *, kubelet: bool = True, fuse: bool = False
) -> Iterator[Simulation]:
    """`root` must be new, empty or an earlier simulation's, whose services keep their state.

    With `fuse`, the driver refuses a write with its errno; without, it puts the file back.
    """
    with ExitStack() as stack:
        try:
            root.mkdir(parents=True, exist_ok=True)
            if not (root / _MARKER).exists() and _occupied(root):
                raise BadInput(f"{root} holds other files; give a new or empty directory")
            marker = stack.enter_context((root / _MARKER).open("a"))
            fcntl.flock(marker, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise BadInput(f"a simulation already runs in {root}") from None
        except OSError as error:
            raise BadInput(f"cannot use {root}: {error.strerror}") from None
        for name in ("sys", "dev", "proc"):
            shutil.rmtree(root / name, ignore_errors=True)
        node = Node(machine, root)
        stack.enter_context((fuse_driver if fuse else plain_driver).answering(node))
        yield Simulation(node, stack.enter_context(Kubelet(root)) if kubelet else None)


def _occupied(root: Path) -> bool:
    """Services that started first have made only `run` and `var`."""
    return any(path.name not in ("run", "var") for path in root.iterdir())
