"""How the library gets between a program and HIP, and what it costs a process."""

import shutil
import struct
import subprocess

import pytest

from amvgpu import Device


@pytest.mark.parametrize(
    "flags",
    [
        ("-Wl,-z,now",),
        ("-fno-plt",),
        ("-DTAKE_ADDRESS", "-fPIE", "-pie"),
        ("-DTAKE_ADDRESS", "-fno-PIE", "-no-pie"),
    ],
    ids=" ".join,
)
def test_every_way_of_binding_is_intercepted(container, toolchain, flags):
    program = toolchain.program("probe" + "".join(flags), *flags)
    probe = container.grant(Device(1000, 0, "0-7")).start(program)
    assert not probe.fits(1001)
    assert probe.text("getenv", "HSA_CU_MASK") == "0:0-7"
    if "-DTAKE_ADDRESS" in flags:
        assert (probe.pointer_malloc(1000), probe.pointer_malloc(1)) == (0, 2)


@pytest.mark.parametrize(
    "flags",
    [("-Wl,--hash-style=sysv",), ("-Wl,-z,noseparate-code,-z,now", "-fno-plt")],
    ids=" ".join,
)
def test_a_second_copy_of_hip_gets_its_own_calls_and_the_same_budget(container, toolchain, flags):
    copy = toolchain.hip(f"libamdhip64-{len(flags)}.so.7", *flags)
    probe = container.grant(1000).start()
    assert probe.fits(600)
    assert probe.dlopen(copy) == 0
    assert [probe.dlsym_malloc(size) for size in (401, 200, 200)] == [2, 0, 0]
    assert (probe.standin_live()[0], probe.dlsym_live()) == (1, 2)
    with open(f"/proc/{probe.pid}/maps") as maps:
        assert not [line for line in maps if line.split()[1].startswith("rwx")]


def test_hip_can_be_unloaded_and_loaded_again(container, toolchain):
    copy = shutil.copy(toolchain.directory / "libamdhip64.so", container.directory)
    probe = container.grant(1000).start()
    for _ in range(6):
        assert (probe.dlopen(copy), probe.dlsym_malloc(1001), probe.dlclose()) == (0, 2, 0)


def test_a_copy_of_hip_that_cannot_be_wrapped_is_reported(container, toolchain):
    probe = container.grant(1000).start()
    for number in range(4):
        copy = container.directory / f"libamdhip64.so.{number}"
        assert probe.dlopen(shutil.copy(toolchain.directory / "libamdhip64.so", copy)) == 0
    assert probe.log.read_text().endswith(f"{copy} is not wrapped: too many copies are loaded\n")


def test_a_hip_without_the_helper_functions_is_still_limited(container, toolchain):
    helpers = ("hipGetDevice", "hipStreamGetDevice", "hipStreamIsCapturing", "hipMallocManaged")
    (toolchain.directory / "old").mkdir()
    old = toolchain.hip("old/libamdhip64.so", *(f"-D{name}=no_{name}" for name in helpers))
    probe = container.grant(1000, 2000, oversubscribe=True).start(LD_PRELOAD=str(old))
    probe.hipSetDevice(1)
    assert probe.fits(1500)
    assert probe.hipMallocAsync(501, 100)[0] == 2
    assert "HIP_OVERSUBSCRIBE has no effect" in probe.log.read_text()


def test_a_program_with_as_much_static_tls_as_jemalloc_still_starts(container, toolchain):
    source = container.directory / "allocator.c"
    source.write_text("__thread char cache[2632]; char *get(void) { return cache; }")
    flags = ("-shared", "-fPIC", "-ftls-model=initial-exec")
    allocator = toolchain.compile("liballocator.so", *flags, source)
    assert not container.grant(1000).start(LD_PRELOAD=str(allocator)).fits(1001)


def test_allocating_and_freeing_make_no_system_call(container):
    probe = container.grant(2**20).start()
    assert probe.pairs(1) == 1
    probe.forbid_system_calls()
    assert probe.pairs(1000) == 1000


def test_a_process_without_hip_is_left_alone(container):
    before = container.grant(1000).accounts.read_bytes()
    env = container.env | {"HIP_DEVICE_MEMORY_LIMIT": "nonsense"}
    command = [shutil.which("cat"), "/proc/self/maps"]
    result = subprocess.run(command, env=env, capture_output=True, text=True, check=True)
    files = [line.split()[-1] for line in result.stdout.splitlines() if " r-xp " in line]
    assert env["LD_AUDIT"] in files
    assert sum("/libc.so" in file or "/libc-" in file for file in files) == 1
    assert str(container.accounts) not in result.stdout
    assert (result.stderr, container.accounts.read_bytes()) == ("", before)


def test_the_built_file_needs_no_library_and_no_symbol_version(toolchain):
    image = toolchain.hook.read_bytes()
    (headers,), (count,) = struct.unpack_from("=Q", image, 32), struct.unpack_from("=H", image, 56)
    segments = struct.iter_unpack("=IIQQQQQQ", image[headers : headers + 56 * count])
    offset, size = next((s[2], s[5]) for s in segments if s[0] == 2)  # PT_DYNAMIC
    tags = {tag for tag, _ in struct.iter_unpack("=qQ", image[offset : offset + size])}
    symbol_table, needed, imports, packed_relocations, needed_versions = 6, 1, 23, 36, 0x6FFFFFFE
    assert symbol_table in tags
    assert not tags & {needed, imports, packed_relocations, needed_versions}
