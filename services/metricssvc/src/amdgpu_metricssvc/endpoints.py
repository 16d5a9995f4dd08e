"""The gRPC API's other addresses: the exporter's socket, and TCP with TLS."""

import asyncio
from collections.abc import Callable
from pathlib import Path

import grpc

from amdcore import logs, sockets
from amdcore.errors import BadInput, Failure
from amdgpu_metricssvc import servicer
from amdgpu_metricssvc.servicer import MetricsServicer
from amdgpu_metricssvc.settings import MetricsSettings

log = logs.get(__name__)
_LOOK = 2.0
_PEM_LIMIT = 1 << 20
_TCP_OPTIONS = (("grpc.max_receive_message_length", 64 << 10), ("grpc.so_reuseport", 0))


def _add(api: MetricsServicer, server: grpc.aio.Server) -> None:
    from grpc_reflection.v1alpha import reflection

    api.add_to(server)
    reflection.enable_server_reflection((servicer.NAME, reflection.SERVICE_NAME), server)


async def stand_in(path: Path, api: MetricsServicer, wanted: Callable[[], bool]) -> None:
    """Serves on the exporter's socket whenever no live exporter does."""
    listener: sockets.Listener | None = None
    was_free = True
    try:
        while True:
            if listener and not (listener.owns_path and wanted()):
                await listener.stop()
                listener = None
            # An exporter that restarts removes the file before it binds, so one look is too few.
            free = not listener and wanted() and not sockets.is_served(path)
            if free and was_free:
                listener = await _take(path, api)
            elif not listener and not free and wanted():
                log.standing("socket", "AMD's exporter serves its socket", path=path)
            was_free = free
            await asyncio.sleep(_LOOK)
    finally:
        if listener:
            await listener.stop()


async def _take(path: Path, api: MetricsServicer) -> sockets.Listener | None:
    try:
        path.parent.mkdir(mode=0o755, parents=True, exist_ok=True)
        listener = sockets.Listener(path, lambda server: _add(api, server))
        await listener.start()
    except OSError as error:
        advice = "mount that directory writable, or set --metrics-exporter-socket=false"
        log.standing("socket", f"cannot serve on {path}; {advice}", errno=error.errno)
        return None
    log.standing("socket", None)
    log.info("serving on the exporter's socket", path=path)
    return listener


async def on_tcp(
    address: tuple[str, int], settings: MetricsSettings, api: MetricsServicer
) -> grpc.aio.Server:
    credentials, (host, port) = _credentials(settings), address
    server = grpc.aio.server(options=_TCP_OPTIONS)
    _add(api, server)
    target = f"[{host or '::'}]:{port}" if ":" in host or not host else f"{host}:{port}"
    try:
        port = server.add_secure_port(target, credentials)
    except RuntimeError:
        raise Failure(f"cannot listen on {target}; change --metrics-grpc-listen") from None
    await server.start()
    log.info("serving gRPC with TLS", port=port)
    return server


def _credentials(settings: MetricsSettings) -> grpc.ServerCredentials:
    import ssl

    cert, key = settings.metrics_tls_cert, settings.metrics_tls_key
    if not (cert and key):
        raise BadInput("--metrics-grpc-listen needs --metrics-tls-cert and --metrics-tls-key")
    authority = settings.metrics_tls_client_ca
    pair, roots = (_pem(key), _pem(cert)), _pem(authority) if authority else None
    # grpcio would only say that it cannot bind.
    check = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        check.load_cert_chain(cert, key, password="")
    except OSError:
        raise BadInput(f"{cert} and {key} are not a PEM certificate and its plain key") from None
    try:
        if authority:
            check.load_verify_locations(authority)
    except OSError:
        raise BadInput(f"{authority} holds no PEM certificate") from None
    return grpc.ssl_server_credentials([pair], roots, require_client_auth=roots is not None)


def _pem(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(_PEM_LIMIT + 1)
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}") from None
    if len(content) > _PEM_LIMIT:
        raise BadInput(f"{path}: larger than the limit of {_PEM_LIMIT >> 20} MiB")
    return content
