"""What a scrape says of a simulated node."""

import os
import threading
from pathlib import Path

import pytest

from amdcore.errors import BadInput
from amdcore.proto import grants_pb2, verdicts_pb2
from amdgpu_metricssvc import sampler
from amdsim.files import gpu_metrics, ras
from amdsim.files.telemetry import Sensors
from amdsim.tree import Hang
from amdsim.waiting import until

GIB, FIRST, SECOND = 1 << 30, "0000:05:00.0", "0000:85:00.0"
GOLDEN = Path(__file__).parents[3] / "testdata/golden/scrape.prom"
ONE = "gpus: [{model: mi300x, at: [05], hive: a}]"
DPX = "gpus: [{model: mi300x, at: [05, 15, 25, 35, 45, 55, 65, 75], compute: DPX}]"


def share(s, *tenants, partition=0):
    """Grants a slice of the first GPU to each (pod, GiB in use, CUs in use)."""
    grants = grants_pb2.Grants()
    for n, (pod, gib, cus) in enumerate(tenants):
        with s.node.changing() as machine:
            pid = s.node.start_process({(FIRST, partition): gib * GIB})
            machine.workloads[pid].cu_occupancy = cus
        grant = grants.grants.add(
            namespace="ml", pod=pod, container="main", pod_uid="u", pids=[pid]
        )
        part = grant.shares.add(bdf=FIRST, partition=partition, vram_limit_bytes=24 * GIB)
        part.cus.add(first=64 * n, count=64)
    s.tell(grants=grants)


def test_a_scrape_matches_the_golden_one(scraper):
    s = scraper(ONE)
    share(s, ("training", 10, 38))
    reason = verdicts_pb2.Reason(code="ecc", first_seen=1.7e9, latched=True)
    verdict = verdicts_pb2.Verdict(bdf=FIRST, unhealthy=True, reasons=[reason])
    s.tell(verdicts=verdicts_pb2.Verdicts(gpus=[verdict]))
    text = s.cache.text().decode().partition("# HELP amdgpu_metrics_cache_age")[0]
    # The device's label set would otherwise fill every line.
    labels = next(line for line in text.splitlines() if line.startswith("gpu_health{"))[11:-3]
    text = f"# DEVICE stands for {labels}\n{text.replace(labels, 'DEVICE')}"
    if os.environ.get("UPDATE_GOLDEN"):
        GOLDEN.write_text(text)
    assert text == GOLDEN.read_text()


def test_pods_that_share_a_partition_each_have_their_own_use(scraper):
    s = scraper(DPX)
    share(s, ("large", 10, 60), ("small", 2, 16), partition=1)
    assert len(s.values("gpu_health")) == len(s.values("gpu_total_vram")) == 16
    assert [p for p, _ in s.values("gpu_package_power", "gpu_partition_id")] == ["0"] * 8
    assert len(s.values("gpu_ecc_uncorrect_total")) == 8
    assert s.values("gpu_used_vram", "gpu_id", "pod")[:2] == [("0", "", 0), ("1", "", 12 * 1024)]
    for name in ("amdgpu_container_vram_used_bytes", "hami_vgpu_memory_used_bytes"):
        assert s.values(name, "pod") == [("large", 10 * GIB), ("small", 2 * GIB)]
    for name in ("amdgpu_container_vram_limit_bytes", "hami_vgpu_memory_limit_bytes"):
        assert s.values(name, "pod") == [("large", 24 * GIB), ("small", 24 * GIB)]
    assert s.values("amdgpu_container_cus_occupied", "pod") == [("large", 60), ("small", 16)]
    assert s.values("amdgpu_container_cus_granted") == [(64,), (64,)]
    assert list(s.view.value.states.GPUState[1].AssociatedWorkload) == [
        "Pod: large, Namespace: ml, Container: main",
        "Pod: small, Namespace: ml, Container: main",
    ]


def test_a_containers_slices_of_one_device_add_up(scraper):
    s = scraper(ONE)
    share(s, ("pod", 1, 0), ("pod", 2, 0))
    assert s.values("amdgpu_container_vram_limit_bytes") == [(48 * GIB,)]
    assert s.values("amdgpu_container_vram_used_bytes") == [(3 * GIB,)]


