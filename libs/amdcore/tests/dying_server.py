"""A program: calls a server that keeps stopping, and exits with 1 if its own memory runs away."""

import asyncio
import os
import random
import resource
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import grpc

from amdcore import sockets

CALLS, MARGIN_KIB = 2000, 64 << 10


def serve(path, parent):
    rng = random.Random(0)
    while os.getppid() == parent:
        server = grpc.server(ThreadPoolExecutor(1))
        server.add_insecure_port(f"unix:{path}")
        server.start()
        time.sleep(rng.uniform(0, 0.004))
        server.stop(None).wait()


def guard():
    def resident():
        return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() >> 10

    limit = resident() + MARGIN_KIB
    while resident() < limit:
        time.sleep(0.02)
    os._exit(1)


async def call(path):
    answered = 0
    while answered < CALLS:
        with suppress(OSError):
            async with sockets.connect(path) as channel:
                code = await channel.unary_unary("/No/Such")(b"").code()
            answered += code == grpc.StatusCode.UNIMPLEMENTED


if __name__ == "__main__":
    if sys.argv[1:]:
        serve(sys.argv[1], int(sys.argv[2]))
    else:
        server = subprocess.Popen([sys.executable, __file__, "s", str(os.getpid())])
        threading.Thread(target=guard, daemon=True).start()
        asyncio.run(call(Path("s")))
        server.kill()
