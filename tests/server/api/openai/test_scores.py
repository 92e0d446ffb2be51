"""Logprobs, echo and several choices, on the embedded engine and against transformers."""

import json

import pytest
import torch
import transformers
from openai.types import Completion
from openai.types.chat import ChatCompletion, ChatCompletionChunk

from headrace.api.openai import logprobs
from headrace.core.generation import Logprob, TokenLogprobs
from tests.server.api import strict
from tests.server.running_server import HELLO

PROMPT = "Once upon a 🙂, there"


@pytest.fixture(scope="module")
def tokenizer(tiny_checkpoint):
    return transformers.AutoTokenizer.from_pretrained(tiny_checkpoint)


@pytest.fixture(scope="module")
def reference(tiny_checkpoint):
    """The logprobs of every next token, after each of these."""
    model = transformers.AutoModelForCausalLM.from_pretrained(tiny_checkpoint)
    return lambda token_ids: model(torch.tensor([token_ids])).logits[0].log_softmax(-1).detach()


def near(expected):
    return pytest.approx(expected.tolist(), abs=1e-3)


def chat(server, **fields):
    body = {"model": "tiny", "messages": HELLO, "temperature": 0, "max_tokens": 6}
    return server.http.post("/v1/chat/completions", json=body | fields)


def streamed_choices(response):
    """The SDK's types have no room for the nulls that OpenAI's own chunks and echoes carry."""
    events = strict.events_in(response.text)[:-1]
    return [choice for each in events for choice in json.loads(each["data"])["choices"]]


def test_chat_logprobs_are_the_models_whole_and_streamed(server, tokenizer, reference):
    options = {"logprobs": True, "top_logprobs": 3}
    (choice,) = strict.whole(ChatCompletion, chat(server, **options)).choices
    token_ids = tokenizer.apply_chat_template(HELLO, add_generation_prompt=True, return_dict=False)
    for token in choice.logprobs.content:
        values, ids = reference(token_ids)[-1].topk(3)
        assert [each.logprob for each in token.top_logprobs] == near(values)
        assert (token.logprob, token.token) == (
            token.top_logprobs[0].logprob,
            tokenizer.decode(ids[0]),
        )
        token_ids.append(ids[0].item())
    spelt = b"".join(bytes(each.bytes) for each in choice.logprobs.content)
    assert spelt.decode() == choice.message.content
    chunks = strict.streamed(ChatCompletionChunk, chat(server, stream=True, **options))
    scored = (each.choices[0].logprobs for each in chunks)
    assert [token for each in scored if each for token in each.content] == choice.logprobs.content


def test_a_response_has_the_logprobs_of_a_chat(server):
    (choice,) = strict.whole(ChatCompletion, chat(server, logprobs=True, top_logprobs=2)).choices
    options = {"input": HELLO, "temperature": 0, "max_output_tokens": 6, "top_logprobs": 2}
    whole = server.openai.responses.create(model="tiny", **options).output[0].content[0]
    assert [e.to_dict() for e in whole.logprobs] == [e.to_dict() for e in choice.logprobs.content]
    events = server.openai.responses.create(model="tiny", stream=True, **options)
    deltas = [each for each in events if each.type == "response.output_text.delta"]
    assert [e.logprob for d in deltas for e in d.logprobs] == [e.logprob for e in whole.logprobs]


@pytest.mark.parametrize("max_tokens", [0, 3])
def test_an_echo_scores_the_prompt_and_places_each_token(server, tokenizer, reference, max_tokens):
    options = {"prompt": PROMPT, "echo": True, "logprobs": 1, "max_tokens": max_tokens}
    answer = server.complete(**options).json()
    (choice,) = answer["choices"]
    scores, token_ids = choice["logprobs"], tokenizer.encode(PROMPT)
    assert choice["text"].startswith(PROMPT)
    assert (answer["usage"]["completion_tokens"], choice["finish_reason"]) == (max_tokens, "length")
    assert {len(each) for each in scores.values()} == {len(token_ids) + max_tokens}
    assert scores["token_logprobs"][0] is scores["top_logprobs"][0] is None
    expected = reference(token_ids)[range(len(token_ids) - 1), token_ids[1:]]
    assert scores["token_logprobs"][1 : len(token_ids)] == near(expected)
    for token, offset in zip(scores["tokens"], scores["text_offset"], strict=True):
        assert token.startswith("bytes:") or choice["text"].startswith(token, offset)

    pieces = streamed_choices(server.complete(stream=True, **options))
    assert "".join(each["text"] for each in pieces) == choice["text"]
    assert {name: [v for p in pieces for v in p["logprobs"][name]] for name in scores} == scores


def test_offsets_pass_over_what_a_tokenizer_adds():
    spellings = [b"<s>", b" Hi", b" \xc3", b"\xa9", b"!"]
    tokens = [TokenLogprobs(Logprob(0, each, 0.0, 1), ()) for each in spellings]
    assert list(logprobs.offsets_in("Hi é!", tokens)) == [0, 0, 2, 4, 4]


def test_prompt_logprobs_have_vllms_shape_on_both_routes(server, tokenizer, reference):
    token_ids = tokenizer.apply_chat_template(HELLO, add_generation_prompt=True, return_dict=False)
    of_chat = strict.whole(ChatCompletion, chat(server, prompt_logprobs=1)).prompt_logprobs
    response = server.complete(prompt=token_ids, prompt_logprobs=1, logprobs=0)
    first, *rest = strict.whole(Completion, response).choices[0].prompt_logprobs
    assert [first, *rest] == of_chat
    assert first is None
    for entries, token_id, row in zip(rest, token_ids[1:], reference(token_ids), strict=False):
        assert entries.keys() == {str(token_id), str(row.argmax().item())}
        assert entries[str(token_id)]["logprob"] == near(row[token_id])
        assert entries[str(row.argmax().item())]["rank"] == 1


def test_choices_are_numbered_across_prompts_and_each_prompt_counts_once(server):
    options = {"n": 2, "temperature": 1, "seed": 3, "max_tokens": 5}
    prompts = ["Once", [5, 6, 7]]
    alone = [strict.whole(Completion, server.complete(prompt=p, **options)) for p in prompts]
    together = strict.whole(Completion, server.complete(prompt=prompts, **options))
    texts = [choice.text for each in alone for choice in each.choices]
    assert [(each.index, each.text) for each in together.choices] == list(enumerate(texts))
    assert len(set(texts)) == 4
    assert (together.usage.prompt_tokens, together.usage.completion_tokens) == (4, 20)
    pieces = streamed_choices(server.complete(prompt=prompts, stream=True, **options))
    assert ["".join(p["text"] for p in pieces if p["index"] == n) for n in range(4)] == texts


def test_a_bad_prompt_among_good_ones_ends_them_all(server):
    response = server.complete(prompt=[[5], [10**6]], max_tokens=60000, ignore_eos=True)
    assert strict.refusal(response) == "prompt"
    server.wait_for_metric("kv_cache_used_blocks", 0)


def test_a_logit_bias_forces_a_token(server, tokenizer):
    (token_id,) = tokenizer.encode(" cat")
    answer = strict.whole(ChatCompletion, chat(server, logit_bias={token_id: 100}))
    assert answer.choices[0].message.content == " cat" * 6


def test_choices_cannot_repeat_a_prompts_logprobs_without_bound(server):
    response = server.complete(prompt=[5] * 500, n=128, echo=True, logprobs=20, max_tokens=1)
    assert strict.refusal(response) == "n"
