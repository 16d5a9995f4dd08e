"""What each allocator is charged, and what gives it back."""

import pytest

MIB, GIB = 2**20, 2**30
OUT_OF_MEMORY = 2
LAYERED = 1

# Arrays take: width, height, depth, bits or format, channels, levels, flags.
ALLOCATORS = [
    ("hipMalloc", (1000,), 1000, "hipFree"),
    ("hipMallocManaged", (1000,), 1000, "hipFree"),
    ("hipExtMallocWithFlags", (1000,), 1000, "hipFree"),
    ("hipMallocAsync", (1000,), 1000, "hipFreeAsync"),
    ("hipMallocFromPoolAsync", (1000,), 1000, "hipFree"),
    ("hipMemCreate", (1000,), 1000, "hipMemRelease"),
    ("hipMallocPitch", (300, 10), 512 * 10, "hipFree"),
    ("hipMemAllocPitch", (300, 10), 512 * 10, "hipFree"),
    ("hipMalloc3D", (300, 10, 3), 512 * 30, "hipFree"),
    ("hipMallocArray", (100, 10, 0, 16, 2), 4 * 1000, "hipFreeArray"),
    ("hipMallocArray", (100, 0, 0, 3, 3), 2 * 100, "hipArrayDestroy"),
    ("hipMalloc3DArray", (100, 10, 3, 32, 4), 16 * 3000, "hipFreeArray"),
    ("hipArrayCreate", (100, 10, 0, 0x10, 2), 4 * 1000, "hipArrayDestroy"),
    ("hipArray3DCreate", (100, 10, 3, 0x20, 4), 16 * 3000, "hipFreeArray"),
    ("hipMallocMipmappedArray", (8, 4, 0, 8, 1, 4), 32 + 8 + 2 + 1, "hipFreeMipmappedArray"),
    ("hipMallocMipmappedArray", (8, 8, 6, 8, 1, 2, LAYERED), 6 * 80, "hipMipmappedArrayDestroy"),
    ("hipMipmappedArrayCreate", (8, 8, 8, 0x03, 1, 2), 4 * (512 + 64), "hipMipmappedArrayDestroy"),
]
each_allocator = pytest.mark.parametrize(("allocate", "arguments", "size", "release"), ALLOCATORS)


@each_allocator
def test_an_allocation_is_charged_until_it_is_released(
    container, allocate, arguments, size, release
):
    probe = container.grant(size).start()
    status, pointer, _ = probe.numbers(allocate, *arguments)
    assert (status, probe.used()) == (0, size)
    assert container.read().claimed[0] == size

    probe.standin_fail_next(999)
    assert (probe.numbers(release, pointer)[0], probe.used()) == (999, size)
    assert (probe.numbers(release, pointer)[0], probe.used()) == (0, 0)

    probe.standin_fail_next(999)
    assert (probe.numbers(allocate, *arguments)[0], probe.used()) == (999, 0)


@each_allocator
def test_one_byte_too_many_looks_like_a_full_device(container, allocate, arguments, size, release):
    probe = container.grant(size - 1).start()
    assert probe.numbers(allocate, *arguments)[:2] == (OUT_OF_MEMORY, 0)
    assert probe.hipGetLastError()[0] == OUT_OF_MEMORY
    assert (probe.standin_live()[0], probe.used()) == (0, 0)


def test_each_array_format_has_its_size(container):
    probe = container.grant(GIB).start()
    for code, size in {1: 1, 8: 1, 2: 2, 9: 2, 0x10: 2, 3: 4, 0x0A: 4, 0x20: 4, 0x77: 0}.items():
        array = probe.hipArrayCreate(10, 0, 0, code, 1)[1]
        assert probe.used() == 10 * size
        probe.hipArrayDestroy(array)


