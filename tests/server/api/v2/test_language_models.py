"""An LLM on the v2 protocol, with the tensors of Triton's vLLM and TensorRT-LLM backends."""

import base64
import json

import numpy as np
import pytest
import tritonclient.grpc
import tritonclient.http

from tests.server.api.v2.wire import events_of, inputs_of, stream_to
from tests.server.running_server import ENDLESS, HELLO
from tests.server.text.scripted import say, scripted_server
from tests.tensor_models import write_model

GENERATE = "/v2/models/tiny/generate"
GREEDY = {"temperature": 0, "max_tokens": 12, "ignore_eos": True}


@pytest.fixture
def answer(server):
    return server.complete(**GREEDY).json()["choices"][0]["text"]


def vllm_inputs(module, sampling, **switches):
    texts = {"text_input": "Hello", "sampling_parameters": json.dumps(sampling)}
    return inputs_of(
        module,
        **{name: np.array([text.encode()], object) for name, text in texts.items()},
        **{name: np.array([value]) for name, value in switches.items()},
    )


def test_generate_gives_the_prompt_and_the_same_answer_as_openais_route(server, answer):
    parameters = {"stream": False, **GREEDY}
    response = server.http.post(GENERATE, json={"text_input": "Hello", "parameters": parameters})
    head = {"model_name": "tiny", "model_version": "1"}
    assert response.json() == {**head, "text_output": f"Hello{answer}"}


def test_the_default_is_sixteen_tokens_and_extras_come_when_asked_for(server):
    asked = {f"return_{name}": True for name in ("finish_reason", "num_output_tokens")}
    body = {"text_input": "Hello", "ignore_eos": True, "exclude_input_in_output": True, **asked}
    reply = server.http.post(GENERATE, json=body).json()
    assert (reply["finish_reason"], reply["num_output_tokens"]) == ("length", 16)
    assert "num_input_tokens" not in reply


def test_messages_are_answered_as_on_the_chat_route(server):
    chat = server.openai.chat.completions.create(
        model="tiny", messages=HELLO, extra_body=GREEDY | {"max_tokens": 20}
    )
    body = {"messages": json.dumps(HELLO), **GREEDY, "max_tokens": 20}
    reply = server.http.post(GENERATE, json=body).json()
    assert reply["text_output"] == chat.choices[0].message.content
    counts = reply["num_input_tokens"], reply["num_output_tokens"]
    assert (reply["finish_reason"], *counts) == ("length", chat.usage.prompt_tokens, 20)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({}, "got neither"),
        ({"messages": json.dumps(HELLO), "text_input": "Hello"}, "got both"),
        ({"messages": json.dumps(HELLO), "exclude_input_in_output": False}, "cannot be false"),
        ({"messages": "Hello"}, "must be a JSON list of messages"),
        ({"messages": "[]"}, "length >= 1"),
        ({"messages": '[{"role": "tool", "content": ""}]'}, "$[0].role"),
        ({"messages": '[{"role": "user", "content": "", "tool_calls": []}]'}, "tool_calls"),
    ],
)
def test_a_bad_prompt_is_refused(server, body, words):
    response = server.http.post(GENERATE, json=body)
    assert (response.status_code, words in response.json()["error"]) == (400, True), response.text


def test_generate_stream_gives_the_answer_in_pieces(server, answer):
    body = {"text_input": "Hello", "stream": True, "sampling_parameters": json.dumps(GREEDY)}
    events = events_of(server.http.post(f"{GENERATE}_stream", json=body))
    assert "".join(event["text_output"] for event in events) == answer


def test_a_grpc_stream_gives_the_pieces_and_marks_the_last(server, answer):
    inputs = vllm_inputs(tritonclient.grpc, GREEDY, stream=True, return_num_output_tokens=True)
    text, tokens, is_last = b"", 0, False
    with stream_to(server) as (client, receive):
        client.async_stream_infer("tiny", inputs)
        while not is_last:
            result, error = receive()
            assert error is None
            text += result.as_numpy("text_output")[0]
            tokens += result.as_numpy("num_output_tokens")[0]
            is_last = result.get_response().parameters["triton_final_response"].bool_param
    assert (text.decode(), tokens) == (answer, 12)


@pytest.mark.parametrize("module", [tritonclient.http, tritonclient.grpc])
def test_a_plain_infer_gives_the_whole_answer(server, answer, module):
    client = server.triton_http if module is tritonclient.http else server.triton_grpc
    result = client.infer("tiny", vllm_inputs(module, GREEDY, exclude_input_in_output=True))
    assert result.as_numpy("text_output")[0].decode() == answer


def test_each_choice_has_its_element_whole_or_streamed(server):
    options = {"n": 3, "seed": 5, "max_tokens": 6, "ignore_eos": True}
    body = {"text_input": "Hello", "exclude_input_in_output": True, **options}
    body |= {"return_num_output_tokens": True, "return_finish_reason": True}
    whole = server.http.post(GENERATE, json=body).json()
    assert len(set(whole["text_output"])) == 3
    assert (whole["num_output_tokens"], whole["finish_reason"]) == ([6] * 3, ["length"] * 3)
    events = events_of(server.http.post(f"{GENERATE}_stream", json=body | {"stream": True}))
    pieces = zip(*(event["text_output"] for event in events), strict=True)
    assert list(map("".join, pieces)) == whole["text_output"]
    alone = server.http.post(GENERATE, json=body | {"n": 1}).json()["text_output"]
    assert alone == whole["text_output"][0]
    next_seed = server.http.post(GENERATE, json=body | {"seed": 6}).json()["text_output"]
    assert not set(next_seed) & set(whole["text_output"])


