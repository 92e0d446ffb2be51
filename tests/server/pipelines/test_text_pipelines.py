"""Python models and ensembles on OpenAI's API."""

import json

import openai
import pytest

from tests.backends.served_models import python_model
from tests.server.running_server import ENDLESS, HELLO, eventually
from tests.tensor_models import echo_config

SEEDED = {"temperature": 0.7, "seed": 3, "max_tokens": 20, "extra_body": {"ignore_eos": True}}
PIRATE_CHAT = [{"role": "system", "content": "Arr."}, *HELLO]

MESSAGES = 'input { name: "messages" data_type: TYPE_STRING dims: 1 }'
OPTIONS = 'input { name: "sampling_parameters" data_type: TYPE_STRING dims: 1 }'
TEXT = 'output { name: "text_output" data_type: TYPE_STRING dims: 1 }'
DECOUPLED = "model_transaction_policy { decoupled: true }"

SAY = """
def say(text):
    return pb_utils.InferenceResponse([pb_utils.Tensor("text_output", np.array([text], object))])
"""
# It sends the bytes of the last message one by one, and fails at an exclamation mark.
SPELLER = python_model(
    """
    def execute(self, requests):
        sender = requests[0].get_response_sender()
        for byte in json.loads(first(requests[0])[0])[-1]["content"].encode():
            error = pb_utils.InferenceResponse(error=pb_utils.TritonError("too loud", 3))
            sender.send(error if byte == ord("!") else say(bytes([byte])))
        sender.send(flags=pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
    """,
    SAY,
)


def chat(model, content="Hello", **options):
    return model.server.openai.chat.completions.create(
        model=model.name, messages=[{"role": "user", "content": content}], **options
    )


def test_pipelines_with_an_llms_tensors_are_listed(chat_pipeline):
    models = {each.id: each.max_model_len for each in chat_pipeline.openai.models.list()}
    assert models == {"tiny": 65536, "front": None, "pirate": None}
    assert chat_pipeline.openai.models.retrieve("pirate").id == "pirate"


@pytest.mark.parametrize(("name", "as_sent"), [("front", HELLO), ("pirate", PIRATE_CHAT)])
def test_a_chat_gets_the_llms_answer_whole_or_streamed(chat_pipeline, name, as_sent):
    create = chat_pipeline.openai.chat.completions.create
    direct = create(model="tiny", messages=as_sent, **SEEDED)
    whole = create(model=name, messages=HELLO, **SEEDED)
    *chunks, last = create(
        model=name, messages=HELLO, stream=True, stream_options={"include_usage": True}, **SEEDED
    )
    assert (whole.model, whole.choices) == (name, direct.choices)
    streamed = "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
    assert streamed == direct.choices[0].message.content
    assert chunks[-1].choices[0].finish_reason == "length"
    for usage in whole.usage, last.usage:
        assert (usage.prompt_tokens, usage.completion_tokens) == (direct.usage.prompt_tokens, 20)


def test_a_completion_is_continued_without_its_prompt(chat_pipeline):
    direct = chat_pipeline.complete(ignore_eos=True).json()
    through = chat_pipeline.complete(model="front", ignore_eos=True).json()
    assert through["choices"][0]["text"] == direct["choices"][0]["text"]


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"model": "front", "prompt": [1, 2]}, "not token ids"),
        ({"model": "front", "max_tokens": 10**6}, "In step 1 ('tiny')"),
        ({"model": "front", "n": 2}, "'n' is not supported"),
        ({"model": "front", "logprobs": 0}, "'logprobs' is not supported"),
        ({"model": "pirate"}, "use /v1/chat/completions"),
        ({"model": "upper"}, "no BYTES output 'text_output'"),
    ],
)
def test_what_a_pipeline_cannot_take_is_refused_with_the_reason(chat_pipeline, fields, words):
    response = chat_pipeline.complete(stream=True, **fields)
    assert response.status_code == 400
    assert words in response.json()["error"]["message"]


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("tools", {"tools": [{"type": "function", "function": {"name": "f"}}]}),
        ("tool_calls", {"messages": [{"role": "tool", "content": "1", "tool_call_id": "a"}]}),
        ("chat_template_kwargs", {"chat_template_kwargs": {"mood": "calm"}}),
        ("add_generation_prompt", {"add_generation_prompt": False}),
    ],
)
def test_what_the_messages_tensor_cannot_hold_is_refused_by_name(chat_pipeline, name, fields):
    body = {"model": "front", "messages": HELLO, **fields}
    response = chat_pipeline.http.post("/v1/chat/completions", json=body)
    assert (response.status_code, response.json()["error"]["param"]) == (400, name)


