"""Every write to the driver, with its read-back. The caller holds the lock and the GPUs."""

import asyncio
import errno
import fcntl
import os
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial

from amdcore import logs
from amdcore.deadline import off_loop
from amdcore.driver import partition
from amdcore.driver.follow import InventoryFollower
from amdcore.host import Host
from amdgpu_partitioner import planning
from amdgpu_partitioner.planning import Target
from amdgpu_partitioner.settings import PartitionerSettings

log = logs.get(__name__)
BUSY, RESETTING = "the driver says that it is busy (EBUSY)", "it is being reset (EPERM)"
NOT_TAKEN = "the driver did not take the mode"
_WRITE_PATIENCE, _POLL, _OUTPUT_LIMIT = 120.0, 0.02, 400


@dataclass(frozen=True)
class Fault:
    message: str
    passing: bool = False
    broken: bool = False  # the GPU is in no known state


def fault_of(error: OSError) -> Fault:
    if error.errno in (errno.EBUSY, errno.EPERM):
        return Fault(BUSY if error.errno == errno.EBUSY else RESETTING, passing=True)
    if isinstance(error, TimeoutError):
        return Fault("the driver does not return from the write", broken=True)
    code = errno.errorcode.get(error.errno or 0, "?")
    return Fault(f"the driver answered {code} ({error.strerror})", broken=error.errno == errno.EIO)


class Hardware:
    def __init__(
        self, host: Host, settings: PartitionerSettings, follower: InventoryFollower
    ) -> None:
        self._host, self._settings, self._follower = host, settings, follower

    @contextmanager
    def lock(self) -> Iterator[int | None]:
        """None while it is taken, as by a reload command that has outlived its partitioner."""
        descriptor = os.open(self._host.run_dir / "driver.lock", os.O_CREAT | os.O_RDWR, 0o600)
        taken = None
        try:
            with suppress(BlockingIOError):
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                taken = descriptor
            yield taken
            # Only now: a cancelled reload runs on, and keeps the lock through its own descriptor.
            fcntl.flock(descriptor, fcntl.LOCK_UN)
        finally:
            os.close(descriptor)

    async def set_compute(
        self, targets: Sequence[Target], may_write: Callable[[str], bool]
    ) -> dict[str, Fault | None]:
        """By BDF, for the GPUs that were tried. All are written first, then read back together."""
        results: dict[str, Fault | None] = {}
        written: dict[Target, float] = {}
        for target in targets:
            if may_write(target.gpu.bdf):
                began = time.monotonic()
                results[target.gpu.bdf] = await self._write(target, partition.COMPUTE)
                if not results[target.gpu.bdf]:
                    written[target] = began
        deadline = time.monotonic() + self._settings.partition_readback
        while written:
            late = time.monotonic() > deadline
            inventory = await self._follower.refresh(force=late)
            for target, began in list(written.items()):
                bdf, gpu = target.gpu.bdf, inventory.gpu(target.gpu.bdf)
                if not (lacks := planning.shortfall(gpu, target.compute)):
                    took = round(time.monotonic() - began, 3)
                    log.info("compute mode set", gpu=bdf, mode=target.compute, seconds=took)
                elif await self._read(bdf, partition.COMPUTE) not in (None, target.compute):
                    results[bdf] = Fault(NOT_TAKEN, passing=True)
                elif late:
                    results[bdf] = Fault(lacks, broken=not (gpu and gpu.devices))
                else:
                    continue
                del written[target]
            await asyncio.sleep(_POLL if written else 0)
        if any(fault and fault.message not in (BUSY, RESETTING) for fault in results.values()):
            await self._follower.refresh(force=True)
        return results

    async def request_memory(self, target: Target) -> Fault | None:
        if fault := await self._write(target, partition.MEMORY):
            return fault
        # Until the reload the file must show the old mode, or it could not tell us of the reload.
        deadline = time.monotonic() + self._settings.partition_readback
        while await self._read(target.gpu.bdf, partition.MEMORY) == target.memory:
            if time.monotonic() > deadline:
                break
            await asyncio.sleep(_POLL)
        log.info("memory mode requested", gpu=target.gpu.bdf, mode=target.memory)
        return None

    async def reload(self, lock: int) -> str:
        """Runs the reload command. Returns how it failed, if it did."""
        began = time.monotonic()
        failed = await off_loop(partial(self._run_reload, lock))
        await self._follower.refresh(force=True)
        took = round(time.monotonic() - began, 3)
        log.info("ran the reload command", outcome=failed or "ok", seconds=took)
        return failed

    def _run_reload(self, lock: int) -> str:
        limit = self._settings.partition_reload_timeout
        with open(os.memfd_create("reload"), "w+b") as output:
            try:
                process = subprocess.Popen(
                    self._settings.partition_reload_command,
                    shell=True,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    pass_fds=(lock,),
                    start_new_session=True,
                )
                code = process.wait(limit)
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                with suppress(subprocess.TimeoutExpired):
                    process.wait(1)
                return f"the reload command took more than {limit:g} s"
            except OSError as error:
                return f"the reload command did not start: {error.strerror}"
            output.seek(max(output.seek(0, os.SEEK_END) - _OUTPUT_LIMIT, 0))
            said = " ".join(output.read(_OUTPUT_LIMIT).decode(errors="replace").split())
        return f"the reload command ended with status {code}: {said}".rstrip(": ") if code else ""

    async def _write(self, target: Target, name: str) -> Fault | None:
        mode = target.compute if name == partition.COMPUTE else target.memory
        write = partial(partition.write_mode, self._host, target.gpu.bdf, name, mode)
        try:
            async with asyncio.timeout(_WRITE_PATIENCE):
                await off_loop(write)
        except OSError as error:
            return fault_of(error)
        return None

    async def _read(self, bdf: str, name: str) -> str | None:
        read = partial(partition.read_mode, self._host, bdf, name)
        with suppress(TimeoutError):
            async with asyncio.timeout(self._settings.partition_readback):
                return await off_loop(read)
        return None
