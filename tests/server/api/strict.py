"""Checks what is on the wire against the SDKs' types, with none of the SDKs' own leniency."""

import functools
import json

import anthropic
import pydantic

from tests.server.running_server import PATIENCE_S

# vLLM's additions, and two fields that OpenAI sends but its types leave out.
ADDITIONS = {"reasoning", "prompt_logprobs", "store", "name"}
_adapter = functools.cache(pydantic.TypeAdapter)


def checked(type_, text):
    """No value is converted, and no field is unknown."""
    value = _adapter(type_).validate_json(text, strict=True)
    assert set(_unknown_fields(value)) <= ADDITIONS, text
    return value


def _unknown_fields(value):
    if isinstance(value, pydantic.BaseModel):
        yield from value.model_extra or ()
        value = list(vars(value).values())
    if isinstance(value, list):
        for each in value:
            yield from _unknown_fields(each)


def events_in(text):
    """Each as a dictionary of its lines."""
    *events, rest = text.split("\n\n")
    assert not rest
    return [dict(line.split(": ", 1) for line in each.split("\n")) for each in events]


def whole(type_, response):
    assert response.status_code == 200, response.text
    return checked(type_, response.text)


def streamed(type_, response):
    assert response.status_code == 200, response.text
    events = [each for each in events_in(response.text) if each["data"] != "[DONE]"]
    assert all(each.get("event") == json.loads(each["data"]).get("type") for each in events)
    return [checked(type_, each["data"]) for each in events]


def refusal(response, status=400):
    """The field that an error in OpenAI's shape names."""
    assert response.status_code == status, response.text
    return response.json()["error"]["param"]


def anthropic_client(server, api_key="none"):
    return anthropic.Anthropic(
        base_url=server.url,
        api_key=api_key,
        max_retries=0,
        timeout=PATIENCE_S,
        _strict_response_validation=True,
    )
