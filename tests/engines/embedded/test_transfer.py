"""KV blocks from a prefill engine to a decode engine, over their real sockets."""

import dataclasses
import threading

import pytest
import trustme

from headrace_engines.contract import engine_pb2 as pb
from headrace_engines.contract.launch import StartError
from headrace_engines.contract.peers import PEER_NAME
from headrace_engines.embedded.transfer import fetching, offers
from headrace_engines.embedded.transfer.wire import Parameters
from tests.engines.driver import Driver, submit
from tests.engines.embedded.stand_ins import drive
from tests.tiny_models import save_tiny_model

PROMPT = [token * 7 % 11 % 8 for token in range(200)]
RANDOM = {"temperature": 1.0, "seed": 5}


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    """Two of the stand-in's blocks."""
    monkeypatch.setattr(offers, "PIECE_BYTES", 256)


def prefill(driver, prompt=PROMPT, **fields):
    assert driver.run(submit(0, prompt, 20, prefill_only=True, **fields)) == [[]]
    [delta] = driver.deltas[0]
    assert (delta.finish_reason, delta.prompt.tokens) == (pb.FINISH_REASON_PREFILLED, len(prompt))
    assert driver.steps[-1].load.used_blocks == 0
    return delta.kv_transfer_parameters


def decode(driver, source, parameters, prompt=PROMPT, **fields):
    """The tokens and the usage. Meanwhile the source's engine runs on a thread."""
    done = threading.Event()

    def serve():
        while not done.is_set():
            source.engine.step()

    thread = threading.Thread(target=serve)
    thread.start()
    try:
        request = submit(1, prompt, 20, kv_transfer_parameters=parameters, **RANDOM, **fields)
        [tokens] = driver.run(request)
    finally:
        done.set()
        source.engine.receive(source, pb.Commands())
        thread.join()
    usage = driver.deltas[1][0].prompt
    return tokens, (usage.cached_tokens, usage.transferred_tokens)


def unsplit(prompt=PROMPT, **fields):
    return drive().run(submit(0, prompt, 20, **RANDOM, **fields))[0]


@pytest.mark.parametrize("cache", ["auto", "int8"])
def test_a_real_model_gives_the_same_tokens_and_computes_only_the_last_block(tmp_path, cache):
    save_tiny_model(tmp_path)
    source, driver, whole = (
        Driver(tmp_path, role, kv_cache_dtype=cache) for role in ("prefill", "decode", "both")
    )
    [expected] = whole.generate([PROMPT], 20, **RANDOM)
    assert decode(driver, source, prefill(source)) == (expected, (192, 192))
    assert sum(step.batch_tokens for step in driver.steps) == 8 + 19


def test_blocks_of_another_cache_type_are_refused(tmp_path, caplog):
    save_tiny_model(tmp_path)
    source, driver = Driver(tmp_path, "prefill", kv_cache_dtype="int8"), Driver(tmp_path, "decode")
    [expected] = Driver(tmp_path).generate([PROMPT], 20, **RANDOM)
    assert decode(driver, source, prefill(source)) == (expected, (0, 0))
    assert "its blocks are embedded, 16 tokens, tuned int8" in caplog.text


def test_a_prompt_longer_than_one_read_arrives_whole():
    source, driver, prompt = drive(role="prefill"), drive(role="decode"), PROMPT * 4
    assert decode(driver, source, prefill(source, prompt), prompt) == (unsplit(prompt), (784, 784))


def test_blocks_already_cached_are_not_fetched():
    source, driver = drive(role="prefill"), drive(role="decode")
    driver.generate([PROMPT[:70]], 1)
    assert decode(driver, source, prefill(source)) == (unsplit(), (192, 128))


def test_a_resumed_stream_fetches_its_generated_blocks_too():
    source, driver, whole = drive(role="prefill"), drive(role="decode"), unsplit()
    parameters = prefill(source, generated=whole[:12])
    assert decode(driver, source, parameters, generated=whole[:12]) == (whole[12:], (200, 200))


def test_what_the_prefill_worker_has_evicted_is_computed():
    source, driver = drive(blocks=16, role="prefill"), drive(role="decode")
    parameters = prefill(source)
    prefill(source, [2] * 144)
    assert decode(driver, source, parameters) == (unsplit(), (112, 112))


def test_a_ticket_opens_only_its_own_prompt():
    source, driver = drive(role="prefill"), drive(role="decode")
    prefill(source)
    assert decode(driver, source, prefill(source, PROMPT[:40])) == (unsplit(), (32, 32))


@pytest.mark.parametrize(
    "change", [{"ticket": "00" * 16}, {"ticket": "?"}, {"kv_format": "other"}, {"address": 7}]
)
def test_wrong_parameters_mean_a_local_prefill(change, caplog):
    source, driver = drive(role="prefill"), drive(role="decode")
    wrong = dataclasses.replace(Parameters.from_bytes(prefill(source)), **change)
    assert decode(driver, source, wrong.to_bytes()) == (unsplit(), (0, 0))
    assert "computed here" in caplog.text


def test_a_prefill_worker_with_tls_gives_blocks_only_over_it(tmp_path):
    authority, ca, pair = trustme.CA(), str(tmp_path / "ca.pem"), str(tmp_path / "pair.pem")
    authority.cert_pem.write_to_path(ca)
    authority.issue_cert(PEER_NAME).private_key_and_cert_chain_pem.write_to_path(pair)
    source = drive(role="prefill", tls_cert=pair, tls_key=pair)
    parameters = prefill(source)
    assert decode(drive(role="decode", tls_ca=ca), source, parameters) == (unsplit(), (192, 192))
    assert decode(drive(role="decode"), source, parameters) == (unsplit(), (0, 0))


def test_a_ticket_expires(monkeypatch):
    monkeypatch.setattr(offers, "TICKET_LIFE_S", -1)
    source, driver = drive(role="prefill"), drive(role="decode")
    assert decode(driver, source, prefill(source)) == (unsplit(), (0, 0))


def test_a_prefill_worker_that_hangs_stalls_no_stream_and_is_given_up(monkeypatch):
    monkeypatch.setattr(fetching, "TIME_LIMIT_S", 0.3)
    source, driver = drive(role="prefill"), drive(role="decode")
    waiting = submit(1, PROMPT, 20, kv_transfer_parameters=prefill(source), **RANDOM)
    step = driver.step([waiting, submit(2, [2], 5)])
    assert ([delta.stream_id for delta in step.deltas], step.load.waiting) == ([2], 1)
    driver.finish()
    assert driver.tokens(1) == unsplit()
    source.step()


def test_a_full_decode_worker_takes_what_fits_and_evicts_no_live_block():
    source, driver = drive(role="prefill"), drive(blocks=16, role="decode")
    [expected] = drive().generate([[3] * 100], 140)
    parameters = prefill(source)
    driver.step([submit(2, [3] * 100, 140)])
    assert decode(driver, source, parameters)[0] == unsplit()
    assert driver.tokens(2) == expected
    assert driver.steps[-1].load.used_blocks == 0


def test_a_decode_worker_offers_nothing():
    driver = drive(role="decode")
    driver.run(submit(0, PROMPT, 1, prefill_only=True))
    assert "only a prefill worker" in driver.deltas[0][0].error


def test_a_role_needs_the_prefix_cache():
    with pytest.raises(StartError, match="enable_prefix_caching"):
        drive(role="decode", enable_prefix_caching=False)
