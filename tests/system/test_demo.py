"""amdgpuctl demo."""

from pathlib import Path


def test_the_demo_shows_what_pods_got_and_leaves_nothing_behind(ctl, root):
    done = ctl("demo")
    assert (done.returncode, done.stderr) == (0, "")
    for shown in ("0:72-143", "uncorrectable ECC", "waiting for pod default/batch", "success: "):
        assert shown in done.stdout
    training = next(line for line in done.stdout.splitlines() if line.startswith("training"))
    assert training.split()[-4:] == ["renderD128", "renderD136", "renderD144", "renderD152"]
    assert not list(root.iterdir())

    def command_line(path):
        try:
            return path.read_bytes()
        except OSError:
            return b""

    assert not [p for p in Path("/proc").glob("[0-9]*/cmdline") if bytes(root) in command_line(p)]
