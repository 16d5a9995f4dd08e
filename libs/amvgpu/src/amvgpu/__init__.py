"""The host's side of libamvgpu, the library that holds a container to its slice.

A sliced container gets `LD_AUDIT=CONTAINER_LIBRARY` and three file mounts:

    find_library()      -> CONTAINER_LIBRARY    read-only
    render_limits()     -> CONTAINER_LIMITS     read-only, readable by every user
    create_accounts()   -> CONTAINER_ACCOUNTS   read-write, one per container

`read_accounts()` then tells which of the host's processes the library is running in.
"""

from amvgpu.accounts import ACCOUNTS_SIZE, Accounts, create_accounts, read_accounts
from amvgpu.library import Library, LibraryMissingError, find_library
from amvgpu.limits import Device, Limits, render_limits

CONTAINER_LIBRARY = "/usr/local/vgpu/libamvgpu.so"
CONTAINER_LIMITS = "/usr/local/vgpu/limits"
CONTAINER_ACCOUNTS = "/usr/local/vgpu/accounts"

__all__ = [
    "ACCOUNTS_SIZE",
    "CONTAINER_ACCOUNTS",
    "CONTAINER_LIBRARY",
    "CONTAINER_LIMITS",
    "Accounts",
    "Device",
    "Library",
    "LibraryMissingError",
    "Limits",
    "create_accounts",
    "find_library",
    "read_accounts",
    "render_limits",
]
