"""Gives a node the device nodes that the runtime must find in order to start a simulated GPU pod.

Each is the null device. They are all made at once, since any partition may appear later.
"""

import os
import stat
import sys
from contextlib import suppress
from pathlib import Path

NULL = os.makedev(1, 3)
MINORS = 256

dev = Path(sys.argv[1])
if (dev / "kfd").exists() and (dev / "kfd").stat().st_rdev != NULL:
    sys.exit("this node has a real AMD GPU; set simulator.enabled=false, or select other nodes")
(dev / "dri").mkdir(exist_ok=True)
os.umask(0)
names = (name for n in range(MINORS) for name in (f"dri/card{n}", f"dri/renderD{128 + n}"))
for name in ("kfd", *names):
    with suppress(FileExistsError):
        os.mknod(dev / name, stat.S_IFCHR | 0o666, NULL)
