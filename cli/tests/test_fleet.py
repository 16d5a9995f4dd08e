"""The summary annotation, the fleet's views, and commands that run on a node through exec."""

import json
import shutil
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from amdcore import summary
from amdgpu_plugin.summarizer import Pace
from amdgpuctl import output
from amdgpuctl.fleet import relay
from amdsim.waiting import until, until_equal

GPU = "amd.com/gpu"


def test_a_node_is_followed_from_a_laptop(make_node, kubelet, start, api, laptop, our_pod):
    def row():
        return laptop("status").rows[1:2]

    make_node()
    api.objects.patch(api.node_key, {"status": {"allocatable": {GPU: "2"}}})
    start("health"), start("plugin", *api.flags, "--labels=false")
    until_equal(row, ["node-1 2 MI300X SPX/NPS1 2 0 healthy - - 6.14.14"])
    assert api.labels() == {}
    kubelet.admit("job", {GPU: 1})
    done = laptop("--node", "node-1", "cordon", "1", "--reason", "it's [b]$HOME")
    assert (done.code, done.rows[0]) == (0, "0000:85:00.0 is cordoned")
    assert "it's [b]$HOME" in done.out
    until_equal(row, ["node-1 2 MI300X SPX/NPS1 0 1 1 cordoned - - 6.14.14"])
    done = laptop("health")
    assert (done.code, done.rows[1]) == (1, "node-1 0000:85:00.0 cordoned cordoned")
    assert len(set(api.summaries)) == len(api.summaries) >= 2, "it is written only on change"

    done = laptop("uncordon", "9", "--node=node-1")
    assert (done.code, done.out, done.err.startswith("amdgpuctl: ")) == (2, "", True)
    api.objects.patch(api.node_key, {"metadata": {"annotations": {summary.ANNOTATION: None}}})
    until(lambda: summary.ANNOTATION in api.annotations(), "the summary to come back")


def test_a_node_has_a_summary_only_while_it_has_gpus(make_node, start, api):
    node = make_node()
    start("plugin", *api.flags)
    until(lambda: summary.ANNOTATION in api.annotations(), "the summary")
    node.unplug(0), node.unplug(1)
    until_equal(api.annotations, {})


def test_a_busy_node_writes_once_a_period_and_a_quiet_one_at_once():
    pace, now, writes = Pace(), 1000.0, []
    while now < 1600:
        writes.append(now := now + pace.pause(now))
        pace.spend(now)
    assert (writes[:4], writes[-1] - writes[-2], len(writes)) == ([1001, 1002, 1003, 1004], 15, 44)
    assert pace.pause(now + 60) == 1


@pytest.mark.parametrize(
    "text",
    [
        *("", "[]", "{", "[" * 10_000, '{"version":2,"gpus":[],"resources":[],"problems":[]}'),
        '{"version":1,"gpus":[{"bdf":7}],"resources":[],"problems":[]}',
        '{"version":1,"gpus":[],"resources":[{"name":"a","total":"x","healthy":1}],"problems":[]}',
    ],
    ids=range(7),
)
def test_a_summary_that_cannot_be_read_is_unknown_not_zero(text, add_node, laptop):
    add_node("a", annotations={summary.ANNOTATION: text})
    done = laptop("status")
    assert (done.code, done.rows[1]) == (0, "a n/a n/a n/a n/a n/a n/a - - n/a")


def test_the_fleets_status(api, add_node, laptop):
    add_node("a", used=1, labels={"pool": "x"})
    add_node("b", ("healthy", "unhealthy"), labels={"dcm.amd.com/gpu-config-profile": "split"})
    api.objects.patch(add_node("c"), {"status": {"allocatable": {GPU: "0"}}})
    done = laptop("status")
    assert done.rows[1:7] == [
        "a 2 MI300X SPX/NPS1 1 1 healthy - - n/a",
        "b 2 MI300X SPX/NPS1 1 0 1 unhealthy split requested n/a",
        "c 2 MI300X SPX/NPS1 n/a n/a n/a - - n/a",
        "",
        "3 nodes, 6 GPUs. Free: 2 of 4 amd.com/gpu.",
        "b: 0000:01:00.0 is unhealthy (ecc)",
    ]
    assert (done.code, api.requests) == (1, [("list", "nodes")])
    done = laptop("status", "-l", "pool=x", "-o", "json")
    assert (done.code, [node["name"] for node in done.json["nodes"]]) == (0, ["a"])
    assert "no node has the labels pool=y" in laptop("status", "-l", "pool=y").err


def test_a_plan_over_nodes_takes_a_file_from_the_laptop(
    make_node, add_node, api, laptop, our_pod, tmp_path
):
    make_node()
    add_node("a")
    api.objects.patch(api.node_key, {"status": {"capacity": {GPU: "2"}}})
    layout = {"profiles": [{"computePartition": "QPX", "memoryPartition": "NPS1"}]}
    (tmp_path / "p.json").write_text(json.dumps({"gpu-config-profiles": {"mine": layout}}))
    done = laptop("partition", "plan", "mine", "--profiles", tmp_path / "p.json")
    assert done.rows[1].startswith("a n/a n/a n/a a has no pod")
    assert (done.code, done.rows[2], api.writes()) == (1, "node-1 2 of 2 QPX/NPS1 0 -", [])
    done = laptop("partition", "list", "--node=node-1", f"--profiles={tmp_path}/p.json")
    assert done.rows[1] == "mine all QPX/NPS1 fits"


