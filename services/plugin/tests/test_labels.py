"""The node's labels: their values, their validity, and how they reach the API server."""

import re

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from amdcore.model import Device, Gpu, Inventory
from amdgpu_plugin import labels
from amdsim.waiting import until, until_equal

NAME = r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"


def test_a_partitioned_node(scan):
    found = labels.compute(scan("mi300x-cpx"))
    firmware = {key: found.pop(key) for key in list(found) if ".firmware." in key}
    assert {key.split(".")[4] for key in firmware} == {"MEC", "RLC", "SDMA0", "SMC"}
    assert set(firmware.values()) == {"8"}
    expected = {
        "amd.com/gpu.driver-version": "6.14.14",
        "amd.com/gpu.driver-src-version": "5A1F0C93D27E4B6880C1D2E",
        "amd.com/gpu.compute-memory-partition": "cpx_nps4",
        "amd.com/compute-memory-partition": "cpx_nps4",
        "amd.com/gpu.compute-partitioning-supported": "true",
        "amd.com/compute-partition-supported": "true",
        "amd.com/gpu.memory-partitioning-supported": "false",
        "amd.com/memory-partition-supported": "false",
        "amd.com/gpu.count": "8",
        "amd.com/gpu.partitions.cpx_nps4": "63",
    }
    for name, value, count in (
        ("vram", "24G", 63),
        ("simd-count", "152", 63),
        ("cu-count", "38", 63),
        ("device-id", "74a1", 8),
        ("product-name", "AMD_Instinct_MI300X_OAM", 8),
        ("family", "AI", 8),
        ("gfx-target", "gfx942", 8),
    ):
        expected |= {f"amd.com/gpu.{name}": value, f"beta.amd.com/gpu.{name}": value}
        expected[f"beta.amd.com/gpu.{name}.{value}"] = str(count)
    assert found == expected


def test_several_values_are_counted_and_have_no_bare_key(scan):
    found = labels.compute(scan("mixed"))
    assert {key: n for key, n in found.items() if "device-id" in key} == {
        "amd.com/gpu.device-id.74a1": "3",
        "amd.com/gpu.device-id.740f": "1",
        "beta.amd.com/gpu.device-id.74a1": "3",
        "beta.amd.com/gpu.device-id.740f": "1",
    }
    assert "amd.com/gpu.compute-memory-partition" not in found
    assert found["amd.com/gpu.partitions.spx_nps1"] == "2"
    assert found["amd.com/gpu.partitions.cpx_nps1"] == "8"


def test_labels_do_not_depend_on_the_order_of_gpus(scan):
    inventory = scan("gpus: [{model: strix-halo, at: [03]}, {model: mi300x, at: [c5]}]")
    found = labels.compute(inventory)
    assert labels.compute(Inventory(inventory.gpus[::-1])) == labels.compute(
        Inventory(inventory.gpus)
    )
    assert found["amd.com/gpu.compute-partitioning-supported"] == "true"
    assert found["amd.com/gpu.family.GC_11_5_0"] == found["amd.com/gpu.vram.120G"] == "1"


def named(*names):
    device = Device("id", "bdf", 0, 1, 128, 104, 416)
    return Inventory(tuple(Gpu("bdf", 0x740C, (device,), product_name=name) for name in names))


@given(st.lists(st.text(max_size=100), min_size=1, max_size=3))
@example(["AMD Instinct MI250X / MI250", "Radeon [Pro] (TM)", "x" * 80, ""])
@example(["-" * 80 + "a" + "." * 80 + "b"])
def test_every_name_gives_valid_labels_and_costs_no_other(names):
    found = labels.compute(named(*names))
    for key, value in found.items():
        assert re.fullmatch(rf"(beta\.)?amd\.com/{NAME}", key)
        assert re.fullmatch(f"({NAME})?", value)
        assert labels.is_ours(key)
    assert found["amd.com/gpu.cu-count"] == "104"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("AMD Instinct MI250X / MI250", "AMD_Instinct_MI250X_MI250"),
        (" AMD Radeon(TM) Graphics ", "AMD_RadeonTM_Graphics"),
        ("", None),
    ],
)
def test_product_names(name, value):
    assert labels.compute(named(name)).get("amd.com/gpu.product-name") == value


def test_long_names_that_differ_late_stay_apart():
    found = labels.compute(named("x" * 80 + "a", "x" * 80 + "b"))
    assert [n for key, n in found.items() if key.startswith("amd.com/gpu.product-name.")] == [
        "1",
        "1",
    ]


def test_only_our_outdated_labels_go_and_nothing_is_written_without_a_change(
    make_node, kubelet, api, start
):
    node = make_node("mi300x-pair")
    foreign = {"amd.com/gpu": "true", "amd.com/gpu.pool": "a", "amd.com/gpu.counter": "x"}
    api.label(foreign | {"beta.amd.com/gpu.vram.16G": "4"})
    plugin = start("plugin", *api.flags, "-firmware=false", "-vram")
    until(lambda: "amd.com/gpu.count" in api.labels())
    assert api.labels().items() >= foreign.items()
    assert not [key for key in api.labels() if "16G" in key or "firmware" in key]

    api.label({"amd.com/gpu.count": None})
    until_equal(lambda: api.labels().get("amd.com/gpu.count"), "2")
    plugin.stop()
    writes = len(api.writes())

    start("plugin", *api.flags, "-firmware=false")
    until(lambda: api.requests.count(("watch", "nodes")) == 2)
    api.label({"unrelated": "change"})
    node.unplug(1)
    until_equal(lambda: api.labels()["amd.com/gpu.count"], "1")
    assert len(api.writes()) == writes + 1


def test_a_refusal_names_the_verb_and_resource_and_devices_stay_advertised(
    make_node, kubelet, api, start
):
    make_node("mi300x-pair")
    api.forbidden.add(("patch", "nodes"))
    plugin = start("plugin", *api.flags)
    plugin.logged("cannot patch nodes: the API server answered 403")
    until_equal(kubelet.allocatable, {"amd.com/gpu": 2})
    api.forbidden.clear()
    until(lambda: "amd.com/gpu.count" in api.labels())


def test_labels_catch_up_after_the_api_server_was_away(make_node, kubelet, api, start):
    node = make_node("mi300x-pair")
    plugin = start("plugin", *api.flags)
    until(lambda: "amd.com/gpu.count" in api.labels())
    api.down = True
    node.unplug(0)
    plugin.logged("cannot patch nodes: no answer")
    api.down = False
    until_equal(lambda: api.labels()["amd.com/gpu.count"], "1")
