"""The hook among namespaces, mounts and users, as seen from inside and from the host."""

import os
from pathlib import Path

import pytest

import amvgpu

GIB = 2**30


def descendants(pid):
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return [found for child in map(int, children) for found in (child, *descendants(child))]


def test_the_host_sees_hooked_processes_under_its_own_pids(container, unshare):
    container.grant(GIB)
    # Each is PID 1 where it runs.
    probes = [container.start(*unshare, container.toolchain.probe) for _ in range(2)]
    assert probes[0].fits(GIB - 5)
    assert not probes[1].fits(6)
    accounts = container.read()
    assert accounts.hooked == {descendants(probe.pid)[-1] for probe in probes}
    assert accounts.claimed[0] == GIB - 5


def test_a_process_is_seen_as_hooked_from_the_moment_rocm_starts(container):
    container.grant(GIB)
    hooked, escaped = container.start(), container.start(LD_AUDIT="")
    assert escaped.fits(2 * GIB)
    assert container.read().hooked == set()
    hooked.hsa_init()
    assert container.read().hooked == {hooked.pid}
    hooked.kill()
    assert container.read() == amvgpu.Accounts()


def test_the_mounted_files_beat_a_copy_of_the_library_and_need_no_tmp(container, unshare):
    container.grant(GIB)
    wider = container.directory / "wider"
    wider.mkdir()
    (wider / "libamvgpu.so").write_bytes(container.toolchain.hook.read_bytes())
    (wider / "limits").write_bytes(container.limits.read_bytes().replace(b"=107", b"=907"))
    script = f"""set -e
        mount -t tmpfs none /usr/local
        mkdir {Path(amvgpu.CONTAINER_LIBRARY).parent}
        touch {amvgpu.CONTAINER_LIMITS} {amvgpu.CONTAINER_ACCOUNTS}
        mount -o bind,ro "$1" {amvgpu.CONTAINER_LIMITS}
        mount -o bind "$2" {amvgpu.CONTAINER_ACCOUNTS}
        mount -o rbind /tmp /tmp
        mount -o remount,bind,ro /tmp
        exec "$0"
    """
    probe = container.start(
        *(*unshare, "sh", "-c", script, container.toolchain.probe),
        *(container.limits, container.accounts),
        PATH=os.defpath,
        LD_AUDIT=str(wider / "libamvgpu.so"),
    )
    assert probe.fits(5)
    assert (probe.limit(), container.read().claimed[0]) == (GIB, 5)


@pytest.mark.skipif(os.geteuid() != 0, reason="changing user needs root")
def test_a_second_user_shares_the_budget(container, monkeypatch):
    # A relative path, since pytest's directories are closed to other users.
    container.grant(GIB).directory.chmod(0o755)
    container.limits.chmod(0o444)
    monkeypatch.chdir(container.directory)
    first, second = (container.start(LD_AUDIT="./libamvgpu.so") for _ in range(2))
    assert second.become(12345) == 0
    assert first.fits(GIB - 5)
    assert second.fits(5)
    assert not second.fits(1)
    assert container.read().hooked == {first.pid, second.pid}
