"""Runs amdgpuctl in a node's own pod."""

import json
import sys
from argparse import Namespace
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from amdcore import documents
from amdcore.errors import BadInput, Failure
from amdcore.kube import Api, Json
from amdgpuctl import output
from amdgpuctl.fleet import cluster, pod_exec
from amdgpuctl.fleet.pod_exec import Container, Sink
from amdgpuctl.fleet.relay import Lines, harmless

T = TypeVar("T")
SELECTOR = "app.kubernetes.io/name=amdgpu-k8s"
# The plugin's has the most mounts. metricssvc's is left out, as it may not read KFD.
_CONTAINERS = ("plugin", "health", "partitioner")
_ANSWER_LIMIT = 64 << 20


def pods(api: Api, node: str | None = None) -> dict[str, list[Json]]:
    """Ours, by node. Anyone can give a pod the label, but few may make it privileged."""
    query = {"labelSelector": SELECTOR} | (
        {"fieldSelector": f"spec.nodeName={node}"} if node else {}
    )
    found: dict[str, list[Json]] = {}
    for pod in api.items(cluster.path("pods"), query):
        containers = pod["spec"].get("containers") or ()
        if any((c.get("securityContext") or {}).get("privileged") for c in containers):
            found.setdefault(pod["spec"].get("nodeName", ""), []).append(pod)
    return found


def container(node: str, candidates: Sequence[Json], command: str) -> Container:
    if not candidates:
        raise Failure(
            f"{node} has no pod with the label {SELECTOR}; check the DaemonSet's nodeSelector "
            "and tolerations"
        )
    # Only the partitioner's container has its profiles and settings.
    names = ("partitioner",) if command == "partition" else _CONTAINERS
    for name in names:
        for pod in sorted(candidates, key=lambda pod: "deletionTimestamp" in pod["metadata"]):
            for status in (pod.get("status") or {}).get("containerStatuses") or ():
                if status["name"] == name and "running" in status.get("state", {}):
                    return Container(pod["metadata"]["namespace"], pod["metadata"]["name"], name)
    first = candidates[0]["metadata"]
    raise Failure(
        f"the {names[0]} container does not run on {node}; see "
        f"`kubectl describe pod -n {first['namespace']} {first['name']}`"
    )


@dataclass(frozen=True)
class Remote:
    api: Api
    node: str
    container: Container

    def run(
        self,
        words: Sequence[str],
        out: Sink,
        err: Sink,
        env: Sequence[str] = (),
        profiles: Path | None = None,
    ) -> int:
        """`profiles` is a file of this machine, which is sent along."""
        command, content = ["env", "PYTHONUNBUFFERED=1", *env, "amdgpuctl", *words], b""
        if profiles:
            content = _read(profiles)
            command.insert(
                command.index("--") if "--" in command else len(command), "--profiles=/dev/stdin"
            )
            command = ["sh", "-c", f'head -c {len(content)} | "$@"', "sh", *command]
        return pod_exec.run(self.api, self.container, command, out, err, content)

    def collect(self, words: Sequence[str], profiles: Path | None = None) -> bytes:
        """The output of a command that has some even when it finds a problem."""
        out, err = bytearray(), bytearray()

        def bounded(buffer: bytearray) -> Sink:
            def add(data: bytes) -> None:
                buffer.extend(data)
                if len(buffer) > _ANSWER_LIMIT:
                    raise Failure(f"{self.node} answers with more than {_ANSWER_LIMIT >> 20} MiB")

            return add

        code = self.run(words, bounded(out), bounded(err), profiles=profiles)
        if code > 1 or not out:
            raise self.failure(code, err)
        return bytes(out)

    def failure(self, code: int, err: bytes | bytearray) -> Failure:
        last = err.decode(errors="replace").strip().rpartition("\n")[2]
        return Failure(
            f"on {self.node}: {last.removeprefix('amdgpuctl: ') or f'exit status {code}'}"
        )

    def query(
        self, words: Sequence[str], use: Callable[[Json], T], profiles: Path | None = None
    ) -> T:
        return self.understand(self.collect([*words, "--output=json"], profiles), use)

    def understand(self, text: str | bytes, use: Callable[[Json], T]) -> T:
        try:
            return use(json.loads(text))
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            raise Failure(
                f"{self.node}'s answer is not understood; use the amdgpuctl of its release"
            ) from None


def _read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(documents.SIZE_LIMIT + 1)
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}") from None


def reach(chosen: Namespace) -> Remote:
    api = cluster.connect(chosen)
    candidates = pods(api, chosen.node).get(chosen.node, [])
    if not candidates:
        cluster.node(api, chosen.node)  # a misspelt name is the likelier cause
    return Remote(api, chosen.node, container(chosen.node, candidates, chosen.path[0]))


def forward(chosen: Namespace, words: Sequence[str]) -> int:
    terminal = output.console()
    colour = terminal.color_system is not None and not terminal.no_color
    env = [f"{output.WIDTH_VARIABLE}={terminal.width}", *["FORCE_COLOR=1"] * colour]
    out = Lines(lambda line: print(harmless(line, colour), flush=True))
    err = Lines(lambda line: print(harmless(line, False), file=sys.stderr, flush=True))
    try:
        return reach(chosen).run(words, out, err, env, getattr(chosen, "profiles", None))
    finally:
        out.flush()
        err.flush()
