"""The API server, as raw JSON.

The `kubernetes` package supplies credentials and connections. Its import and its generated models
are slow, so it is loaded on first use, off the event loop, and the models are never touched.
"""

import json
import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from amdcore import logs
from amdcore.deadline import off_loop
from amdcore.errors import BadInput, Failure
from amdcore.settings import Settings

log = logs.get(__name__)
Json = dict[str, Any]
MERGE_PATCH = "application/merge-patch+json"
STRATEGIC_PATCH = "application/strategic-merge-patch+json"
_TOKEN = Path("/var/run/secrets/kubernetes.io/serviceaccount/token")
_METHODS = {"create": "POST", "update": "PUT", "patch": "PATCH", "delete": "DELETE"}
_WATCH_SECONDS, _PAGE = 300, 500


class ApiError(Failure):
    """`status` is the HTTP status, or 0 when the server was not reached."""

    def __init__(self, verb: str, path: str, status: int, detail: str) -> None:
        advice = "; grant that in this account's role" if status == 403 else ""
        outcome = f"the API server answered {status}" if status else "no answer from the API server"
        super().__init__(f"cannot {verb} {_resource(path)}: {outcome} ({detail}){advice}")
        self.status = status


class Api:
    """`call` and `events` block; `request` is `call` for the event loop."""

    def __init__(self, kubeconfig: Path | str | None, context: str | None = None) -> None:
        """Without a kubeconfig it uses the pod's credentials, and never ~/.kube/config."""
        self._kubeconfig, self._context = kubeconfig, context
        self._client: Any = None
        self._lock = threading.Lock()

    async def request(self, verb: str, path: str, body: object = None, **options: Any) -> Json:
        return await off_loop(partial(self.call, verb, path, body, **options))

    def call(
        self,
        verb: str,
        path: str,
        body: object = None,
        *,
        query: Mapping[str, str] | None = None,
        patch_type: str = MERGE_PATCH,
        timeout: float = 10.0,
    ) -> Json:
        """`verb` is RBAC's: get, list, create, update, patch or delete. Raises ApiError."""
        content_type = patch_type if verb == "patch" else "application/json"
        response = self._send(verb, path, query, body, content_type, timeout)
        try:
            answer: Json = json.loads(response.data)
        except ValueError:
            raise ApiError(verb, path, 0, "its reply is not JSON") from None
        return answer

    def items(self, path: str, query: Mapping[str, str] | None = None) -> list[Json]:
        """A whole list, fetched in pages. Raises ApiError."""
        found: list[Json] = []
        asked = {"limit": str(_PAGE), **(query or {})}
        while True:
            page = self.call("list", path, query=asked, timeout=60)
            found += page.get("items") or ()
            if not (token := (page.get("metadata") or {}).get("continue")):
                return found
            asked["continue"] = token

    def events(self, path: str, query: Mapping[str, str]) -> Iterator[Json]:
        """One watch, until the server ends it. Raises ApiError."""
        query = {**query, "watch": "true", "timeoutSeconds": str(_WATCH_SECONDS)}
        response = self._send("watch", path, query, None, "application/json", _WATCH_SECONDS + 30)
        from urllib3.exceptions import HTTPError

        try:
            for line in response:
                yield json.loads(line)
        except (HTTPError, OSError, ValueError) as error:
            raise ApiError("watch", path, 0, str(error)) from None
        finally:
            response.close()
            response.release_conn()

    def client(self) -> Any:
        """The `kubernetes` package's ApiClient. Raises BadInput."""
        with self._lock:
            if self._client is None:
                from kubernetes import client, config

                configuration = client.Configuration()
                try:
                    if self._kubeconfig:
                        config.load_kube_config(
                            str(self._kubeconfig),
                            self._context,
                            configuration,
                            persist_config=False,
                        )
                    else:
                        config.load_incluster_config(configuration)
                except Exception as error:  # it lets YAML's, base64's and the OS's errors through
                    source = self._kubeconfig or "the pod's service account"
                    raise BadInput(f"cannot use {source}: {error}") from None
                self._client = client.ApiClient(configuration)
            return self._client

    def _send(
        self,
        verb: str,
        path: str,
        query: Mapping[str, str] | None,
        body: object,
        content_type: str,
        timeout: float,
    ) -> Any:
        # First, since it loads urllib3 under a lock: two threads that import it at once can fail.
        client = self.client()
        from urllib3 import Timeout
        from urllib3.exceptions import HTTPError

        headers = {
            "Accept": "application/json",
            "Content-Type": content_type,
            "User-Agent": "amdgpu-k8s",
        }
        if verb == "list":
            headers["Accept-Encoding"] = "gzip"
        try:
            # Asking each time is what picks up a rotated token.
            for entry in client.configuration.auth_settings().values():
                headers[entry["key"]] = entry["value"].strip()
            response = client.rest_client.pool_manager.request(
                _METHODS.get(verb, "GET"),
                client.configuration.host + path + (f"?{urlencode(query)}" if query else ""),
                body=None if body is None else json.dumps(body),
                headers=headers,
                timeout=Timeout(connect=min(timeout, 10), read=timeout),
                retries=False,
                preload_content=verb != "watch",
            )
            if response.status >= 300:
                raise ApiError(verb, path, response.status, _message(response.data))
        except (HTTPError, OSError) as error:
            raise ApiError(verb, path, 0, str(error)) from None
        except ApiError:
            raise
        except Exception as error:
            # Without its text, which may quote the token.
            detail = f"the credentials or the address cannot be used: {type(error).__name__}"
            raise ApiError(verb, path, 0, detail) from None
        return response


def for_service(settings: Settings) -> Api | None:
    """None when the service runs standalone."""
    in_cluster = bool(os.environ.get("KUBERNETES_SERVICE_HOST")) and _TOKEN.exists()
    if settings.kubeconfig:
        if not settings.kubeconfig.is_file():
            raise BadInput(f"--kubeconfig: {settings.kubeconfig} is not a file")
        if not settings.node_name:
            raise BadInput("--kubeconfig needs --node-name or NODE_NAME")
        return Api(settings.kubeconfig)
    if in_cluster and not settings.node_name:
        log.warning("running without the API server, because NODE_NAME is not set")
    return Api(None) if in_cluster and settings.node_name else None


def _resource(path: str) -> str:
    """A path as RBAC names it, such as `pods/eviction`."""
    parts = path.strip("/").split("/")
    parts = parts[2:] if parts[0] == "api" else parts[3:]
    if len(parts) > 2 and parts[0] == "namespaces":
        parts = parts[2:]
    return "/".join(parts[::2]) or path


def _message(body: bytes) -> str:
    with suppress(ValueError, KeyError, TypeError):
        return str(json.loads(body)["message"])
    return body[:200].decode(errors="replace")
