"""pods/exec for the stand-in API server: a local process, behind Kubernetes' WebSocket protocol."""

import base64
import hashlib
import json
import struct
import subprocess
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from io import BufferedIOBase
from typing import Any

_GUID = b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
_BINARY, _CLOSE = 0x82, 0x88
_STDOUT, _STDERR, _STATUS = 1, 2, 3


def handshake(key: str) -> dict[str, str]:
    return {
        "Upgrade": "websocket",
        "Connection": "Upgrade",
        "Sec-WebSocket-Protocol": "v4.channel.k8s.io",
        "Sec-WebSocket-Accept": base64.b64encode(
            hashlib.sha1(key.encode() + _GUID).digest()
        ).decode(),
    }


def run(
    command: Sequence[str], env: Mapping[str, str], incoming: BufferedIOBase, out: BufferedIOBase
) -> None:
    """Until the process ends. It is killed if the client leaves first."""
    lock, pipe = threading.Lock(), subprocess.PIPE

    def send(channel: int, data: bytes) -> None:
        size = len(data) + 1
        length = struct.pack(">B", size) if size < 126 else struct.pack(">BH", 126, size)
        with lock, suppress(OSError):
            out.write(bytes([_BINARY]) + length + bytes([channel]) + data)

    def relay(channel: int, stream: Any) -> None:
        while data := stream.read(32 << 10):
            send(channel, data)

    def feed(process: Any) -> None:
        with suppress(OSError, ValueError, struct.error):
            while (data := _receive(incoming)) is not None:
                process.stdin.write(data[1:])
        process.kill()

    with subprocess.Popen(command, 0, env=env, stdin=pipe, stdout=pipe, stderr=pipe) as process:
        feeding = threading.Thread(target=feed, args=(process,), daemon=True)
        errors = threading.Thread(target=relay, args=(_STDERR, process.stderr), daemon=True)
        feeding.start()
        errors.start()
        relay(_STDOUT, process.stdout)
        errors.join()
    status: dict[str, object] = {"status": "Success"}
    if process.returncode:
        causes = [{"reason": "ExitCode", "message": str(process.returncode % 256)}]
        status = {"status": "Failure", "reason": "NonZeroExitCode", "details": {"causes": causes}}
    send(_STATUS, json.dumps(status).encode())
    with suppress(OSError):
        out.write(bytes([_CLOSE, 0]))
    feeding.join()


def _receive(incoming: BufferedIOBase) -> bytes | None:
    kind, size = struct.unpack("BB", incoming.read(2))
    size &= 0x7F
    if size >= 126:
        size = int.from_bytes(incoming.read(2 if size == 126 else 8))
    mask = incoming.read(4)
    data = bytes(byte ^ mask[n % 4] for n, byte in enumerate(incoming.read(size)))
    return None if kind == _CLOSE else data
