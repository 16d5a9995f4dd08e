"""The stand-in API server's HTTP side: the core group's verbs, watches, evictions and faults."""

import json
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from amdsim.apiserver import exec
from amdsim.apiserver.objects import Json, Key, Objects, Refused, matches

_SUMMARY = "amd.com/gpu-summary"
_VERBS = {"POST": "create", "PUT": "update", "PATCH": "patch", "DELETE": "delete"}


class ApiServer:
    """A context manager. It starts with one node, and writes a kubeconfig into `directory`."""

    def __init__(self, directory: Path, node_name: str = "node-1") -> None:
        self.objects = Objects()
        self.node_name, self.node_key = node_name, ("nodes", "", node_name)
        self.requests: list[tuple[str, str]] = []  # (verb, resource), as RBAC names them
        self.summaries: list[str] = []  # each one that was written
        self._writes: list[tuple[str, str]] = []
        self.forbidden: set[tuple[str, str]] = set()
        self.down = False  # drops every connection
        self.on_evict: Callable[[Key], object] = self.objects.delete  # may raise Refused(429)
        # The environment of the local process that stands for an exec, by pod and container.
        self.containers: dict[tuple[str, str], dict[str, str]] = {}
        self.objects.create(
            "nodes", "", {"metadata": {"name": node_name}, "spec": {}, "status": {}}
        )
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), _handler(self))
        self.kubeconfig = directory / "kubeconfig"
        config = {
            "current-context": "sim",
            "contexts": [{"name": "sim", "context": {"cluster": "sim", "user": "sim"}}],
            "clusters": [
                {"name": "sim", "cluster": {"server": f"http://127.0.0.1:{self._http.server_port}"}}
            ],
            "users": [{"name": "sim", "user": {"token": "sim"}}],
        }
        self.kubeconfig.write_text(json.dumps(config))
        self.flags = (f"--kubeconfig={self.kubeconfig}", f"--node-name={node_name}")

    def __enter__(self) -> "ApiServer":
        threading.Thread(target=self._http.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.down = True
        self._http.shutdown()
        self._http.server_close()

    def node(self) -> Json:
        return self.objects.get(self.node_key)

    def labels(self) -> dict[str, str]:
        return dict(self.node()["metadata"].get("labels") or {})

    def annotations(self) -> dict[str, str]:
        return dict(self.node()["metadata"].get("annotations") or {})

    def label(self, labels: dict[str, str | None]) -> None:
        self.objects.patch(self.node_key, {"metadata": {"labels": labels}})

    def events(self, reason: str | None = None) -> list[Json]:
        return [event for event in self.objects.list("events") if reason in (None, event["reason"])]

    def writes(self) -> list[tuple[str, str]]:
        """Without those of the summary alone, which come at a pace of their own."""
        return list(self._writes)

    def answer(self, method: str, url: str, body: Json, strategic: bool) -> Json | Iterator[Json]:
        address = urlsplit(url)
        query, parts = dict(parse_qsl(address.query)), address.path.split("/")[3:]
        namespace = ""
        if len(parts) > 2 and parts[0] == "namespaces":
            namespace, parts = parts[1], parts[2:]
        resource, name, sub = [*parts, "", "", ""][:3]
        verb = _VERBS.get(method) or ("get" if name else "watch" if "watch" in query else "list")
        request, key = (verb, f"{resource}/{sub}" if sub else resource), (resource, namespace, name)
        self._record(request, body)
        if request in self.forbidden:
            raise Refused(
                403, f'{resource} is forbidden: User "sim" cannot {verb} resource "{request[1]}"'
            )
        if sub == "exec":
            if (name, query["container"]) not in self.containers:
                raise Refused(400, f"container {query['container']} is not valid for pod {name}")
            words = [word for key, word in parse_qsl(address.query, True) if key == "command"]
            return {"command": words, "env": self.containers[name, query["container"]]}
        if sub == "eviction":
            self.objects.get(key)
            self.on_evict(key)
            return {"status": "Success"}
        if verb == "watch":
            return self._watch(resource, namespace, query)
        if verb == "list":
            with self.objects.changed:
                items = [
                    item for item in self.objects.list(resource, namespace) if matches(item, query)
                ]
                return {
                    "items": items,
                    "metadata": {"resourceVersion": str(len(self.objects.history))},
                }
        if verb == "create":
            return self.objects.create(resource, namespace, body)
        if verb == "patch":
            # Only the status subresource changes the status.
            return self.objects.patch(key, body if sub else body | {"status": {}}, strategic)
        if verb == "update":
            return self.objects.update(key, body)
        return self.objects.delete(key) if verb == "delete" else self.objects.get(key)

    def _record(self, request: tuple[str, str], body: Json) -> None:
        self.requests.append(request)
        text = (body.get("metadata", {}).get("annotations") or {}).get(_SUMMARY)
        if text and body == {"metadata": {"annotations": {_SUMMARY: text}}}:
            self.summaries.append(text)
        elif request[0] in _VERBS.values():
            self._writes.append(request)

    def _watch(self, resource: str, namespace: str, query: dict[str, str]) -> Iterator[Json]:
        objects = self.objects
        with objects.changed:
            since = int(query.get("resourceVersion") or 0)
            batch = [] if since else [("ADDED", item) for item in objects.list(resource, namespace)]
            since = since or len(objects.history)
        while not self.down:
            yield from (
                {"type": kind, "object": item} for kind, item in batch if matches(item, query)
            )
            with objects.changed:
                if since == len(objects.history):
                    objects.changed.wait(0.2)
                news, since = objects.history[since:], len(objects.history)
            batch = [
                (kind, item)
                for kind, k, item in news
                if k[0] == resource and namespace in ("", k[1])
            ]


def _handler(server: ApiServer) -> type[BaseHTTPRequestHandler]:
    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def respond(self) -> None:
            body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
            if server.down:
                self.close_connection = True
                return
            strategic = "strategic" in self.headers.get("Content-Type", "")
            try:
                status, answer = 200, server.answer(self.command, self.path, body, strategic)
            except Refused as refusal:
                status, answer = refusal.status, {"kind": "Status", "message": str(refusal)}
            if status == 200 and isinstance(answer, dict) and "Sec-WebSocket-Key" in self.headers:
                self.execute(answer)
                return
            with suppress(OSError):
                self.send_response(status)
                self.send_header("Content-Type", "application/json")
                self.send_header("Transfer-Encoding", "chunked")
                self.end_headers()
                for item in [answer] if isinstance(answer, dict) else answer:
                    line = json.dumps(item).encode() + b"\n"
                    self.wfile.write(b"%x\r\n%b\r\n" % (len(line), line))
                self.wfile.write(b"0\r\n\r\n")

        def execute(self, what: Json) -> None:
            self.send_response(101)
            for header in exec.handshake(self.headers["Sec-WebSocket-Key"]).items():
                self.send_header(*header)
            self.end_headers()
            self.close_connection = True
            exec.run(what["command"], what["env"], self.rfile, self.wfile)

        do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = respond

        def handle(self) -> None:
            with suppress(ConnectionError):
                super().handle()

        def log_message(self, format: str, *args: Any) -> None:
            """`ApiServer.requests` is the log."""

    return Handler