def test_logprobs_come_by_token_id_with_their_sum(server, answer):
    asked = {"return_logprobs": True, "return_cumulative_logprob": True}
    body = {"text_input": "Hello", "logprobs": 2, **GREEDY, **asked}
    reply = server.http.post(GENERATE, json=body).json()
    steps = [list(step.values()) for step in json.loads(reply["logprobs"])]
    assert [[each["rank"] for each in step] for step in steps] == [[1, 2]] * 12
    assert "".join(step[0]["decoded_token"] for step in steps) == answer
    assert reply["cumulative_logprob"] == pytest.approx(sum(step[0]["logprob"] for step in steps))


@pytest.mark.parametrize(
    "fields",
    [
        {"sampling_parameters": json.dumps({"structured_outputs": {"regex": "ab{2}"}})},
        {"structured_outputs": json.dumps({"choice": ["abb"]})},
        {"guided_decoding": json.dumps({"grammar": 'root ::= "a" "bb"'})},
        {"guided_regex": "abb", "ignore_eos": True},
    ],
)
def test_an_answer_can_be_given_a_format(server, fields):
    reply = server.http.post(GENERATE, json={"text_input": "Hello", **fields}).json()
    assert reply["text_output"] == "Helloabb"


def test_images_reach_the_engine_and_reasoning_has_its_own_output(tmp_path, server):
    png = base64.b64encode(b"\x89PNG\r\n\x1a\n").decode()
    pictured = {"text_input": say("A cat."), "image": [png], "exclude_input_in_output": True}
    refusal = server.http.post(GENERATE, json=pictured)
    assert refusal.status_code == 400, "the tiny model has no eyes"
    messages = json.dumps([{"role": "user", "content": say("<think>Hm.</think>Yes.")}])
    with scripted_server(tmp_path) as seeing:
        assert seeing.http.post(GENERATE, json=pictured).json()["text_output"] == "A cat."
        large = base64.b64encode(base64.b64decode(png) + bytes(3 << 20)).decode()
        copied = seeing.http.post(GENERATE, json=pictured | {"image": large, "n": 128})
        assert "too large for 128 choices" in copied.json()["error"]
        reply = seeing.http.post(GENERATE, json={"messages": messages, "return_reasoning": True})
    assert (reply.json()["reasoning"], reply.json()["text_output"]) == ("Hm.", "Yes.")


def test_cancelling_a_stream_stops_the_generation(server):
    before = server.metric("requests_total", outcome="cancelled")
    with stream_to(server) as (client, receive):
        client.async_stream_infer("tiny", vllm_inputs(tritonclient.grpc, ENDLESS, stream=True))
        assert receive()[1] is None
    server.wait_for_metric("requests_total", before + 1, outcome="cancelled")


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"sampling_parameters": "{"}, "'sampling_parameters' is not valid JSON"),
        ({"sampling_parameters": '{"temprature": 1}'}, "temprature"),
        ({"temperature": -1}, "temperature"),
        ({"max_tokens": 10**7}, "65536"),
        ({"stream": True, "exclude_input_in_output": False}, "exclude_input_in_output"),
        ({"image": "AAAA"}, "'image'"),
        ({"prompt_logprobs": 1}, "prompt_logprobs"),
        ({"stop": ["a"]}, "As a parameter"),
    ],
)
@pytest.mark.parametrize("route", [GENERATE, f"{GENERATE}_stream"])
def test_a_bad_option_is_refused_by_name(server, route, fields, words):
    response = server.http.post(route, json={"text_input": "Hello", **fields})
    assert (response.status_code, words in response.json()["error"]) == (400, True), response.text


def test_a_repository_with_tensorrt_llms_inputs_keeps_them(
    start_server, tiny_checkpoint, tmp_path, server
):
    options = {"model": str(tiny_checkpoint), "dtype": "float32", "kv_cache_memory_bytes": 1 << 26}
    config = 'backend: "embedded" input { name: "streaming" data_type: TYPE_BOOL dims: [1] }'
    write_model(tmp_path, "tiny", config, {"1/model.json": json.dumps(options)})
    other = start_server("--model-repository", tmp_path)
    greedy = server.complete(max_tokens=32).json()["choices"][0]["text"]
    assert other.http.post(GENERATE, json={"text_input": "Hello"}).json()["text_output"] == (
        f"Hello{greedy}"
    )
    body = {
        "text_input": "Hello",
        "streaming": True,
        "sampling_param_exclude_input_from_output": True,
    }
    texts = [e["text_output"] for e in events_of(other.http.post(f"{GENERATE}_stream", json=body))]
    assert texts[-1] == greedy
    assert all(greedy.startswith(text) for text in texts)
    asked = {"return_stop_reason": True, "return_cumulative_logprob": True}
    body = {"text_input": "Hello", "sampling_param_stop": greedy[-3:], **asked}
    reply = other.http.post(GENERATE, json=body).json()
    assert (reply["stop_reason"], reply["cumulative_logprob"] < 0) == (greedy[-3:], True)
