"""Where the profiles come from: a file that is followed, or the built-in set."""

import asyncio
from functools import partial
from pathlib import Path

from amdcore import documents, logs
from amdcore.cell import Cell
from amdcore.deadline import off_loop
from amdcore.directory_watch import DirectoryWatch
from amdcore.host import Host
from amdgpu_partitioner import profiles, status
from amdgpu_partitioner.profiles import Group, Library, Profile

log = logs.get(__name__)
_MOUNTED = Path("/etc/config-manager/config.json")
_SETTLE, _REREAD = 0.1, 10.0

# The same set as AMD's operator installs.
_BUILT_IN = {
    "default": Profile((Group("SPX", "NPS1"),)),
    "cpx_nps1_all": Profile((Group("CPX", "NPS1"),)),
    "cpx_nps4_all": Profile((Group("CPX", "NPS4"),)),
    "dpx_nps2_all": Profile((Group("DPX", "NPS2"),)),
    "qpx_nps1_all": Profile((Group("QPX", "NPS1"),)),
    "heterogeneous_example": Profile((Group("CPX", "NPS1", 2), Group("SPX", "NPS1"))),
}
_BUILT_IN_UNITS = ("amd-metrics-exporter", "gpuagent")


def location(host: Host, given: Path | None) -> Path | None:
    """None stands for the built-in profiles."""
    return given or (_MOUNTED if host.is_real and _MOUNTED.parent.is_dir() else None)


def load(path: Path | None) -> Library:
    if path is None:
        content = profiles.dump(_BUILT_IN, _BUILT_IN_UNITS).encode()
        return profiles.parse(content, "the built-in profiles")
    try:
        with path.open("rb") as file:
            return profiles.parse(file.read(documents.SIZE_LIMIT + 1), str(path))
    except OSError as error:
        return Library(
            str(path), broken=status.Refusal(status.NO_FILE, f"{path}: {error.strerror}")
        )


async def follow(path: Path, library: Cell[Library]) -> None:
    """Watches the directory, since a ConfigMap changes by a swap of symbolic links in it."""
    with DirectoryWatch(path.parent) as directory:
        while True:
            found = library.value
            faults = [found.broken, *found.profiles.values()]
            messages = [fault.message for fault in faults if isinstance(fault, status.Refusal)]
            log.standing(str(path), "; ".join(messages)[: status.MESSAGE_LIMIT] or None)
            await directory.wait(_REREAD)
            await asyncio.sleep(_SETTLE)  # an editor may be half-way through saving
            if _changed(path, found):
                library.set(await off_loop(partial(load, path)))


def _changed(path: Path, known: Library) -> bool:
    try:
        with path.open("rb") as file:
            return file.read(documents.SIZE_LIMIT + 1) != known.content
    except OSError:
        return True
