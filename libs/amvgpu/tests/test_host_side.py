"""The Python package: the two file formats, hostile content, and a missing library."""

import fcntl
import os
import random
import signal

import pytest

import amvgpu
from amvgpu import Device, Limits, accounts, build


def test_the_limits_file_of_version_1():
    devices = (Device(4096, 1, "0-31,64-95", "GPU-0123456789abcdef"), Device(1024, 0))
    assert amvgpu.render_limits(Limits(devices, oversubscribe=True)).decode().split("\n") == [
        "AMVGPU_LIMITS_VERSION=1",
        "AMVGPU_DEVICE_INDEXES=1,0",
        "ROCR_VISIBLE_DEVICES=GPU-0123456789abcdef,0",
        "HSA_CU_MASK=0:0-31,64-95",
        "HIP_OVERSUBSCRIBE=true",
        "HIP_DEVICE_MEMORY_LIMIT_0=4096",
        "HIP_DEVICE_MEMORY_LIMIT_1=1024",
        "HIP_DEVICE_MEMORY_LIMIT=1024",
        "",
    ]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Device(0, 0), "0 bytes is out of range"),
        (lambda: Device(2**63, 0), "out of range"),
        (lambda: Device(1, 0, cus="0-7\n"), "not a CU list"),
        (lambda: Device(1, 0, cus="0:0-7"), "not a CU list"),
        (lambda: Device(1, 0, uuid="GPU-1,0"), "16 hex digits"),
        (lambda: Limits(()), "1 to 64 devices, not 0"),
        (lambda: Limits(tuple(Device(1, i) for i in range(65))), "not 65"),
        (lambda: Limits((Device(1, 0), Device(1, 0))), "once each"),
    ],
)
def test_a_grant_that_the_library_would_misread_is_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.fixture
def path(tmp_path):
    """Accounts in which host PID 4242 holds slot 1, according to `tmp_path` as /proc."""
    path = tmp_path / "accounts"
    amvgpu.create_accounts(path)
    inode = path.stat().st_ino
    (tmp_path / "locks").write_text(
        f"1: POSIX  ADVISORY  WRITE 4242 fe:01:{inode} 4104 4111\n"
        f"1: -> POSIX  ADVISORY  WRITE 1 fe:01:{inode} 4104 4111\n"
        f"2: POSIX  ADVISORY  WRITE 2 fe:01:{inode + 1} 4112 4119\n"
        f"3: POSIX  ADVISORY  WRITE 3 fe:01:{inode} 4120 EOF\n"
        f"4: POSIX  ADVISORY  WRITE 4 fe:01:{inode} 12288 12295\n"
        f"5: POSIX  ADVISORY  READ 5 fe:01:{inode} 4096 4103\n"
        f"6: OFDLCK ADVISORY  WRITE -1 fe:01:{inode} 4112 4119\n"
    )
    return path


def test_only_the_kernel_says_who_is_hooked(path):
    path.write_bytes(accounts.HEADER + random.Random(0).randbytes(amvgpu.ACCOUNTS_SIZE - 8))
    assert amvgpu.read_accounts(path, path.parent).hooked == {4242}
    with pytest.raises(FileNotFoundError):
        amvgpu.read_accounts(path, path.parent / "no-proc")


@pytest.mark.parametrize(
    ("damage", "problem"),
    [
        (lambda path: os.truncate(path, 0), "has 0 bytes"),
        (lambda path: os.truncate(path, 2**40), f"has {2**40} bytes"),
        (lambda path: path.write_bytes(b"\xff" * amvgpu.ACCOUNTS_SIZE), "not an accounting file"),
    ],
)
def test_a_damaged_file_is_reported_and_can_be_repaired_in_place(path, damage, problem):
    damage(path)
    path.chmod(0o600)
    found = amvgpu.read_accounts(path, path.parent)
    assert (found.hooked, sum(found.claimed)) == ({4242}, 0)
    assert problem in found.problem
    amvgpu.create_accounts(path)
    found = amvgpu.read_accounts(path, path.parent)
    assert (found.hooked, found.problem, path.stat().st_mode & 0o7777) == ({4242}, None, 0o666)


@pytest.mark.parametrize("replace", [os.mkfifo, os.mkdir, lambda path: path.symlink_to("locks")])
def test_nothing_but_a_regular_file_is_read_or_written(path, replace):
    before = (path.parent / "locks").read_bytes()
    path.unlink()
    assert "No such file" in amvgpu.read_accounts(path, path.parent).problem
    replace(path)
    assert "not a regular file" in amvgpu.read_accounts(path, path.parent).problem
    with pytest.raises(OSError, match=r"Errno"):
        amvgpu.create_accounts(path)
    assert (path.parent / "locks").read_bytes() == before


def test_a_lease_on_the_file_does_not_block_the_reader(path):
    with path.open("r+b") as file:
        fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGWINCH)  # the usual SIGIO would end pytest
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        found = amvgpu.read_accounts(path, path.parent)
    assert found.hooked == {4242}
    assert "temporarily unavailable" in found.problem


def test_creating_the_file_again_keeps_the_charges(container):
    assert container.grant(1000).start().fits(600)
    amvgpu.create_accounts(container.accounts)
    assert not container.start().fits(401)


def test_the_library_s_name_follows_its_content(tmp_path):
    names = []
    for content in (b"one", b"two", b"one"):
        (tmp_path / "libamvgpu.so").write_bytes(content)
        names.append(amvgpu.find_library(tmp_path).name)
    assert names[0] == names[2] != names[1]


@pytest.mark.parametrize(
    ("compiler", "reason"),
    [("no-such-cc", "no C compiler was found.*no-such-cc"), ("false", "false could not compile")],
)
def test_a_failed_build_leaves_its_reason_and_no_outdated_library(
    tmp_path, monkeypatch, compiler, reason
):
    (tmp_path / "libamvgpu.so").write_bytes(b"outdated")
    monkeypatch.setenv("CC", compiler)
    build.build_into(tmp_path)
    with pytest.raises(amvgpu.LibraryMissingError, match=f"{reason}.*Install a C compiler"):
        amvgpu.find_library(tmp_path)
