"""The simulated driver's answers to partition writes."""

import errno
import os

import pytest

from amdcore.errors import Failure
from amdsim import fuse_driver, node, partitioning, verbs
from amdsim.partitioning import COMPUTE, MEMORY, MOUNT, Driver, Partitioning
from amdsim.simulation import simulate
from amdsim.waiting import until, until_equal


def file(sim, index, name=COMPUTE):
    return sim.node.root / sim.node.gpu(index).directory / name


def errno_of(action, *arguments):
    try:
        action(*arguments)
    except OSError as error:
        return error.errno
    return 0


def test_a_plain_file_takes_a_write_or_gets_its_content_back(root):
    with simulate(node.load("mi300x-pair"), root, kubelet=False) as sim:
        verbs.perform(sim, ["start-process", "1"])
        file(sim, 0).write_text("cpx")
        file(sim, 1).write_text("CPX\n")
        until_equal(lambda: [file(sim, n).read_text() for n in (0, 1)], ["CPX\n", "SPX\n"])
        until_equal(lambda: len(os.listdir(root / "sys/class/kfd/kfd/topology/nodes")), 11)
        file(sim, 0, MEMORY).write_text("NPS2\n")
        until(lambda: len(sim.node.machine.part(Driver).writes) == 3, "the answer")
        until_equal(file(sim, 0, MEMORY).read_text, "NPS1\n")
        with pytest.raises(Failure, match="in use"):
            verbs.perform(sim, ["reload-driver"])
        verbs.perform(sim, ["end-process", "4001"])
        verbs.perform(sim, ["reload-driver"])
        assert file(sim, 1).read_text() + file(sim, 1, MEMORY).read_text() == "DPX\nNPS2\n"


@pytest.mark.parametrize("kernel", ["6.12", "7.2"])
def test_fuse_gives_each_kernels_errnos(root, kernel):
    if obstacle := fuse_driver.obstacle():
        pytest.skip(f"real errnos were not tested: {obstacle}")
    machine, old = node.load("mi300x-pair"), kernel == "6.12"
    machine.kernel = kernel
    with simulate(machine, root, kubelet=False, fuse=True) as sim:
        verbs.perform(sim, ["start-process", "1"])
        busy = [errno_of(file(sim, 1).write_text, word) for word in ("spx", "TPX", "x", "CPX")]
        assert busy == [0, errno.EINVAL, errno.EINVAL, errno.EBUSY]
        assert errno_of(file(sim, 0).write_text, "CPX") == (errno.EBUSY if old else 0)
        assert errno_of(file(sim, 0, MEMORY).write_text, "NPS4") == (errno.EACCES if old else 0)
        assert file(sim, 0, MEMORY).read_text() == "NPS1\n"

        sim.node.gpu(0).part(Partitioning).resetting = True
        assert errno_of(file(sim, 0).read_text) == errno.EPERM
        verbs.perform(sim, ["refuse-kfd"])
        nodes = root / "sys/class/kfd/kfd/topology/nodes"
        reads = [errno_of((nodes / f"{n}/properties").read_text) for n in range(4)]
        assert reads == [0, 0, errno.EPERM, errno.EPERM]
    assert not os.path.ismount(root / MOUNT)


def test_unloading_and_loading_the_driver_is_a_reload(root):
    with simulate(node.load("mi300x-pair"), root, kubelet=False) as sim:
        with sim.node.changing() as machine:
            partitioning.write(machine, sim.node.gpu(0), MEMORY, "NPS4")
        verbs.perform(sim, ["load-driver"])
        assert file(sim, 1, MEMORY).read_text() == "NPS1\n"
        verbs.perform(sim, ["unload-driver"])
        verbs.perform(sim, ["load-driver"])
        assert file(sim, 1).read_text() + file(sim, 1, MEMORY).read_text() == "CPX\nNPS4\n"
