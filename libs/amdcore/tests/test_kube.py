"""Credentials for the API server, and the first use of its client."""

import json
import subprocess
import sys

import pytest

from amdcore import kube

FIRST_USE = """
import sys
from amdcore import kube
api, locked = kube.Api(sys.argv[1]), set()
def note(event, arguments):
    if event == "import" and arguments[0].startswith("urllib3"):
        locked.add(api._lock.locked())
sys.addaudithook(note)
{}
print(locked)
"""


def with_token(api, token):
    config = json.loads(api.kubeconfig.read_text())
    (api.kubeconfig.parent / "token").write_text(token)
    config["users"][0]["user"] = {"tokenFile": str(api.kubeconfig.parent / "token")}
    api.kubeconfig.write_text(json.dumps(config))
    return kube.Api(api.kubeconfig)


def test_a_token_file_may_end_in_a_newline(api):
    node = with_token(api, "made-up\n").call("get", "/api/v1/nodes/node-1")
    assert node["metadata"]["name"] == "node-1"


def test_an_unusable_token_is_an_error_that_does_not_quote_it(api):
    with pytest.raises(kube.ApiError, match=r"cannot get nodes.*credentials") as raised:
        with_token(api, "made-up\nsecond line").call("get", "/api/v1/nodes/node-1")
    assert "made-up" not in str(raised.value)


@pytest.mark.parametrize(
    "use", ['api.call("get", "/api/v1/nodes/node-1")', 'next(api.events("/api/v1/nodes", {}))']
)
def test_one_thread_at_a_time_loads_the_http_library(api, use):
    command = [sys.executable, "-c", FIRST_USE.format(use), api.kubeconfig]
    assert subprocess.check_output(command, text=True) == "{True}\n"
