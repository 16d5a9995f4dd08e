"""Limits, reported sizes and CU masks belong to a device, however a process numbers it."""

import pytest

from amvgpu import Device

GIB = 2**30
REAL_SIZE, REAL_FREE = 64 * GIB, 60 * GIB
# The grant's order is not KFD's, and one device has neither UUID nor mask.
DEVICES = (
    Device(1000, index=2, cus="0-31", uuid="GPU-aaaa000000000001"),
    Device(2000, index=0, cus="32-63,96-127", uuid="GPU-bbbb000000000002"),
    Device(3000, index=1),
)


def limits(probe, count):
    return [probe.hipDeviceTotalMem(device)[1] for device in range(count)]


def test_the_limit_is_reported_as_the_device_s_size(container):
    probe = container.grant(GIB, 2 * GIB).start()
    assert probe.fits(100)
    assert probe.hipMemGetInfo() == (0, GIB - 100, GIB)
    assert probe.hipMemGetInfo(1, 0) == (0, 0, GIB)  # null outputs
    assert probe.hipMemGetInfo(0, 1) == (0, GIB - 100, 0)
    assert probe.hipDeviceTotalMem(1) == (0, 2 * GIB, 0)
    assert probe.hipGetDeviceProperties(1) == (0, 2 * GIB, 0)
    assert probe.hipGetDevicePropertiesR0000(1) == (0, 2 * GIB, 0)
    assert probe.hipGetDevicePropertiesR0600(1) == (0, 0, 2 * GIB)
    assert probe.hipGetDevicePropertiesR0600(99) == (101, 0, 0)


def test_a_limit_above_the_real_size_promises_no_more_free_memory(container):
    probe = container.grant(100 * GIB).start()
    assert probe.hipMemGetInfo() == (0, REAL_FREE, 100 * GIB)
    assert limits(probe, 1) == [REAL_SIZE]


@pytest.mark.parametrize("switch", ["hipSetDevice", "hipCtxSetCurrent"])
def test_the_thread_s_device_is_charged_and_credited(container, switch):
    probe = container.grant(1000, 2000).start()
    probe.numbers(switch, 1)
    assert probe.hipSetDevice(9)[0] == 101
    pointer = probe.hipMalloc(1500)[1]
    assert probe.threads(1, 700) == 1  # a new thread is on device 0
    assert container.read().claimed[:2] == (700, 1500)
    probe.hipSetDevice(0)
    probe.hipFree(pointer)
    assert container.read().claimed[:2] == (700, 0)


def test_streams_pools_and_handles_name_their_own_device(container):
    probe = container.grant(GIB, GIB, GIB, GIB).start()
    probe.hipMallocAsync(1, 101)
    probe.hipMemCreate(2, 2)
    probe.hipMallocFromPoolAsync(4, 101, 999)  # an unknown pool goes by the stream
    probe.hipMallocFromPoolAsync(8, 100, probe.hipMemPoolCreate(1)[1])
    probe.hipMallocFromPoolAsync(16, 100, probe.hipDeviceGetDefaultMemPool(2)[1])
    probe.hipMallocFromPoolAsync(32, 100, probe.hipDeviceGetMemPool(3)[1])
    assert container.read().claimed[:4] == (0, 1 + 4 + 8, 2 + 16, 32)


def test_a_device_outside_the_grant_gets_the_smallest_limit(container):
    assert limits(container.grant(2000, 1000).start(), 3) == [2000, 1000, 1000]


ROCR, HIP, CUDA = "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"
WHOLE_MASK = "0:0-31;1:32-63,96-127"


@pytest.mark.parametrize("when", ["at start", "by setenv"])
@pytest.mark.parametrize(
    ("env", "expected", "mask"),
    [
        ({}, [1000, 2000, 3000], WHOLE_MASK),
        ({HIP: "1"}, [2000], WHOLE_MASK),
        ({HIP: "2,2,0"}, [3000, 1000], WHOLE_MASK),
        ({HIP: "GPU-bbbb"}, [2000], WHOLE_MASK),
        ({HIP: "", CUDA: "2"}, [3000], WHOLE_MASK),
        ({HIP: "1", CUDA: "2"}, [2000], WHOLE_MASK),
        ({ROCR: "gpu-BBBB"}, [2000], "0:32-63,96-127"),
        ({ROCR: "0,1,0x2"}, [2000, 3000, 1000], "0:32-63,96-127;2:0-31"),
        ({ROCR: "1"}, [3000], ""),
        ({ROCR: "1,GPU-aaaa000000000001", HIP: "1"}, [1000], "1:0-31"),
    ],
)
def test_narrowing_the_devices_moves_limits_and_masks_along(container, when, env, expected, mask):
    probe = container.grant(*DEVICES).start(**(env if when == "at start" else {}))
    if when == "by setenv":
        for name, value in env.items():
            probe.setenv(name, value)
    assert limits(probe, len(expected)) == expected
    assert probe.text("mask") == mask


def test_processes_that_number_a_device_differently_share_its_budget(container):
    narrowed, whole = container.grant(*DEVICES).start(**{HIP: "1"}), container.start()
    assert narrowed.fits(2000)
    whole.hipSetDevice(1)
    assert not whole.fits(1)


def test_a_list_counts_only_until_hip_has_started(container):
    probe = container.grant(*DEVICES).start()
    probe.hsa_init()
    probe.setenv(HIP, "1")
    probe.hipInit()
    probe.setenv(HIP, "2")
    assert probe.limit() == 2000


def test_limits_and_masks_from_the_environment_follow_their_devices_too(container):
    probe = container.start(
        HIP_DEVICE_MEMORY_LIMIT_0="1k",
        HIP_DEVICE_MEMORY_LIMIT_2="3k",
        HSA_CU_MASK="0:0-7; 1-2:0xff00",
        ROCR_VISIBLE_DEVICES="GPU-aaaa000000000001,GPU-bbbb000000000002,2",
    )
    probe.setenv(ROCR, "2,GPU-aaaa")
    assert limits(probe, 2) == [3072, 1024]
    assert probe.text("mask") == "0:0xff00;1:0-7"
