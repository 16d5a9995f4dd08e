"""Brings one sample after another, from this machine or from a node."""

import itertools
import time
from argparse import Namespace
from collections.abc import Callable

from amdgpuctl import arguments
from amdgpuctl.top.sample import Json, Sampler

# A runtime may keep an exec running after its client has left, so each one ends by itself.
_EXEC_SECONDS = 120


def from_here(chosen: Namespace, count: int, show: Callable[[Json], None]) -> None:
    sampler = Sampler(arguments.host(chosen))
    for number in range(count) if count else itertools.count():
        time.sleep(chosen.interval if number else 0)
        show(sampler.take())


def from_node(chosen: Namespace, count: int, show: Callable[[Json], None]) -> None:
    from amdgpuctl.fleet import relay, remote

    there, most = remote.reach(chosen), max(int(_EXEC_SECONDS / chosen.interval), 1)
    for done in range(0, count, most) if count else itertools.count():
        time.sleep(chosen.interval if done else 0)
        batch, err = min(count - done, most) if count else most, bytearray()
        words = ("top", "--output=json", f"--interval={chosen.interval}", f"--count={batch}")
        if code := there.run(
            words, relay.Lines(lambda line: there.understand(line, show)), err.extend
        ):
            raise there.failure(code, err)
