"""The verbs that change something: apply and forget.

Where no partitioner runs, the command becomes one for as long as it takes, with the same lock,
holds and checks.
"""

import asyncio
import logging
import os
import signal
from argparse import Namespace
from collections.abc import Callable
from dataclasses import replace

from amdcore import logs, settings
from amdcore.driver.scan import Scanner
from amdcore.errors import BadInput, Failure
from amdcore.host import Host
from amdcore.proto import holds_pb2
from amdcore.proto.holds_pb2 import PartitionRequest, PartitionStatus
from amdgpu_partitioner import requests, status
from amdgpu_partitioner.partitioner import embedded
from amdgpu_partitioner.settings import PartitionerSettings
from amdgpuctl import output
from amdgpuctl.partition import node

_STYLES = {status.SUCCESS: "green", status.FAILURE: "red"}


def show(current: PartitionStatus) -> None:
    output.line(f"{current.state}: {current.message}", _STYLES.get(current.state, ""))


def apply(host: Host, chosen: Namespace) -> int:
    profile = node.profile(host, chosen.profiles, chosen.profile)
    request = requests.local(chosen.profile, profile, os.urandom(8).hex())
    seen: list[PartitionStatus] = []

    def progress(current: PartitionStatus) -> None:
        if chosen.output != "json" and not (seen and seen[-1].message == current.message):
            show(current)
        seen.append(current)

    flags = _flags(chosen)
    if node.is_served(host):
        if flags or chosen.without_label:
            raise BadInput(
                "amdgpu-partitioner runs here and goes by its own settings; leave out "
                "--timeout, --reload-command, --without-plugin and --without-label"
            )
        with node.partitioner(host) as stub:
            for answer in stub.ApplyPartition(holds_pb2.ApplyPartitionRequest(request=request)):
                progress(answer.status)
    else:
        record = node.record(host, Scanner(host).scan())
        if record.governed and not chosen.without_label:
            raise Failure(
                f"{requests.governor(record.request)}. That is what amdgpu-partitioner saw last; "
                "if it is gone for good, give --without-label"
            )
        try:
            asyncio.run(_apply_alone(_settings(host, flags), request, progress))
        except asyncio.CancelledError:
            raise KeyboardInterrupt from None
    if chosen.output == "json":
        output.as_json(status.as_dict(seen[-1]))
    return int(seen[-1].state != status.SUCCESS)


def _flags(chosen: Namespace) -> list[str]:
    given = {
        "timeout": chosen.timeout,
        "reload-command": chosen.reload_command,
        "without-plugin": chosen.without_plugin and "true",
    }
    return [f"--partition-{name}={value}" for name, value in given.items() if value]


def _settings(host: Host, flags: list[str]) -> PartitionerSettings:
    logs.configure("amdgpuctl", "warning", "text")
    logging.getLogger("amdgpu_partitioner.outcome").disabled = True  # it is printed as progress
    own = {
        name: value for name, value in os.environ.items() if name.startswith("AMDGPU_PARTITION_")
    }
    chosen = settings.load(PartitionerSettings, flags, own)
    # Nobody will be there to restore the layout after a reboot, so no GPU should wait for that.
    return replace(chosen, host_root=host.root, partition_boot_hold=0.0)


async def _apply_alone(
    chosen: PartitionerSettings,
    request: PartitionRequest,
    progress: Callable[[PartitionStatus], None],
) -> None:
    async with embedded(chosen) as partitioner:
        await partitioner.reconciler.submit(request)
        running = asyncio.create_task(partitioner.run())

        async def watch() -> None:
            async for current in partitioner.status.watch():
                if current is None or current.request != request.id:
                    raise Failure("another request replaced this one")
                progress(current)
                if current.state != status.IN_PROGRESS:
                    return

        watching = asyncio.create_task(watch())
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, watching.cancel)
        try:
            done, _ = await asyncio.wait((running, watching), return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()
        finally:
            running.cancel()
            watching.cancel()
            await asyncio.wait((running, watching))
            await partitioner.reconciler.abandon()


def forget(host: Host, chosen: Namespace) -> int:
    async def alone() -> list[str]:
        async with embedded(replace(PartitionerSettings(), host_root=host.root)) as partitioner:
            return await partitioner.reconciler.forget_missing()

    if node.is_served(host):
        with node.partitioner(host) as stub:
            request = holds_pb2.ForgetMissingGpusRequest()
            missing = list(stub.ForgetMissingGpus(request, timeout=node.TIMEOUT).bdfs)
    else:
        missing = asyncio.run(alone())
    if chosen.output == "json":
        output.as_json({"forgotten": missing})
    else:
        output.line(f"Forgot {', '.join(missing)}." if missing else "No GPU is missing.")
    return 0
