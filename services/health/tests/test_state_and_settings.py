"""The stored verdicts, the settings, and what is made of processes and the exporter's answers."""

import json
import os
from pathlib import Path

import pytest

from amdcore import settings
from amdcore.driver.processes import Process
from amdcore.errors import BadInput
from amdcore.proto import grants_pb2, metricssvc_pb2
from amdgpu_health import roster, second_opinion, strays
from amdgpu_health.settings import HealthSettings

GIB = 1 << 30
SPLIT = "gpus: [{model: mi300x, at: [05, 85], compute: DPX}]"


def latched(bench):
    """A fault that only the stored state knows of."""
    b = bench(before=["ecc 0"])
    b.node.reboot()
    b.restart()
    return b


@pytest.mark.parametrize("name", ["verdicts.json", "health.json"])
@pytest.mark.parametrize("content", [b"", b'{"version": 1, "data": {"gpus": 7}}', b"\xff\x00"])
def test_a_damaged_file_is_set_aside_and_no_latch_is_lost(bench, name, content):
    b = latched(bench)
    b.restart()
    (b.host.state_dir / name).write_bytes(content)
    b.restart()
    assert b.codes() == ["ecc"]
    assert name in b.archive.damage[0]
    assert [path.read_bytes() for path in b.host.state_dir.glob("*.damaged-*")] == [content]
    b.restart()
    assert b.archive.damage == []
    assert "ecc" in (b.host.state_dir / name).read_text()


def test_a_full_state_directory_is_reported_and_loses_nothing_over_a_restart(bench, monkeypatch):
    b = bench()
    b.restart()
    fsync = os.fsync

    def full(descriptor):
        if b.host.state_dir.samefile(Path(f"/proc/self/fd/{descriptor}").readlink().parent):
            raise OSError(28, "No space left on device")
        fsync(descriptor)

    b.do("ecc 0")
    b.look()
    b.node.unload_driver()
    b.node.load_driver()
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        b.restart()
        assert b.codes() == ["ecc"]
        assert "ecc" not in (b.host.state_dir / "verdicts.json").read_text()
        assert "No space left on device" in b.ack("1").not_saved
    assert b.ack("1").not_saved == ""
    assert "ecc" in (b.host.state_dir / "verdicts.json").read_text()


def test_a_fault_of_a_later_release_keeps_its_gpu_withdrawn(bench):
    b = latched(bench)
    b.restart()
    for path in b.host.state_dir.glob("*.json"):
        path.write_text(path.read_text().replace('"ecc"', '"novel"'))
    b.restart()
    assert (b.look(3600), b.verdict().unhealthy) == (["novel"], True)
    assert not b.ack().gpus[0].unhealthy


def test_thresholds_come_from_the_exporters_config_unless_set(bench, tmp_path):
    limits = {"gpu_ecc_uncorrect_umc": 2, "GPU_ECC_UNCORRECT_BIF": 9, "GPU_CPER_MAX_AGE": "1h"}
    (tmp_path / "c.json").write_text(json.dumps({"gpuconfig": {"HealthThresholds": limits}}))
    flags = (f"-amd-metrics-config={tmp_path}/c.json", "--health-thresholds=ecc.bif=0", "-pulse=0")
    b = bench(*flags, before=["ecc 0 2", "ecc 1 1 pcie_bif"])
    assert (b.codes(), b.codes(1)) == ([], ["ecc"])


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--health-rules=temprature=off", "did you mean 'temperature'"),
        ("--health-rules=ecc", "expected RULE=VALUE"),
        ("--health-rules=ecc=never", "ecc: unknown value 'never'"),
        ("--health-thresholds=ecc.umc=-1", "ecc.umc: expected a number"),
        ("--health-thresholds=xgmi=1", "unknown rule 'xgmi'"),
        ("--health-delays=reset=soon", "reset: expected seconds"),
        ("--health-interval=0", "at least 10ms"),
    ],
)
def test_a_wrong_setting_is_refused_by_name(flag, message):
    with pytest.raises(BadInput, match=message):
        settings.load(HealthSettings, [flag], {})


def test_rules_are_a_mapping_in_a_file(tmp_path):
    (tmp_path / "c.yaml").write_text(
        "health-rules: {xgmi: off, aer: false}\nhealth-delays: [reset=2m]"
    )
    policy = settings.load(HealthSettings, [f"--config={tmp_path}/c.yaml"], {}).policy({})
    assert (policy.action("xgmi"), policy.action("aer"), policy.delay("reset")) == (
        "off",
        "off",
        120,
    )


def test_a_gpu_is_named_in_any_way_that_status_shows(bench):
    monitor = bench(node=SPLIT).monitor
    inventory = monitor.inventory.value
    gpu, part = inventory.gpus[1], inventory.gpus[1].devices[1]
    for name in ("1", "85:00.0", gpu.serial.upper(), part.id, part.smi_uuid, part.rocr_uuid):
        assert roster.named(name, monitor.records, inventory) == gpu.bdf
    for name in ("", "2", "0000:86:00.0"):
        with pytest.raises(BadInput, match="unknown GPU"):
            roster.named(name, monitor.records, inventory)


@pytest.mark.parametrize(
    ("pids", "size", "named"),
    [(None, 150, True), (None, 1, False), ([7], 150, False), ([8], 150, True), ([], 150, False)],
    ids=["no pod", "little", "the pod's own", "beside a pod", "perhaps the pod's"],
)
def test_only_a_process_that_is_surely_no_pods_is_named(bench, pids, size, named):
    inventory = bench(node=SPLIT).monitor.inventory.value
    device, grants = inventory.devices[1], grants_pb2.Grants()
    if pids is not None:
        grants.grants.add(pids=pids).shares.add(bdf=device.bdf, partition=1)
    found = strays.find(inventory, grants, [Process(7, {device.kfd_gpu_id: size * GIB})], 1024, str)
    assert [bdf for bdf, finding in found.items() if finding] == [device.bdf] * named


def test_the_exporters_partitions_are_matched_to_their_gpu(bench):
    inventory = bench(node=SPLIT).monitor.inventory.value
    listed = {"0000:05:00.1": "unhealthy", "0000:05:00.0": "healthy", "0000:99:00.0": "unhealthy"}
    states = [metricssvc_pb2.GPUState(Device=d, Health=h) for d, h in (listed | {"": ""}).items()]
    found = second_opinion.by_gpu(states, inventory)
    assert {bdf: bool(finding) for bdf, finding in found.items()} == {"0000:05:00.0": True}


@pytest.mark.parametrize("content", ["", '{"GPUConfig": {"HealthThresholds": 3}}', "{"])
def test_a_faulty_edit_of_config_json_leaves_the_thresholds_as_they_were(bench, tmp_path, content):
    path = tmp_path / "c.json"
    path.write_text('{"GPUConfig": {"HealthThresholds": {"GPU_ECC_UNCORRECT_UMC": 2}}}')
    b = bench(f"--exporter-config={path}", before=["ecc 0 2"])
    (tmp_path / "new").write_text(content)
    (tmp_path / "new").rename(path)
    b.monitor.config._reload()
    assert b.look() == []
    assert b.monitor.config.problem.value.startswith(f"{path}: ")
