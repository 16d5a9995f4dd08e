"""Fixtures for the plugin's tests."""

import pytest

from amdcore.driver.scan import Scanner
from amdcore.host import Host
from amdgpuctl import local
from amdsim.waiting import until


@pytest.fixture
def scan(make_node, root):
    """The inventory of a node description."""

    def inventory(source):
        make_node(source)
        return Scanner(Host(root)).scan()

    return inventory


@pytest.fixture
def state(root):
    """Waits until the plugin's stream shows a state that meets the condition."""

    def wait(condition=lambda found: found.complete):
        def met():
            found = local.grants(Host(root))
            return found if found is not None and condition(found) else None

        return until(met, "the plugin's state")

    return wait
