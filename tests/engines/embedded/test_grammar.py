"""Grammars on a real tokenizer. The model is a stand-in, which would say anything."""

import json
import threading

import jsonschema
import pytest
from tokenizers import Tokenizer

from headrace_engines.contract import engine_pb2 as pb
from headrace_engines.embedded.grammar import Grammars
from tests.engines.driver import submit
from tests.engines.embedded.stand_ins import SimulatedModel, drive
from tests.tiny_models import real_model

SCHEMA = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "maxLength": 12},
        "size": {"type": "integer", "minimum": -5, "maximum": 300},
        "tags": {"type": "array", "items": {"enum": ["é", "b", None]}, "maxItems": 3},
    },
    "required": ["name", "size", "tags"],
    "additionalProperties": False,
}
JSON = "start: %json " + json.dumps(SCHEMA | {"x-guidance": {"whitespace_flexible": False}})


@pytest.fixture(scope="module")
def tokenizer():
    return Tokenizer.from_file(str(real_model()[1] / "tokenizer.json"))


@pytest.fixture(scope="module")
def end(tokenizer):
    return tokenizer.token_to_id("<|endoftext|>")


def started(tokenizer, **options):
    # Models often have a few logits more than their tokenizers have tokens.
    model = SimulatedModel(tokenizer.get_vocab_size() + 13)
    return drive(model, tokenizer=real_model()[1], **options)


@pytest.fixture(scope="module")
def driver(tokenizer):
    return started(tokenizer)


def following(lark, stream_id=0, **fields):
    fields = {"temperature": 1.0, "seed": stream_id} | fields
    return submit(stream_id, [5], 100, grammar=pb.Grammar(lark=lark), **fields)


def test_answers_are_valid_and_the_same_on_a_device_and_when_resumed(driver, tokenizer, end):
    requests = [following(JSON, seed, stop_token_ids=[end]) for seed in range(8)]
    answers = driver.run(*requests)
    assert len(set(map(tuple, answers))) == 8
    for tokens in answers:
        assert tokens[-1] == end
        jsonschema.validate(json.loads(tokenizer.decode(tokens[:-1])), SCHEMA)
    other = started(tokenizer, on_device=True)
    assert other.run(*requests) == answers
    for request, tokens in zip(requests, answers, strict=True):
        request.generated_token_ids[:] = tokens[: -1 - request.stream_id]
    assert other.run(*requests) == [tokens[-1 - n :] for n, tokens in enumerate(answers)]


def test_any_stop_token_can_end_it_but_only_where_the_grammar_may_end(driver, tokenizer, end):
    stops = [end, tokenizer.token_to_id("z")]
    for stop in stops:
        [tokens] = driver.run(
            following('start: "ab" /c*/', stop_token_ids=stops, logit_bias={stop: 50})
        )
        assert (tokenizer.decode(tokens[:-1]), tokens[-1]) == ("ab", stop)


def test_min_tokens_holds_only_while_the_grammar_can_go_on(driver, end):
    eager = {"stop_token_ids": [end], "logit_bias": {end: 100}, "min_tokens": 6}
    endless, short = driver.run(
        following("start: /[0-9]+/", 0, **eager), following('start: "7"', 1, **eager)
    )
    assert (endless.index(end), short.index(end)) == (6, 1)


def test_without_stop_tokens_it_ends_when_nothing_can_follow(driver, tokenizer):
    [tokens] = driver.run(following("start: /[0-9]{2,9}/"))
    assert len(tokenizer.decode(tokens)) == 9
    assert driver.deltas[0][-1].finish_reason == pb.FINISH_REASON_STOP


@pytest.mark.parametrize("named", ["<|endoftext|>", "<[{}]>"])
def test_a_grammar_can_name_a_special_token(driver, tokenizer, end, named):
    lark, digit = f'start: "1" {named.format(end)} "1"?', tokenizer.token_to_id("1")
    assert driver.run(following(lark)) == [[digit, end, digit]]
    assert driver.run(following(lark, stop_token_ids=[end], min_tokens=5)) == [[digit, end]]


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (following("start: nothing"), 'unknown name: "nothing"'),
        (following('start: ""'), "only the empty text"),
        (following('start: "a"', generated=[5]), "do not follow the grammar"),
        (
            following(
                'start: "1" x\nx: '
                + " | ".join(f'"a" x{n}' for n in range(3000))
                + "".join(f'\nx{n}: "b" x{n} | "c"' for n in range(3000))
            ),
            "followed further",
        ),
    ],
    ids=["unknown name", "no token", "wrong past", "too complex midway"],
)
def test_a_bad_grammar_ends_its_own_stream_with_the_cause(driver, bad, cause):
    assert len(driver.run(bad, submit(1, [5], 5))[1]) == 5
    assert driver.deltas[0][-1].finish_reason == pb.FINISH_REASON_REFUSED
    assert cause in driver.deltas[0][-1].error


def test_other_streams_run_while_a_grammar_compiles(driver, monkeypatch):
    release, constrain = threading.Event(), Grammars.constrain
    monkeypatch.setattr(Grammars, "constrain", lambda *given: release.wait() and constrain(*given))
    driver.deltas.clear()
    driver.step([following('start: "1"', 0), following('start: "1"', 1), submit(2, [5], 2)])
    load = driver.step(aborts=[1]).load
    assert (len(driver.tokens(2)), load.running, load.waiting) == (2, 0, 1)
    release.set()
    driver.finish()
    assert list(map(len, (driver.tokens(0), driver.tokens(1)))) == [1, 0]


def test_a_tokenizer_that_cannot_be_read_costs_only_the_grammars(tmp_path):
    (tmp_path / "tokenizer.json").write_text('{"model": {"vocab": {}}}')
    driver = drive(tokenizer=tmp_path)
    assert list(map(len, driver.run(following('start: "1"'), submit(1, [5], 2)))) == [0, 2]
    assert "does not support grammars" in driver.deltas[0][0].error
