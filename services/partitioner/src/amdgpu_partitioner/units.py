"""Stops the host's systemd units that keep GPUs open, and starts them again."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from amdcore import logs, sockets
from amdcore.deadline import off_loop
from amdcore.host import Host
from amdgpu_partitioner.journal import Journal

log = logs.get(__name__)
_SYSTEMD = "org.freedesktop.systemd1"
_TIMEOUT = 10.0


class Units:
    """A unit is recorded before it is stopped, so it comes back even after a crash."""

    def __init__(self, host: Host, socket: Path | None, journal: Journal) -> None:
        usual = (Path("/run/dbus/system_bus_socket"), Path("/var/run/dbus/system_bus_socket"))
        found = next((path for path in usual if host.is_real and path.exists()), None)
        self._socket, self._journal = socket or found, journal

    async def stop(self, names: Sequence[str]) -> None:
        active = [unit for unit, yes in (await self._each(names, _is_active)).items() if yes]
        if active:
            stopped = self._journal.record.stopped_units
            stopped.extend([unit for unit in active if unit not in stopped])
            await self._journal.commit()
            await self._each(active, partial(_order, "StopUnit"))

    async def restore(self) -> None:
        """A unit that systemd was not told about stays on record, for the next call."""
        stopped = self._journal.record.stopped_units
        told = await self._each(list(stopped), partial(_order, "StartUnit"))
        stopped[:] = [unit for unit in stopped if self._socket and unit not in told]

    async def _each(self, names: Sequence[str], act: Callable[[Any, str], bool]) -> dict[str, bool]:
        done: dict[str, bool] = {}

        def talk(socket: Path) -> None:
            from jeepney.io.blocking import open_dbus_connection

            with (
                sockets.reachable(socket) as name,
                open_dbus_connection(f"unix:path={name}") as bus,
            ):
                for unit in names:
                    done[unit] = act(bus, unit)

        if self._socket and names:
            try:
                await off_loop(partial(talk, self._socket))
                log.standing("dbus", None)
            except (OSError, ValueError) as error:
                log.standing("dbus", f"cannot reach systemd through {self._socket}: {error}")
        return done


def _call(bus: Any, path: str, interface: str, method: str, *arguments: str) -> Any:
    from jeepney import DBusAddress, new_method_call
    from jeepney.wrappers import unwrap_msg

    address = DBusAddress(path, _SYSTEMD, interface)
    message = new_method_call(address, method, "s" * len(arguments), arguments)
    return unwrap_msg(bus.send_and_get_reply(message, timeout=_TIMEOUT))[0]


def _manager(bus: Any, method: str, *arguments: str) -> Any:
    return _call(bus, "/org/freedesktop/systemd1", f"{_SYSTEMD}.Manager", method, *arguments)


def _is_active(bus: Any, unit: str) -> bool:
    from jeepney import DBusErrorResponse

    try:
        path, interface = _manager(bus, "GetUnit", unit), "org.freedesktop.DBus.Properties"
        _, state = _call(bus, path, interface, "Get", f"{_SYSTEMD}.Unit", "ActiveState")
    except DBusErrorResponse as error:
        if error.name != f"{_SYSTEMD}.NoSuchUnit":
            log.warning("cannot ask systemd", unit=unit, error=error)
        return False
    return bool(state == "active")


def _order(method: str, bus: Any, unit: str) -> bool:
    from jeepney import DBusErrorResponse

    try:
        _manager(bus, method, unit, "replace")
    except DBusErrorResponse as error:
        log.warning(f"systemd refused {method}", unit=unit, error=error)
        return False
    log.info(f"sent {method} to systemd", unit=unit)
    return True
