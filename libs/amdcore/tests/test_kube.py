"""Credentials for the API server."""

import json

import pytest

from amdcore import kube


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