def test_use_that_cannot_be_traced_is_not_zero(scraper):
    s, grants = scraper(ONE), grants_pb2.Grants()
    grants.grants.add(namespace="ml", pod="pod", container="main").shares.add(bdf=FIRST)
    s.tell(grants=grants)
    assert [(x.name, x.value) for x in s.scrape("_container_")] == [
        ("amdgpu_container_cus_granted", 304)
    ]


@pytest.mark.parametrize("version", ["1.6", "1.7", "1.8", "1.9"])
def test_each_partition_shows_how_busy_its_own_xccs_are(scraper, version):
    s = scraper("gpus: [{model: mi300x, at: [05], compute: QPX}]")
    s.node.gpu(0).part(Sensors).table = version
    share(s, ("pod", 1, 38), partition=2)
    assert s.values("gpu_gfx_busy_instantaneous", "gpu_id", "xcc_index") == [
        (id, xcc, 50 * (id == "2")) for id in "0123" for xcc in "01"
    ]


@pytest.mark.parametrize(
    "table", [b"\x78\x00\x01\x63".ljust(120, b"\x01"), gpu_metrics.pack("1.5", {}), b"", None]
)
def test_a_useless_table_falls_back_to_hwmon_and_the_unknown_is_left_out(scraper, table):
    s = scraper("gpus: [{model: rx7800xt, at: [05]}]")
    with s.node.changing():
        s.node.gpu(0).part(Sensors).power = 255
        s.node.gpu(0).files["gpu_metrics"] = table
    found = {sample.name: sample.value for sample in s.scrape()}
    assert (found["gpu_average_package_power"], found["gpu_power_usage"]) == (255, 255)
    assert (found["gpu_edge_temperature"], found["gpu_junction_temperature"]) == (36, 42)
    assert not found.keys() & {"gpu_package_power", "gpu_energy_consumed", "pcie_speed"}
    assert not [name for name in found if "ecc" in name]


def test_a_true_255_is_kept(scraper):
    s = scraper(ONE)
    with s.node.changing() as machine:
        s.node.gpu(0).part(Sensors).power = 255
        ras.errors(machine, s.node.gpu(0)).ecc["pcie_bif", "ue"] = 255
    for name in ("gpu_package_power", "gpu_ecc_uncorrect_bif", "gpu_ecc_uncorrect_total"):
        assert s.values(name) == [(255,)]


@pytest.mark.parametrize("node", ["apu", "mi300a", "mixed", "virtual"])
def test_every_kind_of_gpu_has_one_power_reading_and_no_series_twice(scraper, node):
    s = scraper(node)
    found = s.scrape()
    assert len({(x.name, frozenset(x.labels.items())) for x in found}) == len(found)
    assert sum(x.name.endswith("package_power") for x in found) == len(s.node.machine.gpus)


def test_a_real_card_is_scraped_with_its_own_values(scraper, captures):
    s = scraper(captures / "rx6900xt")
    assert s.values("gpu_edge_temperature", "gpu_partition_id") == [("NA", 56)]
    assert s.values("gpu_total_vram") == [(16368,)]
    assert s.values("pcie_speed") == [(16,)]


def test_throttling_is_a_share_of_the_samples_between_readings(scraper):
    s, name = scraper(ONE), "gpu_violation_socket_thermal_residency_percentage"
    assert s.values(name) == []
    with s.node.changing():
        s.node.gpu(0).part(Sensors).samples += 200
        s.node.gpu(0).part(Sensors).throttled_samples += 50
    assert s.values(name) == [(25,)]


def test_a_sleeping_gpu_is_not_woken(scraper):
    """A read of a file that would wake it hangs, which would cost the GPU its series."""
    s = scraper("gpus: [{model: rx7800xt, at: [05], suspended: true}]")
    waking = ("gpu_metrics", "hwmon/hwmon20/temp1_input", "gpu_busy_percent", "pp_dpm_sclk")
    with s.node.changing():
        s.node.gpu(0).files |= dict.fromkeys(waking, Hang())
    assert s.values("gpu_total_vram") == [(16368,)]


