"""The socket through which a running simulation is told to change: one line of JSON each way."""

import json
import socket
import socketserver
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from amdcore import sockets
from amdcore.errors import BadInput, Failure
from amdsim import verbs
from amdsim.simulation import Simulation

_LINE_LIMIT = 1 << 16


def _path(root: Path) -> Path:
    return root / "run/amdsim.sock"


@contextmanager
def serving(simulation: Simulation) -> Iterator[None]:
    class Handler(socketserver.StreamRequestHandler):
        def handle(self) -> None:
            if not (line := self.rfile.readline(_LINE_LIMIT)):
                return
            try:
                answer = [0, verbs.perform(simulation, json.loads(line))]
            except Failure as failure:
                answer = [failure.exit_code, str(failure)]
            self.wfile.write(json.dumps(answer).encode())

    path = _path(simulation.node.root)
    path.parent.mkdir(exist_ok=True)
    path.unlink(missing_ok=True)
    with sockets.reachable(path) as name, socketserver.UnixStreamServer(name, Handler) as server:
        path.chmod(0o600)
        threading.Thread(target=server.serve_forever, args=(0.2,), daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()
            path.unlink(missing_ok=True)


def send(root: Path, words: Sequence[str]) -> str:
    try:
        with sockets.reachable(_path(root)) as name, socket.socket(socket.AF_UNIX) as connection:
            connection.connect(name)
            connection.sendall(json.dumps(list(words)).encode() + b"\n")
            reply = connection.makefile().read()
    except OSError:
        raise Failure(f"no simulation runs in {root}; start one with `amdgpuctl sim run`") from None
    if not reply:
        raise Failure("the simulation did not answer; see its output")
    code, text = json.loads(reply)
    if code:
        raise (BadInput if code == BadInput.exit_code else Failure)(text)
    return str(text)
