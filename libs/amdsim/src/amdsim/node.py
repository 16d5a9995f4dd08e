"""A simulated node on disk, and the ways in which it can change while services watch."""

import threading
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from amdcore import documents
from amdcore.errors import BadInput
from amdsim import capture, description, replay
from amdsim.files import render_all
from amdsim.machine import Machine, SimGpu, Workload
from amdsim.tree import Tree


def load(source: str | Path) -> Machine:
    """From the name of a built-in description, a description file or a capture."""
    known = description.built_in()
    path = known.get(str(source), Path(source))
    if path.is_dir():
        return capture.load(path)
    if not path.exists():
        raise BadInput(documents.unknown("node", str(source), known))
    if replay.is_archive(path):
        return replay.load(path)
    return description.parse(documents.load(path), str(path))


class Node:
    def __init__(self, machine: Machine, root: Path) -> None:
        self.machine, self.root = machine, root
        self.tree = Tree(root)
        self._lock = threading.RLock()
        self._depth = 0
        self._last_pid = 4000
        root.mkdir(parents=True, exist_ok=True)
        self.tree.sync(render_all(machine))

    @contextmanager
    def changing(self) -> Iterator[Machine]:
        """Change the machine within this; the files follow when the outermost one ends."""
        with self._lock:
            self._depth += 1
            try:
                yield self.machine
            finally:
                self._depth -= 1
                if not self._depth:
                    self.tree.sync(render_all(self.machine))

    def gpu(self, which: int | str) -> SimGpu:
        """By its place in the description, or by BDF."""
        for index, gpu in enumerate(self.machine.gpus):
            if str(which) in (str(index), gpu.bdf):
                return gpu
        if not self.machine.gpus and self.machine.files:
            raise BadInput(
                "a replayed capture shows its files as they were; its GPUs cannot change"
            )
        raise BadInput(f"no GPU {which!r}; give a BDF or an index below {len(self.machine.gpus)}")

    def unbind(self, which: int | str) -> None:
        with self.changing() as machine:
            machine.unbind(self.gpu(which))

    def unplug(self, which: int | str) -> None:
        with self.changing():
            self.unbind(which)
            self.gpu(which).on_bus = False

    def plug(self, which: int | str) -> None:
        """Puts the GPU on the bus and binds it, loading the driver if need be."""
        with self.changing() as machine:
            machine.driver_loaded = self.gpu(which).on_bus = True
            if not self.gpu(which).slots:
                machine.bind(self.gpu(which))

    def set_mode(self, which: int | str, compute: str, memory: str | None = None) -> None:
        """Changes modes behind the services' backs, as an operator's own tool would."""
        with self.changing() as machine:
            gpu = self.gpu(which)
            compute, memory = compute.upper(), memory.upper() if memory else gpu.memory
            if gpu.model.virtual or memory not in gpu.model.modes.get(compute, ()):
                raise BadInput(f"{gpu.bdf} does not support {compute}/{memory}")
            gpu.compute, gpu.memory = compute, memory
            machine.relist(gpu)

    def unload_driver(self) -> None:
        with self.changing() as machine:
            for gpu in machine.gpus:
                machine.unbind(gpu)
            machine.driver_loaded = False
            machine.workloads.clear()

    def load_driver(self) -> None:
        with self.changing() as machine:
            machine.driver_loaded = True
            for gpu in machine.gpus:
                if gpu.on_bus:
                    self.plug(gpu.bdf)

    def reboot(self) -> None:
        """A new boot id, no processes, and the compute mode that the driver chooses by itself."""
        with self.changing() as machine:
            self.unload_driver()
            machine.boot_id = str(uuid.uuid4())
            for gpu in machine.gpus:
                fitting = [
                    mode for mode, allowed in gpu.model.modes.items() if gpu.memory in allowed
                ]
                if fitting:
                    gpu.compute = (
                        "CPX" if gpu.memory == "NPS4" and "TPX" not in fitting else fitting[0]
                    )
            self.load_driver()

    def start_process(
        self,
        vram: Mapping[tuple[str, int], int],
        *,
        name: str = "python3",
        pod_uid: str | None = None,
        container: str = "main",
    ) -> int:
        """`vram` is by (BDF, partition), with 0 for a device that it may use but does not."""
        with self.changing() as machine:
            pid = self._last_pid = self._last_pid + 1
            machine.workloads[pid] = Workload(pid, dict(vram), name, pod_uid, container)
            return pid

    def end_process(self, pid: int) -> None:
        with self.changing() as machine:
            if machine.workloads.pop(pid, None) is None:
                raise BadInput(f"no process {pid}")
