"""Answers partition writes on plain files, which works everywhere.

A plain file cannot refuse a write, so a refusal shows as the old content coming back.
"""

import os
import select
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from asyncinotify import Inotify, Mask

from amdsim import partitioning
from amdsim.machine import SimGpu
from amdsim.node import Node

_POLL, _POLL_WITHOUT_INOTIFY = 0.5, 0.05
_GATHER = 0.03  # writes to several GPUs then cost one rendering of KFD's topology


@contextmanager
def answering(node: Node) -> Iterator[None]:
    with ExitStack() as stack:
        inotify = None
        with suppress(OSError):
            inotify = stack.enter_context(Inotify(sync_timeout=0))
        stop = os.eventfd(0)
        stack.callback(os.close, stop)
        thread = threading.Thread(target=_watch, args=(node, inotify, stop), daemon=True)
        thread.start()
        stack.callback(thread.join)
        stack.callback(os.eventfd_write, stop, 1)
        yield


def _watch(node: Node, inotify: Inotify | None, stop: int) -> None:
    poller = select.poll()
    for descriptor in (stop, *([inotify.fd] if inotify else [])):
        poller.register(descriptor, select.POLLIN)
    while True:
        # Each time, since a GPU's directory goes when it falls off the bus.
        for gpu in node.machine.gpus:
            with suppress(OSError):
                if inotify and gpu.model.modes:
                    inotify.add_watch(node.root / gpu.directory, Mask.CLOSE_WRITE)
        if any(_writes(node)):
            _answer(node)
        ready = dict(poller.poll(1000 * (_POLL if inotify else _POLL_WITHOUT_INOTIFY)))
        if stop in ready:
            return
        while ready and inotify:
            while inotify.sync_get():
                pass
            ready = {fd: event for fd, event in poller.poll(1000 * _GATHER) if fd != stop}


def _answer(node: Node) -> None:
    with node.changing() as machine:
        for gpu, name, text in list(_writes(node)):
            with suppress(OSError):
                partitioning.write(machine, gpu, name, text)
            node.tree.forget(f"{gpu.directory}/{name}")


def _writes(node: Node) -> Iterator[tuple[SimGpu, str, str]]:
    for gpu in node.machine.gpus:
        for name in (partitioning.COMPUTE, partitioning.MEMORY):
            ours = node.tree.written(f"{gpu.directory}/{name}")
            text = _read(f"{node.root}/{gpu.directory}/{name}") if isinstance(ours, str) else ""
            if text and text != ours:
                yield gpu, name, text


def _read(path: str) -> str:
    """Empty also between a shell's truncation and its write."""
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as file:
            return (file.read(4096) or b"").decode(errors="replace")
    except OSError:
        return ""
