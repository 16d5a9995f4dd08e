"""Where limits, the mask and the priority come from, and what cannot change them."""

import os

import pytest

from amvgpu import Device

GIB = 2**30
UNLIMITED = 64 * GIB


def test_the_pod_s_own_variables_widen_nothing(container):
    probe = container.grant(Device(GIB, 0, "0-31")).start(
        HIP_DEVICE_MEMORY_LIMIT_0="64g",
        HIP_DEVICE_MEMORY_LIMIT="64g",
        HSA_CU_MASK="0:0-303",
        HSA_CU_MASK_SKIP_INIT="1",
    )
    assert not probe.fits(GIB + 1)
    assert probe.text("mask") == "0:0-31"
    assert not container.cache.exists()


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: b"",
        lambda text: text[:-3],
        lambda text: text[: text.rindex(b"HIP_")],
        lambda text: text.replace(b"VERSION=1", b"VERSION=2"),
    ],
)
def test_a_damaged_limits_file_grants_nothing(container, damage):
    container.grant(GIB).limits.write_bytes(damage(container.limits.read_bytes()))
    probe = container.start(HIP_DEVICE_MEMORY_LIMIT="64g")
    assert not probe.fits(2)
    assert f"{container.limits} is unreadable, cut short or not of" in probe.log.read_text()


def test_the_largest_grant_is_read_whole(container):
    cus = ",".join(map(str, range(304)))
    container.grant(*(Device(1000 + i, i, cus) for i in range(64)))
    probe = container.start(ROCR_VISIBLE_DEVICES="63")
    assert container.limits.stat().st_size > 2**16
    assert (probe.limit(), probe.text("mask")) == (1063, f"0:{cus}")


@pytest.mark.parametrize(
    ("text", "size"),
    [("4096m", 4 * GIB), ("1G", GIB), ("2k\n", 2048), ("1t", 2**40), ("010", 10)],
)
def test_sizes_are_read_in_powers_of_1024(container, text, size):
    probe = container.start(HIP_DEVICE_MEMORY_LIMIT=text)
    assert (probe.limit(), probe.log.read_text()) == (size, "")


@pytest.mark.parametrize(
    "text", ["0", "", "m", "1.5G", "-1", "4096MB", "4096 M", "9" * 20, "16777217t"]
)
def test_a_bad_size_is_no_limit_and_a_warning(container, text):
    probe = container.start(HIP_DEVICE_MEMORY_LIMIT_0=text, HIP_DEVICE_MEMORY_LIMIT="1g")
    assert probe.limit() == UNLIMITED
    assert probe.hipDeviceTotalMem(1)[1] == GIB
    assert f"HIP_DEVICE_MEMORY_LIMIT_0 is '{text}', not a size" in probe.log.read_text()


def test_a_long_message_is_cut_to_one_line(container):
    probe = container.start(HIP_DEVICE_MEMORY_LIMIT="x" * 5000)
    assert probe.limit() == UNLIMITED
    assert [len(line) for line in probe.log.read_text().split("\n")] == [511, 0]


def test_without_a_limit_nothing_is_refused_or_written(container):
    probe = container.start(CUDA_DEVICE_MEMORY_LIMIT="1m")
    assert probe.fill(3, 60 * GIB) == 3
    assert (container.cache.exists(), probe.log.read_text()) == (False, "")


def test_limits_from_the_environment_last_as_long_as_a_process_uses_them(container):
    first = container.start(HIP_DEVICE_MEMORY_LIMIT="1g")
    assert first.limit() == GIB
    assert container.cache.stat().st_mode & 0o777 == 0o666
    others = [container.start(HIP_DEVICE_MEMORY_LIMIT=limit) for limit in ("2g", None)]
    assert [other.limit() for other in others] == [GIB, GIB]
    for probe in (first, *others):
        probe.kill()
    assert container.start(HIP_DEVICE_MEMORY_LIMIT="3g").limit() == 3 * GIB


def test_someone_else_s_file_is_not_taken_for_the_accounts(container):
    content = bytes(2**20)
    container.cache.write_bytes(content)
    assert not container.start(HIP_DEVICE_MEMORY_LIMIT="1g").fits(GIB + 1)
    assert container.cache.read_bytes() == content


@pytest.mark.parametrize("change", ["setenv", "unsetenv", "retitle"])
def test_a_process_cannot_change_what_it_was_started_with(container, change):
    env = {"HSA_CU_MASK": "0:0-31", "AMD_TASK_PRIORITY": "3", "HIP_OVERSUBSCRIBE": "0"}
    probe = container.start(HIP_DEVICE_MEMORY_LIMIT="1g", **env)
    for name in (*env, "HIP_DEVICE_MEMORY_LIMIT"):
        probe.numbers(change, name, "1")
    assert probe.limit() == GIB
    assert probe.text("mask") == "0:0-31"
    assert {name: probe.text("getenv", name) for name in env} == env


def test_device_lists_are_restored_but_not_pinned(container):
    env = {"ROCR_VISIBLE_DEVICES": "0,1", "HIP_VISIBLE_DEVICES": "0", "ROC_GLOBAL_CU_MASK": "0xf"}
    probe = container.start(ROCM_PATH="/opt/rocm", **env)
    for name, value in (env | {"ROCM_PATH": "(unset)"}).items():
        probe.setenv(name, "1")
        assert probe.text("getenv", name) == "1"
        probe.unsetenv(name)
        assert probe.text("getenv", name) == value


def test_pid_1_speaks_for_the_pod(container, unshare):
    script = "HSA_CU_MASK=0:0-303 AMD_TASK_PRIORITY=0 env -u HIP_DEVICE_MEMORY_LIMIT $0; exit"
    probe = container.start(
        *(*unshare, "sh", "-c", script, container.toolchain.probe),
        PATH=os.defpath,
        PADDING="x" * 100_000,
        HSA_CU_MASK="0:0-31",
        AMD_TASK_PRIORITY="3",
        HIP_DEVICE_MEMORY_LIMIT="4096m",
    )
    assert (probe.limit(), probe.text("mask")) == (4 * GIB, "0:0-31")
    assert probe.hsa_queue_create(2)[1] == 0


@pytest.mark.parametrize(
    ("value", "priority"),
    [("0", 2), ("1", 0), ("30", 0), (None, 1), ("", 1), ("-1", 1), ("0.5", 1), ("9" * 20, 1)],
)
def test_the_task_priority_is_set_on_each_new_queue(container, value, priority):
    probe = container.grant(GIB).start(AMD_TASK_PRIORITY=value)
    assert probe.hsa_queue_create(2)[:2] == (0, priority)
    assert probe.hsa_queue_create(0)[0] == 0x1001


def test_a_queue_is_usable_even_if_its_priority_cannot_be_set(container):
    probe = container.grant(GIB).start(AMD_TASK_PRIORITY="0", STANDIN_NO_PRIORITY="1")
    assert probe.hsa_queue_create(2)[:2] == (0, 1)
    assert "priority cannot be set" in probe.log.read_text()


@pytest.mark.parametrize(("level", "lines"), [("1", 0), (None, 1), ("7", 1), ("3", 3)])
def test_only_the_first_refusal_is_a_warning(container, level, lines):
    probe = container.grant(1000).start(LIBHIP_LOG_LEVEL=level)
    assert probe.fill(3, 1001) == 0
    refusals = [line for line in probe.log.read_text().splitlines() if "refused" in line]
    assert len(refusals) == lines
    for line in refusals:
        assert line.startswith("[HAMI-core-hip")
        assert line.endswith("1001 bytes: the container's limit on its device 0 is 1000 bytes")
