"""amdgpuctl partition on a node without Kubernetes or services."""

import json
import signal
import subprocess
import sys

import pytest

from amdcore import store
from amdgpuctl import demo
from amdgpuctl.demo import repartition
from amdsim import plain_driver
from amdsim.waiting import until


@pytest.fixture
def node(make_node):
    made = make_node()
    with plain_driver.answering(made):
        yield made


def test_an_exported_layout_can_be_asserted_and_applied(node, ctl, tmp_path):
    node.set_mode(1, "QPX")
    (tmp_path / "saved.json").write_text(ctl("partition", "export", "--name=saved").stdout)
    saved = ("saved", f"--profiles={tmp_path}/saved.json")
    node.set_mode(1, "SPX")
    differs = ctl("partition", "assert", *saved)
    assert differs.returncode == 1
    assert differs.stdout == "GPU 1 (0000:85:00.0) is in SPX/NPS1, not QPX/NPS1\n"
    assert "SPX/NPS1  QPX/NPS1  change" in ctl("partition", "plan", *saved).stdout
    applied = ctl("partition", "apply", *saved, "-o", "json")
    assert (applied.returncode, json.loads(applied.stdout)["state"]) == (0, "success")
    assert ctl("partition", "assert", *saved).returncode == 0


def test_list_says_which_profiles_fit(make_node, ctl):
    make_node("mi308x")
    listed = json.loads(ctl("partition", "list", "-o", "json").stdout)["profiles"]
    fits = {entry["name"]: entry["fit"] for entry in listed}
    assert [fits[name] for name in ("default", "cpx_nps1_all", "qpx_nps1_all")] == [
        "fits",
        "matches",
        "does not fit",
    ]
    typo = ctl("partition", "apply", "defualt")
    assert (typo.returncode, "did you mean 'default'" in typo.stderr) == (2, True)


def test_a_label_that_the_last_partitioner_saw_still_governs(node, ctl, root):
    record = {"request": {"source": "label", "profile": "default"}, "governed": True}
    store.write(root / "var/lib/amdgpu-k8s/partition.json", record)
    refused = ctl("partition", "apply", "cpx_nps1_all")
    assert (refused.returncode, "governs this node" in refused.stderr) == (1, True)
    assert ctl("partition", "apply", "cpx_nps1_all", "--without-label").returncode == 0


def test_an_interrupted_apply_releases_its_holds(node, root):
    node.start_process({(node.gpu(0).bdf, 0): 0})
    holds = root / "var/lib/amdgpu-k8s/holds.json"
    command = ["-m", "amdgpuctl", f"--host-root={root}", "partition", "apply", "cpx_nps1_all"]
    with subprocess.Popen([sys.executable, *command], stderr=subprocess.PIPE, text=True) as apply:
        until(lambda: (store.read(holds) or {}).get("holds"), "the holds")
        apply.send_signal(signal.SIGTERM)
        assert (apply.stderr.read(), apply.wait()) == ("", 130)
    assert "holds" not in store.read(holds)


def test_the_demo_waits_for_a_busy_gpu(monkeypatch, capsys, tmp_path):
    monkeypatch.setattr(demo, "SCENES", (repartition,))
    demo.play(str(tmp_path))
    shown = capsys.readouterr().out
    assert shown.index("waiting for pod default/batch") < shown.index("success: ")
    assert "Still running: default/training" in shown
