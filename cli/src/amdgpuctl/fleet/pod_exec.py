"""Runs a program in a container, over the WebSocket form of pods/exec."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import urlencode

from amdcore.errors import Failure
from amdcore.kube import Api, ApiError
from amdgpuctl.fleet import cluster

Sink = Callable[[bytes], object]
_STDIN, _STDOUT, _STDERR, _STATUS = range(4)
_CHUNK, _PING_AFTER = 16 << 10, 30.0


@dataclass(frozen=True)
class Container:
    namespace: str
    pod: str
    name: str


def run(
    api: Api, where: Container, command: Sequence[str], out: Sink, err: Sink, stdin: bytes = b""
) -> int:
    """Returns the exit status. The program never sees the end of `stdin`."""
    import websocket
    from kubernetes.stream import ws_client

    path = f"{cluster.path('pods', where.pod, where.namespace)}/exec"
    query = [("container", where.name), ("stdout", "true"), ("stderr", "true")]
    query += [("stdin", "true")] * bool(stdin) + [("command", word) for word in command]
    configuration = api.client().configuration
    headers = {e["key"].lower(): e["value"] for e in configuration.auth_settings().values()}
    headers["sec-websocket-protocol"] = "v4.channel.k8s.io"
    address = f"{configuration.host}{path}?{urlencode(query, errors='replace')}"
    try:
        socket = ws_client.create_websocket(
            configuration, ws_client.get_websocket_url(address), headers
        )
    except websocket.WebSocketBadStatusException as refusal:
        detail = (refusal.resp_body or b"").decode(errors="replace")[:1000] or "no reason given"
        with suppress(ValueError, KeyError, TypeError):
            detail = json.loads(detail)["message"]
        raise ApiError("get and create", path, refusal.status_code, detail) from None
    except (websocket.WebSocketException, OSError) as error:
        raise ApiError("get and create", path, 0, str(error)) from None

    def receive() -> bytes | None:
        try:
            kind, data = socket.recv_data()
        except websocket.WebSocketTimeoutException:
            with suppress(websocket.WebSocketException, OSError):
                socket.ping()  # proxies drop a connection that is quiet while a GPU drains
            return b""
        except (websocket.WebSocketException, OSError):
            return None
        return None if kind == websocket.ABNF.OPCODE_CLOSE else bytes(data)

    status = bytearray()
    sinks: dict[int, Sink] = {_STDOUT: out, _STDERR: err, _STATUS: status.extend}
    try:
        socket.settimeout(_PING_AFTER)
        with suppress(websocket.WebSocketException, OSError):  # it may end without reading
            for start in range(0, len(stdin), _CHUNK):
                socket.send_binary(bytes([_STDIN]) + stdin[start : start + _CHUNK])
        while (data := receive()) is not None:
            if data[1:] and data[0] in sinks:
                sinks[data[0]](data[1:])
    finally:
        socket.shutdown()
    return _exit_status(where, bytes(status))


def _exit_status(where: Container, status: bytes) -> int:
    try:
        stated = json.loads(status)
        if stated["status"] == "Success":
            return 0
        if stated.get("reason") == "NonZeroExitCode":
            return int(stated["details"]["causes"][0]["message"])
        raise Failure(f"cannot run amdgpuctl in {where.pod}: {stated['message']}")
    except (ValueError, LookupError, TypeError):
        raise Failure(
            f"the connection to {where.pod} ended before the command did; "
            "it may or may not have taken effect"
        ) from None