def test_a_format_and_a_bias_are_passed_on(chat_pipeline):
    chosen = chat_pipeline.complete(model="front", guided_choice=["north"], echo=True).json()
    assert chosen["choices"][0]["text"] == "Hellonorth"
    biased = [chat_pipeline.complete(model=m, logit_bias={"900": 100}) for m in ("front", "tiny")]
    texts = [each.json()["choices"][0]["text"] for each in (*biased, chat_pipeline.complete())]
    assert texts[0] == texts[1] != texts[2]


@pytest.mark.parametrize("name", ["front", "pirate"])
@pytest.mark.parametrize("stream", [False, True])
def test_a_hang_up_stops_the_llm(chat_pipeline, name, stream):
    before = chat_pipeline.metric("requests_total", outcome="cancelled")
    tokens = chat_pipeline.metric("generated_tokens_total")
    body = json.dumps({"model": name, "messages": HELLO, "stream": stream, **ENDLESS}).encode()
    head = b"POST /v1/chat/completions HTTP/1.1\r\nhost: test\r\ncontent-length: %d\r\n\r\n"
    with chat_pipeline.connect() as client:
        client.sendall(head % len(body) + body)
        eventually(lambda: chat_pipeline.metric("generated_tokens_total") > tokens)
    chat_pipeline.wait_for_metric("requests_total", before + 1, outcome="cancelled")


def test_a_model_that_batches_and_answers_once_gets_the_chat_and_the_options(load):
    body = """
        def execute(self, requests):
            inputs = requests[0].inputs()
            given = {each.name(): json.loads(each.as_numpy()[0, 0]) for each in inputs}
            return [say([json.dumps(given)])]
    """
    model = load(f"max_batch_size: 4 {MESSAGES} {OPTIONS} {TEXT}", python_model(body, SAY))
    reply = chat(model, max_completion_tokens=5, stop="\n", extra_body={"priority": -1})
    assert json.loads(reply.choices[0].message.content) == {
        "messages": [{"role": "user", "content": "Hello"}],
        "sampling_parameters": {"max_tokens": 5, "stop": ["\n"], "priority": -1},
    }
    assert (reply.choices[0].finish_reason, reply.usage.total_tokens) == ("stop", 0)


def test_a_model_with_only_the_two_tensors_streams_whole_characters_and_its_errors(load):
    model = load(f"{MESSAGES} {TEXT} {DECOUPLED}", SPELLER)
    assert chat(model, "Grüße 🌊").choices[0].message.content == "Grüße 🌊"
    with pytest.raises(openai.BadRequestError, match="too loud"):
        chat(model, "!", stream=True)
    with pytest.raises(openai.BadRequestError, match="'temperature' would be ignored"):
        chat(model, temperature=0)
    pieces = []
    with pytest.raises(openai.APIError, match="too loud"):
        pieces.extend(each.choices[0].delta.content for each in chat(model, "né! no", stream=True))
    assert "".join(pieces) == "né"


def test_a_model_that_needs_another_input_is_not_listed(load):
    needy = load(f"{echo_config()} {MESSAGES} {TEXT} {DECOUPLED}", SPELLER)
    assert not needy.server.openai.models.list().data
    with pytest.raises(openai.BadRequestError, match="'INPUT0' is not optional"):
        chat(needy)
