"""A machine's files. Each module here renders one group of them, with `render(machine)`."""

import pkgutil
from importlib import import_module

from amdsim.machine import Machine
from amdsim.tree import Content, Files

GENERATION = "sys/class/kfd/kfd/topology/generation_id"


def render_all(machine: Machine) -> Files:
    files: dict[str, Content | None] = {}
    for module in pkgutil.iter_modules(__path__):
        files |= import_module(f"{__name__}.{module.name}").render(machine)
    for gpu in machine.gpus:
        if gpu.slots:
            files |= {f"{gpu.directory}/{name}": content for name, content in gpu.files.items()}
    files |= machine.files
    # KFD lists a device once the rest of it exists, and raises its generation last of all.
    order = sorted(files, key=lambda name: (name == GENERATION, name.startswith("sys/class/kfd/")))
    return {name: content for name in order if (content := files[name]) is not None}
