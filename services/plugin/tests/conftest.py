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


@pytest.fixture
def first_list(kubelet):
    """The healthy ids in the first list that the plugin now running sends."""

    def wait(resource):
        def sent():
            plugin = kubelet.plugins.get(resource)
            return plugin if plugin and plugin.live and plugin.lists else None

        return until(sent, f"a list of {resource}").first_healthy

    return wait


@pytest.fixture
def kill(kubelet):
    """kill -9, until the kubelet has noticed."""

    def end(plugin):
        plugin.kill()
        until(lambda: not any(connection.live for connection in kubelet.plugins.values()))

    return end
