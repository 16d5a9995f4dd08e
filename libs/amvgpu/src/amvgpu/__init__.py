"""The host's side of libamvgpu, the library that holds a container to its slice.

A sliced container gets the variables in CONTAINER_ENV and three file mounts:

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
CONTAINER_ENV = {
    "LD_AUDIT": CONTAINER_LIBRARY,
    # With any audit library, glibc sizes static TLS before it has seen the program's libraries.
    # Without more room, a program that uses jemalloc does not start.
    "GLIBC_TUNABLES": "glibc.rtld.optional_static_tls=4096",
}

__all__ = [
    "ACCOUNTS_SIZE",
    "CONTAINER_ACCOUNTS",
    "CONTAINER_ENV",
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
