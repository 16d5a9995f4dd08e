"""amdgpuctl status and topology on a node."""

import json

from amdsim.waiting import until, until_equal


def rows(done):
    return [" ".join(line.split()) for line in done.stdout.splitlines()]


def test_status_without_the_plugin_does_not_guess_what_is_free(make_node, ctl):
    make_node("mixed")
    done = ctl("status")
    assert done.returncode == 0
    assert rows(done)[3].startswith(
        "2 0000:85:00.0 AMD Instinct MI300X gfx942 CPX/NPS1 8 x 38 CUs 192 GiB 1 n/a n/a"
    )
    assert sum("amdgpu_xcp_" in row for row in rows(ctl("status", "--devices"))) == 7


def test_status_shows_the_plugins_grants(make_node, kubelet, start, ctl):
    make_node("mi300x-pair")
    start("plugin")
    until_equal(kubelet.allocatable, {"amd.com/gpu": 2})
    kubelet.admit("job", {"amd.com/gpu": 1})

    def use():
        return [
            (g["free"], g["used"], g["pods"])
            for g in json.loads(ctl("status", "-o", "json").stdout)["gpus"]
        ]

    assert until(lambda: use() == [(0, 1, ["default/job"]), (1, 0, [])])


def test_a_problem_is_exit_1_with_its_remedy_and_wrong_use_is_2(make_node, ctl):
    make_node("mi300x-pair").unload_driver()
    for view in ("status", "topology"):
        done = ctl(view)
        assert (done.returncode, "modprobe amdgpu" in done.stdout) == (1, True)
    done = ctl("status", "--host-root=/no/such/place")
    assert (done.returncode, done.stderr) == (
        2,
        "amdgpuctl: --host-root: /no/such/place is not a directory\n",
    )


def test_a_devices_text_is_not_markup_or_terminal_codes(make_node, ctl):
    make_node(
        r'gpus: [{model: mi210, at: [03], pci-id: 7fff, files: {product_name: "[red]A[/] \e[2J"}}]'
    )
    assert r"[red]A[/] \x1b[2J" in ctl("status").stdout


def test_topology(make_node, ctl):
    make_node("mixed")
    assert rows(ctl("topology"))[:2] == [
        "GPU BDF NUMA HIVE 0 1 2 3",
        "0 0000:05:00.0 0 0 . XGMI XGMI PCIe",
    ]
    links = json.loads(ctl("topology", "-o", "json").stdout)["links"]
    assert links[0] == {"a": "0000:05:00.0", "b": "0000:27:00.0", "kind": "xgmi", "weight": 15}


def test_status_says_when_a_gpu_is_not_offered_or_no_kubelet_listens(make_node, start, ctl, root):
    make_node("mi300x-pair")
    start("plugin", "--exclude=05:00.0")
    until((root / "run/amdgpu-k8s/plugin.sock").exists)
    done = ctl("status")
    assert done.returncode == 1
    assert "0000:05:00.0 is not offered" in done.stdout
    assert "The kubelet has not been sent amd.com/gpu" in done.stdout
