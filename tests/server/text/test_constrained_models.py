"""Grammars on real engines and real weights."""

import json

import jsonschema
import pytest

from headrace.text.template_messages import tool_as_mapping
from tests.server.running_server import TINY_FLAGS
from tests.server.text.families import FAMILIES, TOOLS, WEATHER
from tests.server.text.speaker import Speaker
from tests.tiny_models import real_or_random_llama, save_tiny_model

QUESTION = [{"role": "user", "content": "What is the weather in Oslo?"}]


def test_a_random_model_reasons_and_calls_in_markers_that_are_special_tokens(
    start_server, tmp_path
):
    speaker = Speaker(FAMILIES["openai"], tmp_path)
    save_tiny_model(
        tmp_path, vocab_size=speaker.tokenizer.get_vocab_size(), eos_token_id=speaker.end
    )
    schema = {"properties": {"n": {"enum": [1, 2]}}, "required": ["n"]}
    reply = start_server(tmp_path, *TINY_FLAGS).openai.chat.completions.create(
        model="tiny",
        messages=QUESTION,
        tools=[{"type": "function", "function": {"name": "f", "parameters": schema}}],
        tool_choice="required",
        logit_bias={speaker.tokenizer.token_to_id("<|end|>"): 4},
        n=12,
        seed=1,
    )
    for choice in reply.choices:
        (call,) = choice.message.tool_calls
        assert (choice.finish_reason, choice.message.content) == ("tool_calls", None)
        assert json.loads(call.function.arguments) in ({"n": 1}, {"n": 2})
    assert any(getattr(choice.message, "reasoning", None) for choice in reply.choices)


@pytest.mark.slow
def test_a_model_that_knows_no_tools_makes_the_named_call(start_server, tmp_path):
    server = start_server(real_or_random_llama(tmp_path), "--served-model-name=small")
    (choice,) = server.openai.chat.completions.create(
        model="small",
        messages=QUESTION,
        tools=list(map(tool_as_mapping, TOOLS)),
        tool_choice={"type": "function", "function": {"name": "weather"}},
        temperature=0,
        max_tokens=100,
    ).choices
    (call,) = choice.message.tool_calls
    assert (choice.finish_reason, call.function.name) == ("tool_calls", "weather")
    jsonschema.validate(json.loads(call.function.arguments), WEATHER.parameters)
    assert "Oslo" in call.function.arguments
