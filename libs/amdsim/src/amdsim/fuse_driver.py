"""Answers partition writes at once and with the driver's errnos, through FUSE.

Only the files that need it become links into the mount; the rest of the tree stays plain and quick.
"""

import errno
import json
import os
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path

from amdcore.errors import Failure
from amdsim import partitioning
from amdsim.files import partitions, refusals
from amdsim.machine import Machine
from amdsim.node import Node
from amdsim.partitioning import Driver, Partitioning
from amdsim.waiting import until


@cache
def obstacle() -> str | None:
    """Why FUSE cannot be used on this machine; None when it can."""
    with tempfile.TemporaryDirectory() as root:
        try:
            with answering(Node(Machine(), Path(root))):
                return None
        except Failure as failure:
            return str(failure)


@contextmanager
def answering(node: Node) -> Iterator[None]:
    mount = node.root / partitioning.MOUNT
    mount.mkdir(exist_ok=True)
    with ExitStack() as stack:
        ours, theirs = map(stack.enter_context, socket.socketpair())
        errors = stack.enter_context(tempfile.TemporaryFile())
        # A process of its own: one that is killed while it reads its own mount can never exit.
        server = subprocess.Popen(
            [sys.executable, "-m", "amdsim.fuse_server", str(mount), str(theirs.fileno())],
            stdin=subprocess.PIPE,
            stderr=errors,
            pass_fds=(theirs.fileno(),),
            start_new_session=True,
        )
        theirs.close()
        thread = threading.Thread(target=_serve, args=(node, ours), daemon=True)
        thread.start()
        stack.callback(thread.join)
        stack.enter_context(server)  # closing its input makes it unmount and exit
        until(lambda: os.path.ismount(mount) or server.poll() is not None, "the FUSE mount")
        if server.poll() is not None:
            errors.seek(0)
            said = errors.read().decode(errors="replace").strip().rpartition("\n")[2]
            raise Failure(f"FUSE needs /dev/fuse, the fuse3 package and mfusepy ({said})")
        _switch(node, True)
        stack.callback(_switch, node, False)
        yield


def _switch(node: Node, on: bool) -> None:
    with node.changing() as machine:
        machine.part(Driver).fuse = on


def _serve(node: Node, connection: socket.socket) -> None:
    with suppress(ConnectionError), connection.makefile("rb") as requests:
        for line in requests:
            try:
                answer = [0, _answer(node, *json.loads(line))]
            except OSError as error:
                answer = [error.errno or errno.EIO, None]
            connection.sendall(json.dumps(answer).encode() + b"\n")


def _answer(node: Node, operation: str, path: str, text: str) -> object:
    """`kind` gives directory, writable or readable; `read`, the content."""
    machine, (bdf, _, name) = node.machine, path.strip("/").partition("/")
    if bdf in refusals.ERRNOS:
        if operation != "kind":
            raise OSError(refusals.ERRNOS[bdf], path)
        return "readable"
    gpu = next((gpu for gpu in machine.gpus if gpu.bdf == bdf and gpu.slots), None)
    files = partitions.answering(machine, gpu) if gpu else {}
    if not bdf or (gpu and name in ("", os.path.dirname(partitioning.SELECTOR))):
        return "directory"
    if gpu is None or name not in files:
        raise OSError(errno.ENOENT, path)
    if operation == "kind":
        return "writable" if partitioning.is_writable(machine, gpu, name) else "readable"
    if operation == "write":
        with node.changing():
            partitioning.write(machine, gpu, name, text)
    elif gpu.part(Partitioning).resetting:
        raise OSError(errno.EPERM, path)
    return f"{files[name]}\n"
