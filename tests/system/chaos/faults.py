"""What goes wrong. A fault that lasts returns the function that ends it."""

import os
import subprocess
from contextlib import contextmanager, suppress
from functools import partial

from amdcore.errors import Failure
from amdgpu_partitioner import status
from amdgpuctl import health_client, local
from amdsim.files import ras
from amdsim.tree import Hang
from amdsim.waiting import until
from tests.system.chaos.world import FLAGS

STATE_FILES = ("verdicts.json", "health.json", "holds.json", "partition.json", "grants.json")
SCHEMES = ((), ("--resource-naming-strategy=mixed",), ("--slices=2",), ("--slices=4",))


@contextmanager
def small_disk(directory):
    """Where mounting is allowed, the state directory is a file system that can really fill up."""
    directory.mkdir(parents=True)
    mount = ["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", directory]
    mounted = (
        not os.geteuid() and not subprocess.run(mount, capture_output=True, check=False).returncode
    )
    try:
        yield
    finally:
        if mounted:
            subprocess.run(["umount", "--lazy", directory], check=True)


def kill_a_service(world, rng):
    name = rng.choice(list(FLAGS))
    world.history[-1] += f" {name}"
    world.kill(name)
    return partial(world.revive, name)


def change_the_plugins_settings(world, rng):
    world.kill("plugin")
    world.plugin_flags = rng.choice(SCHEMES)
    world.history[-1] += f" {world.plugin_flags}"
    world.revive("plugin")


def restart_the_kubelet(world, rng):
    with world.pod_lock:
        world.kubelet.restart()


def cut_the_api_server(world, rng):
    world.api.down = True
    return partial(setattr, world.api, "down", False)


def fill_the_state_directory(world, rng):
    directory = world.host.state_dir
    if directory.is_mount():
        with suppress(OSError), open(directory / "filler", "ab", buffering=0) as filler:
            while filler.write(bytes(1 << 20)):
                pass
        return partial((directory / "filler").unlink, missing_ok=True)
    blockers = [directory / f".{name}.tmp" for name in STATE_FILES]
    for blocker in blockers:
        with suppress(FileExistsError):
            blocker.mkdir()
    return lambda: [blocker.rmdir() for blocker in blockers if blocker.is_dir()]


def truncate_a_state_file(world, rng):
    name = rng.choice(STATE_FILES)
    world.history[-1] += f" {name}"
    with suppress(FileNotFoundError):
        os.truncate(world.host.state_dir / name, rng.choice((0, 20)))


def hang_a_gpu(world, rng):
    gpu, name = rng.choice(world.node.machine.gpus), rng.choice(("gpu_metrics", "product_name"))
    with world.node.changing():
        gpu.files[name] = Hang()

    def answer():
        with world.node.changing():
            gpu.files.pop(name, None)

    return answer


def unplug_a_gpu(world, rng):
    gpu = rng.choice(world.node.machine.gpus)
    if not all(other.slots for other in world.node.machine.gpus):
        return None
    with world.pod_lock:
        for name in world.pods_on(gpu):
            world.end_pod(name)
        world.node.unplug(gpu.bdf)
    return partial(world.node.plug, gpu.bdf)


def change_the_profile(world, rng):
    world.api.label({status.PROFILE_LABEL: rng.choice(("whole", "halves", "split"))})


def break_or_mend_a_gpu(world, rng):
    """The counter is zeroed once the fault is known, so that only the latch keeps the GPU out."""
    gpu = world.node.gpu(0)
    if not gpu.slots or gpu.files or {"health", "plugin"} - world.services.keys():
        return
    if gpu in world.latched:
        acknowledge(world)
        return
    with world.node.changing() as machine:
        ras.errors(machine, gpu).ecc["umc", "ue"] += 1
    until(lambda: is_latched(world, gpu), "the fault to latch")
    until(lambda: refuses(world, gpu), "the plugin to hear of the fault")
    with world.pod_lock:
        world.latched.add(gpu)
    with world.node.changing() as machine:
        ras.errors(machine, gpu).ecc.clear()


def is_latched(world, gpu):
    state, live = health_client.state(world.host)
    mine = (verdict for verdict in state.verdicts.gpus if verdict.bdf == gpu.bdf)
    return live and any(reason.latched for verdict in mine for reason in verdict.reasons)


def refuses(world, gpu):
    state = local.grants(world.host)
    offers = [o for r in state.resources for o in r.offers if o.bdf == gpu.bdf] if state else []
    return offers and all("ECC" in offer.withdrawn for offer in offers) and not world.offered(gpu)


def acknowledge(world):
    def acknowledged():
        with suppress(Failure):
            return health_client.acknowledge(world.host, []) is not None

    for gpu in world.latched:
        until(lambda: health_client.state(world.host)[1], "the health service")
        if not is_latched(world, gpu):
            world.violate(f"the fault of {gpu.bdf} was forgotten")
    world.latched.clear()
    until(acknowledged, "the health service to take an acknowledgement")


FAULTS = (
    *[kill_a_service] * 3,
    *[change_the_profile] * 2,
    change_the_plugins_settings,
    restart_the_kubelet,
    cut_the_api_server,
    fill_the_state_directory,
    truncate_a_state_file,
    hang_a_gpu,
    unplug_a_gpu,
    break_or_mend_a_gpu,
)
