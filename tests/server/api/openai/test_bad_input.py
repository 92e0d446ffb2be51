"""Each bad request gets a 4xx that names its field, and leaves the worker as it was."""

import json

import openai
import pytest

from tests.server.running_server import HELLO

CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,"}}


@pytest.fixture(scope="module", autouse=True)
def _the_worker_survives(server):
    yield
    assert server.complete().status_code == 200
    assert server.metric("worker_restarts_total") == 0


def post(server, path, **fields):
    prompt = {"messages": HELLO} if path == CHAT else {"prompt": "Hi"}
    body = {"model": "tiny", "max_tokens": 2} | prompt | fields
    return server.http.post(path, content=json.dumps(body))


def error_of(response, status=400):
    assert response.status_code == status, response.text
    assert response.headers["x-request-id"]
    error = response.json()["error"]
    assert error.keys() == {"message", "type", "param", "code"}
    return error


WRONG_VALUES = {
    "model": [5, None],
    "stream": ["yes"],
    "temperature": ["hot", -0.1, 2.1, float("nan"), float("inf"), 10**400],
    "top_p": [-0.1, 1.1],
    "top_k": [-2, 1.5, 2**70],
    "min_p": [2],
    "presence_penalty": [3],
    "frequency_penalty": [-3],
    "repetition_penalty": [0, -1, 1e-320, 1e300],
    "max_tokens": [0, -1, True, "5", 2**32, 10**30, 70_000],
    "max_completion_tokens": [0],
    "min_tokens": [-1, 3],
    "seed": [2**64, -(2**63) - 1, 1.5],
    "priority": [2**63],
    "stop": [5, "x" * 1000, ["x"] * 100, [None], "\ud800"],
    "stop_token_ids": [[-1], [10**6], [2**64], 5],
    "cache_salt": [5, "x" * 5000],
    "n": [0, 129],
    "logprobs": [21, "yes"],
    "prompt_logprobs": [-1, 21],
    "logit_bias": [{"a": 1}, {"5": 101}, {"999999": 1}],
}
UNBUILT_VALUES = {
    "best_of": [2],
    "suffix": ["end"],
    "modalities": [["audio"]],
    "web_search_options": [{}],
    "use_beam_search": [True],
    "bad_words": [["no"]],
}


@pytest.mark.parametrize("path", [CHAT, COMPLETIONS])
@pytest.mark.parametrize("field", WRONG_VALUES | UNBUILT_VALUES)
def test_a_wrong_or_unbuilt_option_is_refused_by_name(server, path, field):
    for value in (WRONG_VALUES | UNBUILT_VALUES)[field]:
        error = error_of(post(server, path, **{field: value}))
        assert error["param"].partition("[")[0] == field, value
        assert (error["code"] == "unsupported_parameter") == (field in UNBUILT_VALUES)


@pytest.mark.parametrize(
    ("messages", "field"),
    [
        ([], "messages"),
        ("Hi", "messages"),
        (["Hi"], "messages[0]"),
        ([{"content": "Hi"}], "messages[0].role"),
        ([{"role": "wizard", "content": "Hi"}], "messages[0].role"),
        ([{"role": "user"}], "messages[0].content"),
        ([{"role": "user", "content": 5}], "messages[0].content"),
        ([*HELLO, {"role": "user", "content": "a\udc00"}], "messages[1].content"),
        ([{"role": "user", "content": [IMAGE]}], "messages[0].content[0].image_url"),
        ([{"role": "user", "content": [{"type": "input_audio"}]}], "messages[0].content[0].type"),
        ([{"role": "user", "content": [{"type": "text"}]}], "messages[0].content[0].text"),
        ([{"role": "tool", "content": "4"}], "messages[0].tool_call_id"),
        ([{"role": "assistant", "tool_calls": [{}]}], "messages[0].tool_calls[0].id"),
    ],
)
def test_bad_messages_are_refused_with_their_place(server, messages, field):
    assert error_of(post(server, CHAT, messages=messages))["param"] == field


@pytest.mark.parametrize(
    "prompt",
    ["", [], [""], [[]], None, 5, [-1], [10**6], [2**40], [1.5], ["a", ""], [1, "a"], ["a"] * 1025],
)
def test_a_bad_prompt_is_refused(server, prompt):
    assert error_of(post(server, COMPLETIONS, prompt=prompt))["param"].startswith("prompt")


@pytest.mark.parametrize(
    "body",
    [b"", b"{", b"[]", b"null", b'{"a": "\xff"}', b"[" * 100_000, b'{"a": %s}' % (b"9" * 5000)],
    ids=["empty", "cut", "array", "null", "not UTF-8", "deep", "endless number"],
)
def test_a_body_that_is_no_json_object_is_refused(server, body):
    assert "request body" in error_of(server.http.post(CHAT, content=body))["message"]


def test_a_missing_field_is_named(server):
    assert error_of(server.http.post(CHAT, json={"model": "tiny"}))["param"] == "messages"
    assert error_of(server.http.post(CHAT, json={"messages": HELLO}))["param"] == "model"


def test_an_unknown_model_is_404_and_the_served_ones_are_named(server):
    with pytest.raises(openai.NotFoundError, match="'tiny'") as refusal:
        server.openai.chat.completions.create(model="tniy", messages=HELLO, stream=True)
    assert (refusal.value.param, refusal.value.code) == ("model", "model_not_found")


@pytest.mark.parametrize("prompt", [[5] * 70_000, " a" * 70_000], ids=["ids", "text"])
def test_a_prompt_past_the_context_is_refused_with_both_numbers(server, prompt):
    error = error_of(post(server, COMPLETIONS, prompt=prompt, stream=True))
    assert (error["param"], error["code"]) == ("prompt", "context_length_exceeded")
    assert "70000" in error["message"]
    assert "65536" in error["message"]


def test_a_body_past_the_limit_is_refused_however_it_is_sent(server):
    megabytes = [b" " * 2**20] * 5
    for content in (b"".join(megabytes), iter(megabytes)):
        assert "4194304" in error_of(server.http.post(CHAT, content=content), 413)["message"]


def test_a_size_merely_claimed_is_refused_without_waiting_for_it(server):
    with server.connect() as client:
        client.sendall(b"POST /v1/completions HTTP/1.1\r\ncontent-length: 99999999999\r\n\r\n")
        assert client.recv(1024).startswith(b"HTTP/1.1 413")


def test_a_hang_up_in_the_middle_of_a_body_is_no_error(server):
    with server.connect() as client:
        client.sendall(b"POST /v1/completions HTTP/1.1\r\ncontent-length: 100\r\n\r\n{")
    assert server.complete().status_code == 200
    assert "error" not in server.output


def test_a_wrong_path_or_method_has_the_same_shape(server):
    assert "/v1/nothing" in error_of(server.http.post("/v1/nothing"), 404)["message"]
    error_of(server.http.get("/docs"), 404)
    for response, allowed in (
        (server.http.get(CHAT), "POST"),
        (server.http.post("/v1/models"), "GET"),
    ):
        error_of(response, 405)
        assert response.headers["allow"] == allowed