def test_requests_without_a_size_are_left_to_hip(container):
    probe = container.grant(MIB).start()
    assert probe.hipMalloc(0)[:2] == (0, 0)
    assert probe.hipMalloc(GIB, 1)[0] == 1  # a null output
    for allocate in ("hipArrayCreate", "hipArray3DCreate", "hipMipmappedArrayCreate"):
        assert probe.numbers(allocate, 0)[0] == 1  # a null shape
    assert probe.hipMalloc3DArray(2**40, 2**40, 1, 8, 1)[0] == 0
    assert (probe.hipFree(0)[0], probe.hipFree(8)[0]) == (0, 1)
    assert probe.used() == 0


def test_sizes_that_wrap_around_are_refused(container):
    probe = container.grant(MIB).start()
    assert probe.fits(16)
    assert not probe.fits(2**64 - 8)
    assert probe.hipMallocPitch(2**32 + 256, 2**32)[0] == OUT_OF_MEMORY
    assert probe.used() == 16


def test_what_hip_allocates_for_itself_is_not_charged(container):
    probe = container.grant(MIB).start()
    assert (probe.hipModuleLoad(GIB)[0], probe.used()) == (0, 0)


def test_an_address_freed_behind_the_hooks_back_is_not_charged_twice(container):
    probe = container.grant(MIB).start()
    first = probe.hipMalloc(1000)[1]
    probe.hipHostFree(first)
    second = probe.hipMalloc(300)[1]
    # A sanitizer's malloc does not hand the address out again.
    assert probe.used() == (300 if second == first else 1300)


def test_a_refusal_does_not_break_a_graph_capture(container):
    probe = container.grant(MIB).start()
    probe.standin_capturing(1)
    assert probe.hipMallocAsync(GIB, 100)[0] == OUT_OF_MEMORY
    assert probe.standin_capturing(0)[0] == 1


def test_mapped_memory_stays_charged_after_its_handle_is_released(container):
    probe = container.grant(MIB).start()
    base = 2**40
    probe.hipMemMap(base - 4096, 4096, 77)  # a handle from another process
    for offset in (0, 4096):
        handle = probe.hipMemCreate(4096)[1]
        probe.hipMemMap(base + offset, 4096, handle)
        probe.hipMemRelease(handle)
    assert probe.used() == 8192

    retained = probe.hipMemRetainAllocationHandle(base + 4096)[1]
    probe.standin_fail_next(1)
    assert (probe.hipMemUnmap(base, 8192)[0], probe.used()) == (1, 8192)
    probe.hipMemUnmap(base - 4096, 3 * 4096)
    assert probe.used() == 4096
    probe.hipMemRelease(retained)
    assert probe.used() == 0


def test_live_allocations_are_not_limited_in_number(container):
    probe = container.grant(100_000 * 16).start()
    assert probe.fill(100_000, 16) == 100_000
    assert not probe.fits(1)
    assert (probe.drain(100_000), probe.used()) == (100_000, 0)


def test_a_reset_gives_back_this_process_s_share_of_one_device(container):
    probe, other = container.grant(MIB, MIB).start(), container.start()
    assert other.fits(7)
    assert probe.fill(1000, 16) == 1000
    probe.hipMallocArray(10, 10, 0, 8, 1)
    probe.hipMallocAsync(500, 101)
    probe.standin_fail_next(999)
    assert (probe.hipDeviceReset()[0], container.read().claimed[:2]) == (999, (16107, 500))
    assert (probe.hipDeviceReset()[0], container.read().claimed[:2]) == (0, (7, 500))


@pytest.mark.parametrize(
    ("granted", "variable", "managed"),
    [(True, None, 1), (True, "0", 1), (False, "1", 1), (False, "TRUE", 1), (False, "yes", 0)],
)
def test_oversubscription_serves_hipmalloc_from_managed_memory(
    container, granted, variable, managed
):
    probe = container.grant(GIB, oversubscribe=granted).start(HIP_OVERSUBSCRIBE=variable)
    assert probe.fits(0)
    assert probe.fits(GIB)
    assert not probe.fits(1)
    assert (probe.standin_managed_flags()[0], probe.used()) == (managed, GIB)
