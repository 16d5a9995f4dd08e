"""amdgpuctl sim."""

import subprocess
import sys

from amdsim.waiting import until_equal


def test_a_running_simulation_can_be_tried_out(root, start, ctl):
    command = [sys.executable, "-m", "amdgpuctl", "sim", "run", "mi300x-pair", "--host-root", root]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as simulation:
        try:
            assert "is ready" in simulation.stdout.readline()
            assert "is amdgpu-plugin running" in ctl("sim", "do", "admit", "early").stderr
            start("plugin")
            assert ctl("sim", "do", "mode", "1", "qpx").stdout == "0000:85:00.0 is in QPX/NPS1\n"
            until_equal(
                lambda: ctl("sim", "do", "resources").stdout, "amd.com/gpu: 5 of 5 healthy\n"
            )
            assert "/dev/dri/renderD139" in ctl("sim", "do", "admit", "job", "4").stdout
            wrong = ctl("sim", "do", "unplug")
            assert (wrong.returncode, wrong.stderr) == (2, "amdgpuctl: usage: unplug GPU\n")
        finally:
            simulation.terminate()
    assert simulation.returncode == 0
    assert "no simulation runs" in ctl("sim", "do", "resources").stderr


def test_the_real_root_is_refused(ctl):
    done = ctl("sim", "do", "resources", "--host-root=/")
    assert (done.returncode, "a directory of its own" in done.stderr) == (2, True)
