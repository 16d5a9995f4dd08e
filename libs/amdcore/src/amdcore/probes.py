"""The HTTP side of a service: /metrics, /healthz and /readyz.

It runs on threads of its own, so /healthz can report an event loop that is stuck.
"""

import socket
import threading
from collections.abc import Callable, Iterable, Mapping
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import TCPServer
from typing import Any

from prometheus_client import CollectorRegistry, Metric, generate_latest
from prometheus_client.registry import Collector

from amdcore import logs
from amdcore.errors import Failure

log = logs.get(__name__)
Route = Callable[[], tuple[int, bytes]]
_METRICS_TYPE = "text/plain; version=0.0.4; charset=utf-8"


def render(collect: Callable[[], Iterable[Metric]]) -> bytes:
    class Families(Collector):
        def collect(self) -> Iterable[Metric]:
            return collect()

    registry = CollectorRegistry(auto_describe=False)
    registry.register(Families())
    return generate_latest(registry)


def serve(address: tuple[str, int], routes: Mapping[str, Route]) -> ThreadingHTTPServer:
    class Handler(BaseHTTPRequestHandler):
        timeout = 10  # a client that says nothing must not keep a thread

        def do_GET(self) -> None:
            path = self.path.partition("?")[0]
            try:
                status, body = routes[path]() if path in routes else (404, b"not found\n")
            except Exception:
                log.exception("cannot answer", path=path)
                status, body = 500, b"internal error\n"
            self.send_response(status)
            self.send_header("Content-Type", _METRICS_TYPE if path == "/metrics" else "text/plain")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *args: Any) -> None:
            """Probes would fill the log."""

    host, port = address
    if not host and socket.has_dualstack_ipv6():
        host = "::"

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

        def server_bind(self) -> None:
            if host == "::":
                self.socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
            TCPServer.server_bind(self)  # HTTPServer's would wait for a reverse DNS lookup

        def handle_error(self, request: Any, client_address: Any) -> None:
            log.debug("an HTTP client went away", client=client_address)

    try:
        server = Server((host, port), Handler)
    except OSError as error:
        raise Failure(f"cannot listen on {address[0]}:{port}: {error}; change --listen") from None
    # Closing the process ends it, so it never needs to wake up and look for a request to stop.
    threading.Thread(target=server.serve_forever, args=(3600,), daemon=True).start()
    log.info("serving HTTP", port=server.server_address[1])
    return server
