"""Creates and reads the file in which a container's processes keep their common budget.

The container can write anything there, so nothing that matters is taken from the content. Each
hooked process holds a record lock on its slot, and the kernel lists the holders in `locks` of
the host's /proc, by host PID. The layout is `struct accounts` in ../c/accounts.h.
"""

import os
import re
import stat
import struct
from dataclasses import dataclass
from pathlib import Path

from amvgpu.limits import MAX_DEVICES

VERSION = 1
SLOTS = 1024
HEADER = b"AMVGPU" + struct.pack("=H", VERSION)
OWNERS_OFFSET = 4096
CHARGES_OFFSET = OWNERS_OFFSET + SLOTS * 8
_CHARGES = struct.Struct(f"={MAX_DEVICES}Q")
ACCOUNTS_SIZE = CHARGES_OFFSET + SLOTS * _CHARGES.size

# Without O_NONBLOCK, a lease taken by the container would stall the open.
_CAUTIOUS = os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
# The device is skipped: on btrfs and overlayfs it differs from the one that stat reports.
_LOCK = re.compile(rb"\d+: POSIX +ADVISORY +WRITE +(\d+) \w+:\w+:(\d+) (\d+) (\d+)\n")


@dataclass(frozen=True)
class Accounts:
    # Host PIDs in which the library runs. A process joins before ROCm opens the GPU. The
    # kernel's list is not read atomically, so confirm an absence with a second reading.
    hooked: frozenset[int] = frozenset()
    # Bytes that those processes say they hold, by position in the limits file. Only a claim.
    claimed: tuple[int, ...] = (0,) * MAX_DEVICES
    # What is wrong with the file, if anything. `create_accounts` repairs it.
    problem: str | None = None


def create_accounts(path: Path) -> None:
    """Creates the file, or restores its size, mode and header under running processes.

    Every user may write it, so keep it in a directory that only root can enter.
    """
    fd = os.open(path, os.O_RDWR | os.O_CREAT | _CAUTIOUS, 0o600)
    try:
        os.ftruncate(fd, ACCOUNTS_SIZE)
        # A hole in a mapped file is a SIGBUS in the workload once the disk is full.
        os.posix_fallocate(fd, 0, ACCOUNTS_SIZE)
        os.pwrite(fd, HEADER, 0)
        os.fchmod(fd, 0o666)
    finally:
        os.close(fd)


def read_accounts(path: Path, proc: Path) -> Accounts:
    """Reads one container's accounts. `proc` is the host's /proc.

    Nothing done to the file makes this raise or block. It raises OSError if `proc/locks` cannot
    be read, since who is hooked is then unknown.
    """
    try:
        status = path.lstat()
    except OSError as error:
        return Accounts(problem=f"{path} cannot be read: {error.strerror}")
    if not stat.S_ISREG(status.st_mode):
        return Accounts(problem=f"{path} is not a regular file")
    holders = _slot_holders(proc / "locks", status.st_ino)
    hooked = frozenset(holders.values())
    if status.st_size != ACCOUNTS_SIZE:
        return Accounts(hooked, problem=f"{path} has {status.st_size} bytes, not {ACCOUNTS_SIZE}")
    try:
        return Accounts(hooked, _claims(path, list(holders)))
    except (OSError, ValueError, struct.error) as error:
        return Accounts(hooked, problem=f"{path} cannot be read: {error}")


def _slot_holders(locks: Path, inode: int) -> dict[int, int]:
    holders = {}
    with locks.open("rb") as lines:
        for match in filter(None, map(_LOCK.fullmatch, lines)):
            pid, locked_inode, first, last = map(int, match.groups())
            slot, misaligned = divmod(first - OWNERS_OFFSET, 8)
            if locked_inode == inode and 0 <= slot < SLOTS and not misaligned and last == first + 7:
                holders[slot] = pid
    return holders


def _claims(path: Path, slots: list[int]) -> tuple[int, ...]:
    # Read, never mapped: the container could truncate the file under a mapping.
    fd = os.open(path, os.O_RDONLY | _CAUTIOUS)
    try:
        if os.pread(fd, len(HEADER), 0) != HEADER:
            raise ValueError(f"it is not an accounting file of version {VERSION}")
        rows = [
            _CHARGES.unpack(os.pread(fd, _CHARGES.size, CHARGES_OFFSET + slot * _CHARGES.size))
            for slot in slots
        ]
    finally:
        os.close(fd)
    return tuple(sum(row[device] for row in rows) for device in range(MAX_DEVICES))