def test_exec_errors_name_the_fix(api, laptop, our_pod):
    assert "did you mean 'node-1'?" in laptop("topology", "--node=node1").err
    assert "name it with --node" in laptop("health", "ack", "--all").err
    api.forbidden.add(("get", "pods/exec"))
    error = laptop("topology", "--node=node-1").err
    assert "cannot get and create pods/exec" in error
    assert "grant that" in error
    api.objects.patch(our_pod, {"spec": {"containers": [{"name": "plugin"}]}})
    assert "node-1 has no pod" in laptop("topology", "--node=node-1").err


def test_an_answer_of_another_release_is_an_error_not_a_traceback(api, laptop, our_pod, tmp_path):
    (tmp_path / "amdgpuctl").write_text("#!/bin/sh\necho '{}'\n")
    (tmp_path / "amdgpuctl").chmod(0o755)
    api.containers["ours", "plugin"]["PATH"] = f"{tmp_path}:/usr/bin:/bin"
    api.objects.patch(api.node_key, {"status": {"capacity": {GPU: "2"}}})
    for words in (
        ("top", "--node=node-1"),
        ("doctor", "--node=node-1"),
        ("partition", "plan", "x"),
    ):
        done = laptop(*words)
        assert (done.code, "is not understood" in done.out + done.err) == (1, True)
    assert "not a capture" in laptop("capture", tmp_path / "c", "--node=node-1").err
    assert not (tmp_path / "c").exists()


def test_a_node_never_picks_up_a_kubeconfig(make_node, api, cli, root, tmp_path, monkeypatch):
    make_node()
    (tmp_path / ".kube").mkdir()
    shutil.copy(api.kubeconfig, tmp_path / ".kube/config")
    monkeypatch.setenv("KUBECONFIG", str(api.kubeconfig))
    for program in ("amdgpuctl", "kubectl-amdgpu"):
        on_node = (f"--host-root={root}",)
        assert "0000:05:00.0" in cli(*on_node, "status", program=program).out
        assert "PCI" in cli(*on_node, "doctor", program=program).out
        for words in (("why", "x"), ("partition", "rollout", "x", "-A"), ("status", "--node=x")):
            done = cli(*on_node, *words, program=program)
            assert (done.code, "--kubeconfig" in done.err) == (2, True)
    assert api.requests == []
    monkeypatch.delenv("KUBECONFIG")
    cli("status", "--all-nodes")
    assert api.requests == [("list", "nodes")]
    assert cli("status", "--context=none").code == 2


def test_a_nodes_output_keeps_colour_and_no_other_code():
    line = "\x1b[31mred\x1b[2J\x1b]0;title\x07\x1b[8m\r"
    assert (
        relay.harmless(line, True)
        == "\x1b[31mred" + r"\x1b[2J\x1b]0;title\x07\x1b[8m\r" + "\x1b[0m"
    )
    assert "\x1b" not in relay.harmless(line, False)


def test_colour_follows_no_color(add_node, laptop, monkeypatch):
    add_node("a")
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    assert "\x1b[32mhealthy" in laptop("status").out
    monkeypatch.setenv("NO_COLOR", "1")
    assert "\x1b[32m" not in laptop("status").out


@pytest.mark.parametrize("words", [("status",), ("status", "--devices"), ("topology",), ("top",)])
def test_at_80_columns_no_name_is_folded(words, make_node, here, monkeypatch):
    node = make_node("mi210-16" if words == ("topology",) else "mixed")
    monkeypatch.setenv(output.WIDTH_VARIABLE, "80")
    shown = here(*words).out
    assert max(map(len, shown.splitlines())) <= 80
    assert all(gpu.bdf in shown for gpu in node.machine.gpus)
    assert ("AMD Instinct MI300X" in shown) == (words in (("status",), ("top",)))


@given(st.lists(st.text("ab- ", max_size=60), min_size=2, max_size=6), st.integers(40, 160))
def test_a_table_loses_no_word(cells, width):
    shown = output.grid([str(n) for n in range(len(cells))], [cells], width).plain.split()
    assert set(" ".join(cells).split()) <= set(shown)


def test_help_loads_nothing_heavy():
    code = (
        "import sys, amdgpuctl.__main__ as m; m.arguments.parser().format_help();"
        "print({'grpc', 'kubernetes', 'rich', 'yaml', 'asyncio', 'google'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_bash_completes_commands(cli):
    script = cli("completion", "bash").out
    script += "\nCOMP_WORDS=(amdgpuctl partition roll); COMP_CWORD=2"
    script += "\n_shtab_amdgpuctl; echo ${COMPREPLY[@]}"
    done = subprocess.run(["bash"], input=script, capture_output=True, text=True, check=False)
    assert sorted(done.stdout.split()) == ["rollback", "rollout"]
