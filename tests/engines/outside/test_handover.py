import os

import pytest

from headrace_engines.contract.launch import StartError, WorkerSpec
from headrace_engines.outside.handover import prepare_network, seal, unseal
from tests.engines.driver import submit

PARAMETERS = {"blocks": [[3, 4]]}


def opened(sealed, prompt=(1, 2), **fields):
    return unseal(submit(9, prompt, 5, kv_transfer_parameters=sealed, **fields))


def test_parameters_open_only_whole_in_time_and_for_their_own_prompt():
    sealed = seal(submit(1, [1, 2], 1), PARAMETERS, 600)
    assert opened(sealed) == PARAMETERS
    assert opened(sealed[:-1]) == {}
    assert opened(sealed, [1, 3]) == {}
    assert opened(sealed, cache_salt="another") == {}
    assert opened(seal(submit(1, [1, 2], 1), PARAMETERS, 0)) == {}


@pytest.mark.parametrize(("host", "devices"), [("127.0.0.1", "lo"), ("192.0.2.1", None)])
def test_blocks_keep_to_loopback_unless_the_peers_are_elsewhere(monkeypatch, host, devices):
    monkeypatch.setattr(os, "environ", {})
    prepare_network(WorkerSpec("", "", {}, peer_host=host), "connector")
    assert os.environ.get("UCX_NET_DEVICES") == devices


def test_tls_is_not_left_out_in_silence(monkeypatch):
    monkeypatch.setattr(os, "environ", {})
    with pytest.raises(StartError, match="without TLS; set connector"):
        prepare_network(WorkerSpec("", "", {}, tls_cert="worker.pem"), "connector")
    prepare_network(WorkerSpec("", "", {"connector": {}}, tls_cert="worker.pem"), "connector")
