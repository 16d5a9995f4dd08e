"""gRPC over unix sockets, at paths of any length."""

import asyncio
import os
import socket
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from pathlib import Path

import grpc

_PATH_LIMIT = 107
MESSAGE_LIMIT = 4 << 20
# When a call meets a server that is stopping, grpcio can retry it in a loop that takes 200 MB/s.
NO_RETRIES = ("grpc.enable_retries", 0)
CHANNEL_OPTIONS = (
    NO_RETRIES,
    # Otherwise grpcio sends the percent-encoded path, which some servers refuse.
    ("grpc.default_authority", "localhost"),
    # A shared subchannel would carry one channel's back-off over to the next.
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.enable_http_proxy", 0),
)
SERVER_OPTIONS = (("grpc.max_receive_message_length", MESSAGE_LIMIT),)


@contextmanager
def reachable(path: Path) -> Iterator[str]:
    """A name for `path` that fits a socket address and a gRPC target. May raise OSError."""
    if len(os.fsencode(path)) <= _PATH_LIMIT and not set(str(path)) & set("%?#,"):
        yield str(path)
        return
    with ExitStack() as stack:
        directory = os.open(path.parent, os.O_PATH | os.O_DIRECTORY)
        stack.callback(os.close, directory)
        name = f"/proc/self/fd/{directory}/{path.name}"
        if len(name) > _PATH_LIMIT:
            import tempfile  # slow to import, and seldom needed

            link = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "s"
            link.symlink_to(path)
            name = str(link)
        yield name


def is_served(path: Path) -> bool:
    """Whether a live process listens there, as opposed to a file that a dead one left."""
    try:
        with reachable(path) as name, socket.socket(socket.AF_UNIX) as probe:
            probe.setblocking(False)
            probe.connect(name)
    except BlockingIOError:
        return True  # its backlog is full
    except OSError:
        return False
    return True


def identity(path: Path) -> tuple[int, int] | None:
    """Differs once the file has been replaced. Inode numbers alone are reused at once."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns


@asynccontextmanager
async def connect(path: Path) -> AsyncIterator[grpc.aio.Channel]:
    with reachable(path) as name:
        async with grpc.aio.insecure_channel(f"unix:{name}", CHANNEL_OPTIONS) as channel:
            yield channel


@contextmanager
def connect_blocking(path: Path) -> Iterator[grpc.Channel]:
    with reachable(path) as name, grpc.insecure_channel(f"unix:{name}", CHANNEL_OPTIONS) as channel:
        yield channel


class Listener:
    """A gRPC server on a socket file of mode 0600.

    It binds a temporary name and renames that. The socket thus appears ready and private, and
    grpcio, which unlinks its path when it stops, cannot remove a successor's socket.
    """

    def __init__(self, path: Path, add_services: Callable[[grpc.aio.Server], object]) -> None:
        self.path = path
        self._server = grpc.aio.server(options=SERVER_OPTIONS)
        self._identity: tuple[int, int] | None = None
        self._names = ExitStack()
        add_services(self._server)

    async def start(self) -> None:
        """Replaces whatever is at the path. Raises OSError."""
        temporary = self.path.with_name(f".{os.urandom(4).hex()}")
        try:
            self._server.add_insecure_port(
                f"unix:{self._names.enter_context(reachable(temporary))}"
            )
            await self._server.start()
            temporary.chmod(0o600)
            self._identity = identity(temporary)
            temporary.rename(self.path)
        except (OSError, RuntimeError) as error:
            await self.stop()
            raise OSError(f"cannot listen on {self.path}: {error}") from None

    @property
    def owns_path(self) -> bool:
        return self._identity is not None and identity(self.path) == self._identity

    async def stop(self, grace: float | None = None) -> None:
        if self.owns_path:
            with suppress(OSError):
                self.path.unlink()
        self._identity = None
        await asyncio.shield(self._server.stop(grace))
        self._names.close()
