"""One budget for a container's processes and threads, whatever becomes of them."""

import fcntl
import os
import random
import re
import signal
import struct
from pathlib import Path

import pytest

from amvgpu import accounts

MIB, GIB = 2**20, 2**30
LOCK_OFFSET, TOTALS_OFFSET = 576, 584
FOR_EVER = 2**62


def word(container, offset):
    with container.accounts.open("rb") as file:
        return struct.unpack("=Q", os.pread(file.fileno(), 8, offset))[0]


def overwrite(container, offset, data):
    with container.accounts.open("r+b") as file:
        os.pwrite(file.fileno(), data, offset)


def times_asleep(probe):
    status = Path(f"/proc/{probe.pid}/status").read_text()
    return int(re.search(r"^voluntary_ctxt_switches:\s*(\d+)", status, re.MULTILINE)[1])


def stop_under_the_lock(container, probe):
    probe.send("pairs", FOR_EVER)
    while True:
        os.kill(probe.pid, signal.SIGSTOP)
        os.waitid(os.P_PID, probe.pid, os.WSTOPPED)
        if word(container, LOCK_OFFSET):
            return
        os.kill(probe.pid, signal.SIGCONT)
        while not word(container, LOCK_OFFSET):
            os.sched_yield()


@pytest.mark.parametrize("source", ["file", "environment"])
def test_two_of_three_processes_get_one_and_a_half_gib_out_of_four(container, source):
    if source == "file":
        container.grant(4 * GIB)
    probes = [container.start(HIP_DEVICE_MEMORY_LIMIT_0="4096m") for _ in range(3)]
    for probe in probes:
        probe.send("hipMalloc", 3 * GIB // 2)
    assert sorted(probe.numbers()[0] for probe in probes) == [0, 0, 2]
    assert {probe.hipMemGetInfo() for probe in probes} == {(0, GIB, 4 * GIB)}


def test_three_of_eight_threads_get_300_mib_out_of_one_gib(container):
    assert container.grant(GIB).start().threads(8, 300 * MIB) == 3


def test_contending_threads_never_hold_more_than_the_limit(container):
    probe = container.grant(3 * MIB).start()
    assert 1 <= probe.contend(8, MIB, 1000) <= 3
    assert probe.used() == 0


def test_contending_processes_lose_no_update(container):
    probes = [container.grant(GIB).start() for _ in range(6)]
    for probe in probes:
        assert probe.fits(MIB)
    for probe in probes:
        probe.send("pairs", 30_000)
    assert [probe.numbers() for probe in probes] == [30_000] * 6
    # From the file, since asking a probe would recount first.
    assert word(container, TOTALS_OFFSET) == 6 * MIB


@pytest.mark.parametrize("end", ["kill", "exit", "exec"])
def test_memory_returns_when_its_process_ends(container, end):
    holder, other = container.grant(GIB).start(), container.start()
    assert holder.fits(GIB)
    assert not other.fits(1)
    if end == "kill":
        holder.kill()
    elif end == "exit":
        holder.send("exit")
        holder.process.wait()
    else:
        holder.exec()
        holder.standin_live()
    assert other.fits(GIB)


@pytest.mark.parametrize("joined_before", [True, False])
def test_a_process_killed_under_the_lock_leaves_neither_lock_nor_charge(container, joined_before):
    victim, other = container.grant(GIB).start(), container.start()
    assert victim.fits(MIB)
    if joined_before:
        other.hipInit()
    stop_under_the_lock(container, victim)
    victim.kill()
    assert other.fits(GIB)
    assert not other.fits(1)


def test_a_total_left_half_updated_by_a_dead_process_is_not_trusted(container):
    victim, other, holder = container.grant(GIB).start(), container.start(), container.start()
    assert holder.fits(GIB // 2)
    other.hipInit()
    stop_under_the_lock(container, victim)
    overwrite(container, TOTALS_OFFSET, bytes(8))
    victim.kill()
    assert not other.fits(GIB // 2 + 1)


def test_a_process_stopped_under_the_lock_only_delays_others_and_keeps_its_memory(container):
    stopped, other = container.grant(GIB).start(), container.start()
    assert stopped.fits(GIB // 2)
    other.hipInit()
    stop_under_the_lock(container, stopped)
    before = times_asleep(other)
    assert other.fits(GIB // 4)
    assert times_asleep(other) > before + 4, "it did not wait for the lock"
    os.kill(stopped.pid, signal.SIGCONT)
    assert not other.fits(GIB // 4 + 1)


def test_a_forked_child_has_a_share_of_its_own(container):
    probe = container.grant(1000).start()
    inherited = probe.hipMalloc(600)[1]
    child = probe.fork()
    probe.hipFree(inherited)
    assert not probe.fits(401)
    assert probe.fits(400)
    assert container.read().hooked == {probe.pid, child}
    assert probe.exit() == 0
    assert probe.used() == 600


def test_a_child_does_not_keep_its_dead_parent_s_memory_charged(container):
    probe = container.grant(1000).start()
    assert probe.fits(600)
    probe.fork()
    probe.kill()
    assert container.start().used() == 0
    assert probe.fits(1000)


def test_a_child_forked_while_another_thread_allocates_can_allocate(container):
    assert container.grant(GIB).start().fork_while_busy(25) == 25


def test_a_reboot_leaves_no_stale_charge(container):
    probes = [container.grant(GIB).start() for _ in range(3)]
    assert all(probe.fits(GIB // 4) for probe in probes)
    stop_under_the_lock(container, probes[2])
    on_disk = container.accounts.read_bytes()
    container.accounts.unlink()
    container.accounts.write_bytes(on_disk)
    assert container.read() == accounts.Accounts()
    assert container.start().fits(GIB)


def test_a_process_that_closes_every_descriptor_takes_its_place_again(container):
    probe, other = container.grant(1000).start(), container.start()
    assert probe.fits(600)
    assert other.fits(100)
    probe.close_all()
    assert probe.used() == 700
    assert other.used() == 700
    assert container.read().hooked == {probe.pid, other.pid}


@pytest.mark.parametrize("seed", range(3))
def test_scribbling_on_the_file_neither_lifts_a_process_s_limit_nor_lasts(container, seed):
    probes = [container.grant(1000).start() for _ in range(2)]
    assert all(probe.fits(400) for probe in probes)
    size = accounts.ACCOUNTS_SIZE - 8
    overwrite(container, 8, random.Random(seed).randbytes(size) if seed else bytes(size))
    assert not any(probe.fits(601) for probe in probes)
    assert [probe.used() for probe in probes] == [800, 800]


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda path: path.unlink(), "does not exist"),
        (lambda path: os.truncate(path, 100), "is not an accounting file of version 1"),
        (lambda path: path.write_bytes(b"AMVGPU\2\0" * 100_000), "is not an accounting file"),
    ],
)
def test_without_usable_accounts_the_limit_holds_for_each_process(container, damage, reason):
    damage(container.grant(1000).accounts)
    probe = container.start()
    assert probe.fits(1000)
    assert not probe.fits(1)
    assert f"{container.accounts} {reason}" in probe.log.read_text()
    assert container.read().hooked == set()


def test_without_a_free_slot_the_limit_holds_for_each_process(container):
    with container.grant(1000).accounts.open("r+b") as file:
        fcntl.lockf(file, fcntl.LOCK_EX)
        probe = container.start()
        assert not probe.fits(1001)
    assert "has no free slot" in probe.log.read_text()


def test_messages_never_land_in_the_accounts_of_a_process_without_stderr(container):
    probe = container.grant(1000).start(LIBHIP_LOG_LEVEL="4")
    probe.close_stderr()
    assert not probe.fits(1001)
    assert container.read() == accounts.Accounts(frozenset({probe.pid}))
