"""The shell that every service runs in: settings, logs, its socket, probes and a clean end."""

import asyncio
import fcntl
import os
import signal
import sys
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING, Any, Generic, NoReturn

import grpc

from amdcore import logs, settings, sockets, tracing
from amdcore.cell import Cell
from amdcore.errors import BadInput, Failure
from amdcore.host import Host
from amdcore.settings import S

if TYPE_CHECKING:
    from prometheus_client import Metric

log = logs.get(__name__)
_STUCK_AFTER = 10.0


class Service(Generic[S]):
    def __init__(
        self, name: str, chosen: S, tasks: asyncio.TaskGroup, cleanup: AsyncExitStack
    ) -> None:
        self.name = name
        self.settings = chosen
        self.host = Host(chosen.host_root)
        self.cleanup = cleanup  # unwound at the end, after the tasks have been cancelled
        self.not_ready: Cell[str | None] = Cell("starting")  # the reason; None when ready
        # /metrics is made of both. They are called on an HTTP thread.
        self.collectors: list[Callable[[], Iterable[Metric]]] = []
        self.rendered_metrics: list[Callable[[], bytes]] = []
        self._tasks = tasks
        self._loop = asyncio.get_running_loop()

    def spawn(self, work: Coroutine[Any, Any, object]) -> asyncio.Task[object]:
        """Runs until the service ends. An exception ends the service, rather than half of it."""
        return self._tasks.create_task(work)

    async def serve(self, add_services: Callable[[grpc.aio.Server], object], *names: str) -> None:
        """Serves the service's own socket, with gRPC health and reflection of `names`."""
        from grpc_health.v1 import health, health_pb2, health_pb2_grpc
        from grpc_reflection.v1alpha import reflection

        status = health.aio.HealthServicer()

        def add_all(server: grpc.aio.Server) -> None:
            add_services(server)
            health_pb2_grpc.add_HealthServicer_to_server(status, server)
            listed = (*names, health.SERVICE_NAME, reflection.SERVICE_NAME)
            reflection.enable_server_reflection(listed, server)

        for name in names:
            await status.set(name, health_pb2.HealthCheckResponse.SERVING)
        listener = sockets.Listener(self.host.socket(self.name), add_all)
        try:
            await listener.start()
        except OSError as error:
            raise Failure(str(error)) from None
        self.cleanup.push_async_callback(listener.stop)

    def listen(self, address: tuple[str, int]) -> None:
        from amdcore import probes

        def metrics() -> tuple[int, bytes]:
            own = probes.render(lambda: (m for collect in self.collectors for m in collect()))
            return 200, b"".join([*(render() for render in self.rendered_metrics), own])

        def alive() -> tuple[int, bytes]:
            answered = threading.Event()
            self._loop.call_soon_threadsafe(answered.set)
            return (
                (200, b"ok\n") if answered.wait(_STUCK_AFTER) else (503, b"event loop is stuck\n")
            )

        def ready() -> tuple[int, bytes]:
            reason = self.not_ready.value
            return (200, b"ok\n") if reason is None else (503, f"{reason}\n".encode())

        probes.serve(address, {"/metrics": metrics, "/healthz": alive, "/readyz": ready})


def run(
    name: str, about: str, cls: type[S], start: Callable[[Service[S]], Awaitable[None]]
) -> NoReturn:
    """A service's `main`. `start` spawns the service's tasks, and returns."""
    command, argv = f"amdgpu-{name}", sys.argv[1:]
    if {"-h", "-help", "--help"} & set(argv):
        print(f"usage: {command} [--name=value ...]\n\n{about}\n\n{settings.describe(cls)}")
        sys.exit(0)
    if {"-version", "--version"} & set(argv):
        from importlib.metadata import version

        print(command, version("amdgpu-k8s"))
        sys.exit(0)
    try:
        chosen = settings.load(cls, argv, os.environ)
        logs.configure(name, chosen.log_level, chosen.log_format)
        claim(Host(chosen.host_root), name)
        with tracing.exporting(command, os.environ):
            asyncio.run(_run(name, chosen, start))
    except Failure as failure:
        print(f"{command}: {failure}", file=sys.stderr)
        sys.exit(failure.exit_code)
    sys.exit(0)


def claim(host: Host, name: str) -> int:
    """Each fact has one owner. The lock lasts until its descriptor or the process ends."""
    if not host.root.is_dir():
        raise BadInput(f"--host-root: {host.root} is not a directory")
    try:
        host.run_dir.mkdir(parents=True, exist_ok=True)
        lock = os.open(host.run_dir / f"{name}.lock", os.O_CREAT | os.O_RDWR, 0o600)
    except OSError as error:
        raise Failure(f"cannot write {host.run_dir}: {error.strerror}") from None
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(lock)
        raise Failure(f"another amdgpu-{name} already runs under {host.root}") from None
    return lock


class _Stop(Exception):
    """Raised within the task group, to cancel all of its tasks."""


async def _run(name: str, chosen: S, start: Callable[[Service[S]], Awaitable[None]]) -> None:
    stopping = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)

    async def begin(service: Service[S]) -> None:
        await start(service)
        if chosen.listen:
            service.listen(chosen.listen)

    try:
        async with AsyncExitStack() as cleanup, asyncio.TaskGroup() as tasks:
            tasks.create_task(begin(Service(name, chosen, tasks, cleanup)))
            await stopping.wait()
            raise _Stop
    except ExceptionGroup as group:
        if (faults := group.split(_Stop)[1]) is not None:
            raise next((f for f in faults.exceptions if isinstance(f, Failure)), faults) from None
    log.info("stopped")
