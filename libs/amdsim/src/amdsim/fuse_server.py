"""The process behind `fuse_driver`'s mount. It passes every call on to the simulation."""

import errno
import json
import os
import signal
import socket
import stat
import sys
import threading
from typing import Any


class Relay:
    """The operations that mfusepy looks for. An OSError's errno reaches the caller."""

    use_ns = True

    def __init__(self, connection: socket.socket) -> None:
        self._connection, self._answers = connection, connection.makefile("rb")

    def _ask(self, operation: str, path: str, text: str = "") -> Any:
        self._connection.sendall(json.dumps([operation, path, text]).encode() + b"\n")
        number, answer = json.loads(self._answers.readline() or f"[{errno.ENODEV}, null]")
        if number:
            raise OSError(number, path)
        return answer

    def getattr(self, path: str, handle: int | None = None) -> dict[str, int]:
        modes = {"directory": stat.S_IFDIR | 0o755, "writable": stat.S_IFREG | 0o644}
        mode = modes.get(self._ask("kind", path), stat.S_IFREG | 0o444)
        return {"st_mode": mode, "st_nlink": 1, "st_size": 4096, "st_uid": os.getuid()}

    def open(self, path: str, flags: int) -> int:
        if flags & os.O_ACCMODE != os.O_RDONLY and self._ask("kind", path) != "writable":
            raise OSError(errno.EACCES, path)
        return 0

    def access(self, path: str, mode: int) -> int:
        return self.open(path, os.O_WRONLY if mode & os.W_OK else os.O_RDONLY)

    def truncate(self, path: str, length: int, handle: int | None = None) -> int:
        return 0

    def read(self, path: str, size: int, offset: int, handle: int) -> bytes:
        return str(self._ask("read", path)).encode()[offset : offset + size]

    def write(self, path: str, data: bytes, offset: int, handle: int) -> int:
        self._ask("write", path, data.decode(errors="replace"))
        return len(data)


def _end_with_input() -> None:
    """libfuse unmounts on SIGTERM, so no mount outlives a simulation, however that ends."""
    while os.read(0, 1):
        pass
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)


def main() -> None:
    import mfusepy

    threading.Thread(target=_end_with_input, daemon=True).start()
    relay = Relay(socket.socket(fileno=int(sys.argv[2])))
    uncached = {"attr_timeout": 0, "entry_timeout": 0, "negative_timeout": 0}
    mfusepy.FUSE(relay, sys.argv[1], foreground=True, nothreads=True, direct_io=True, **uncached)


if __name__ == "__main__":
    main()