def test_a_hung_gpu_costs_its_own_series_and_one_thread(scraper, monkeypatch):
    s, threads = scraper(), threading.active_count()
    monkeypatch.setattr(sampler, "_PATIENCE", 0.2)
    with s.node.changing():
        s.node.gpu(0).files["gpu_metrics"] = Hang()
    for _ in range(10):
        until(lambda: s.values("amdgpu_telemetry_up", "bdf") == [(FIRST, 0), (SECOND, 1)])
    until(lambda: threading.active_count() <= threads + 1)
    until(lambda: s.values("gpu_package_power", "gpu_id") == [("1", 135)])
    assert s.values("gpu_health") == [(1,), (1,)]
    assert s.values("hami_vgpumonitor_collect_success") == [(0,)]
    with s.node.changing():
        del s.node.gpu(0).files["gpu_metrics"]
    until(lambda: len(s.values("gpu_package_power")) == 2)


def test_the_cache_carries_its_age_and_never_hides_a_new_verdict(scraper):
    s = scraper(ONE, max_age=3600)
    first = s.values("amdgpu_metrics_cache_age_seconds")
    with s.node.changing():
        s.node.gpu(0).part(Sensors).power = 600
    assert s.values("gpu_package_power") == [(135,)]
    until(lambda: s.values("amdgpu_metrics_cache_age_seconds") > first)
    s.tell(verdicts=verdicts_pb2.Verdicts(gpus=[verdicts_pb2.Verdict(bdf=FIRST, unhealthy=True)]))
    assert s.values("gpu_health") == [(0,)]


def test_a_failing_collector_costs_no_other(scraper, caplog):
    s = scraper(ONE)
    s.collectors.insert(0, lambda scene: 1 / 0)
    assert s.values("gpu_health") == [(1,)]
    assert "a collector failed" in caplog.text


def test_config_json_chooses_prefix_gpus_fields_and_labels(scraper):
    chosen = {
        "selector": "1-3",
        "Fields": ["GPU_HEALTH", "pcie_speed", "gpu_nodes_total", "no_such_metric"],
        "Labels": ["GPU_UUID", "driver_version", "nonsense"],
        "CustomLabels": {"CLUSTER_NAME": "east", "GPU_ID": "9", "not valid": "x", "xcc_index": "1"},
    }
    config = {"commonconfig": {"MetricsFieldPrefix": "amd_"}, "GPUConfig": chosen, "NICConfig": {}}
    s = scraper(config=config)
    found = {x.name: x.labels for x in s.scrape() if not x.name.startswith(("amdgpu_", "hami_"))}
    assert found.keys() == {"amd_gpu_health", "amd_pcie_speed", "amd_gpu_nodes_total"}
    assert found["amd_gpu_nodes_total"] == {"hostname": "node-1", "cluster_name": "east"}
    assert s.values("amd_gpu_health", "gpu_id", "driver_version") == [("1", "6.14.14", 1)]
    assert list(found["amd_gpu_health"])[14:] == ["gpu_uuid", "driver_version", "cluster_name"]


def test_an_invalid_prefix_or_selector_is_dropped_with_a_warning(scraper, caplog):
    s = scraper(
        config={"CommonConfig": {"MetricsFieldPrefix": "a-"}, "GPUConfig": {"Selector": "3-1"}}
    )
    assert s.values("gpu_health") == [(1,), (1,)]
    assert len(caplog.records) == 2


@pytest.mark.parametrize(
    ("config", "message"),
    [({"ServerPort": 70000}, "ServerPort: expected a port"), ({"GPUConfig": []}, "GPUConfig: ")],
)
def test_a_wrong_value_in_config_json_is_named(scraper, config, message):
    with pytest.raises(BadInput, match=message):
        scraper(ONE, config)


def test_names_and_label_values_stay_text(scraper):
    text = 'a"} 1\ngpu_health{x="\\n\N{SNOWMAN}'
    labels = {"CustomLabels": {"rack": text}, "ExtraPodLabels": {"Team": "team"}}
    s = scraper(ONE, {"GPUConfig": labels})
    share(s, (text, 1, 0))
    s.sources.pod_labels.set({("ml", text): {"team": text}})
    assert s.values("gpu_health", "pod", "rack", "team") == [(text, text, text, 1)]
    assert s.values("hami_vgpu_memory_used_bytes", "pod") == [(text, GIB)]


@pytest.mark.parametrize(("model", "replays"), [("mi210", 7), ("mi300x", 2)])
def test_pcie_replays_come_from_their_own_file_where_the_table_lacks_them(scraper, model, replays):
    s = scraper(f"gpus: [{{model: {model}, at: [05], files: {{pcie_replay_count: '7'}}}}]")
    assert s.values("pcie_replay_count") == [(replays,)]
