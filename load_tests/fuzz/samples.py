"""Good requests with many features, by route. The fuzzers start from them."""

from typing import Any

_SCHEMA = {
    "type": "object",
    "properties": {
        "a": {"type": "string", "pattern": "^a+$", "maxLength": 3},
        "b": {"anyOf": [{"$ref": "#/$defs/n"}, {"enum": ["x", None]}]},
        "c": {"type": "array", "items": {"const": 1}, "minItems": 1},
    },
    "required": ["a"],
    "additionalProperties": False,
    "$defs": {"n": {"type": "integer", "minimum": 0}},
}
_FUNCTION = {"name": "f", "description": "F.", "parameters": _SCHEMA, "strict": True}
_TOOL = {"type": "function", "function": _FUNCTION}
_NAMED = {"type": "function", "function": {"name": "f"}}
_CALL = {"name": "f", "arguments": '{"a": "a"}'}
_PNG = "iVBORw0KGgoAAAANSUhEUg=="
_TEXT = {"type": "text", "text": "Hi"}
_HELLO = [{"role": "user", "content": "Hi"}]
_SAMPLING = {
    **{"temperature": 0.5, "top_p": 0.9, "top_k": 3, "min_p": 0.1, "seed": 1, "stop": ["a"]},
    **{"presence_penalty": 1, "frequency_penalty": 1, "repetition_penalty": 2, "min_tokens": 1},
    **{"logit_bias": {"5": 1}, "stop_token_ids": [1], "cache_salt": "s", "priority": 1, "n": 2},
}

_CHATS = [
    {"messages": _HELLO, "logprobs": True, "top_logprobs": 1, "prompt_logprobs": 1, **_SAMPLING},
    {"messages": _HELLO, "stream": True, "stream_options": {"include_usage": True}},
    {"messages": _HELLO, "tools": [_TOOL], "tool_choice": _NAMED, "reasoning_effort": "low"},
    {
        "messages": [
            {"role": "developer", "content": [_TEXT], "name": "n"},
            {
                "role": "assistant",
                "reasoning": "Hm.",
                "tool_calls": [{"id": "1", "function": _CALL}],
            },
            {"role": "tool", "tool_call_id": "1", "content": "2"},
        ],
        "tools": [_NAMED],
        "tool_choice": {
            "type": "allowed_tools",
            "allowed_tools": {"mode": "auto", "tools": [_NAMED]},
        },
    },
    {
        "messages": [{"role": "assistant", "function_call": _CALL}, {"role": "function"}],
        "functions": [{"name": "f"}],
        "function_call": {"name": "f"},
    },
    {
        "messages": [*_HELLO, {"role": "assistant", "content": "Well"}],
        "continue_final_message": True,
        "chat_template_kwargs": {"enable_thinking": False},
    },
    {
        "messages": _HELLO,
        "response_format": {"type": "json_schema", "json_schema": {"schema": _SCHEMA}},
    },
    {
        "messages": [
            {
                "role": "user",
                "content": [
                    {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{_PNG}"}}
                ],
            }
        ]
    },
]
_COMPLETIONS = [
    {"prompt": ["Hi", [1, 2]], "echo": True, "logprobs": 1, "max_tokens": 2, **_SAMPLING},
    {"prompt": [1, 2], "stream": True, "ignore_eos": True, "guided_regex": "[a-c]{2}\\d"},
    {"prompt": "Hi", "structured_outputs": {"choice": ["a", "b"]}},
    {"prompt": "Hi", "structured_outputs": {"grammar": 'root ::= "a" [b-c]+ "\\u00e9"'}},
    {"prompt": "Hi", "guided_grammar": 'start: "a" /b+/'},
    {"prompt": "Hi", "guided_json": '{"type": "number"}'},
]
_MESSAGES = [
    {"messages": _HELLO, "system": [_TEXT], "stop_sequences": ["a"], "stream": True},
    {
        "messages": [
            {
                "role": "user",
                "content": [
                    {"type": "document", "title": "T", "source": {"type": "text", "data": "D"}}
                ],
            },
            {
                "role": "assistant",
                "content": [
                    {"type": "thinking", "thinking": "Hm."},
                    {"type": "tool_use", "id": "1", "name": "f", "input": {}},
                ],
            },
            {
                "role": "user",
                "content": [
                    {
                        "type": "tool_result",
                        "tool_use_id": "1",
                        "content": [_TEXT],
                        "is_error": True,
                    }
                ],
            },
        ],
        "tools": [{"name": "f", "input_schema": {"type": "object"}, "input_examples": [{}]}],
        "tool_choice": {"type": "tool", "name": "f"},
        "thinking": {"type": "enabled"},
        "context_management": {"edits": [{"type": "clear_thinking", "keep": "all"}]},
    },
    {
        "messages": _HELLO,
        "output_config": {"effort": "low", "format": {"type": "json_schema", "schema": _SCHEMA}},
    },
    {
        "messages": [
            {
                "role": "user",
                "content": [{"type": "image", "source": {"type": "base64", "data": _PNG}}],
            }
        ]
    },
]
_RESPONSES = [
    {
        "input": "Hi",
        "instructions": "Be.",
        "stream": True,
        "top_logprobs": 1,
        "metadata": {"a": "b"},
    },
    {
        "input": [
            {"role": "user", "content": [{"type": "input_text", "text": "Hi"}]},
            {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm."}]},
            {"type": "function_call", "call_id": "1", "namespace": "n", **_CALL},
            {"type": "function_call_output", "call_id": "1", "output": "2"},
        ],
        "tools": [{"type": "namespace", "name": "n", "tools": [{"type": "function", "name": "f"}]}],
        "tool_choice": {"type": "function", "name": "f", "namespace": "n"},
    },
    {"input": "Hi", "text": {"format": {"type": "json_schema", "name": "s", "schema": _SCHEMA}}},
    {"input": [{"type": "item_reference", "id": "msg_1"}], "reasoning": {"effort": "low"}},
]

LANGUAGE_MODEL = "tiny"
TEXT_REQUESTS: dict[str, list[dict[str, Any]]] = {
    path: [{"model": LANGUAGE_MODEL, **shared, **body} for body in bodies]
    for path, bodies, shared in (
        ("/v1/chat/completions", _CHATS, {}),
        ("/v1/completions", _COMPLETIONS, {}),
        ("/v1/messages", _MESSAGES, {"max_tokens": 2}),
        ("/v1/responses", _RESPONSES, {}),
    )
}

_FLOATS = {"name": "INPUT0", "datatype": "FP32", "shape": [1, 2], "data": [[1, 2]]}
_WORDS = {"name": "INPUT1", "datatype": "BYTES", "shape": [1, 1], "data": ["a"]}
_PROMPT = {"name": "text_input", "datatype": "BYTES", "shape": [1], "data": ["Hi"]}
_OPTIONS = _PROMPT | {"name": "sampling_parameters", "data": ['{"max_tokens": 2, "n": 2}']}
_CLASSES = {"name": "OUTPUT0", "parameters": {"classification": 1, "binary_data": True}}
_GENERATE = [
    ("echo", {"INPUT0": [1, 2], "INPUT1": "a", "id": "a", "parameters": {"priority": 1}}),
    (LANGUAGE_MODEL, {"text_input": "Hi", "return_logprobs": True, "logprobs": 1, "stream": False}),
    (LANGUAGE_MODEL, {"messages": _HELLO, "parameters": {"max_tokens": 2, "stop": "a", "n": 2}}),
]
_BODIES = {
    **TEXT_REQUESTS,
    "/v1/messages/count_tokens": TEXT_REQUESTS["/v1/messages"][:2],
    "/v1/responses/input_tokens": TEXT_REQUESTS["/v1/responses"][:2],
    "/v1/embeddings": [
        {"model": "encoder", "input": each, "dimensions": 2} for each in ("a", [[1], [2, 3]])
    ],
    "/v1/rerank": [
        {"model": "encoder", "query": "a", "documents": ["b", {"text": "c"}], "top_n": 1}
    ],
    "/tokenize": [{"prompt": "Hi", "return_token_strs": True}, {"messages": _HELLO}],
    "/detokenize": [{"tokens": [1, 200]}],
}
REQUESTS: dict[str, list[tuple[str, dict[str, Any]]]] = {
    **{f"POST {path}": [("", body) for body in bodies] for path, bodies in _BODIES.items()},
    "POST /v2/models/{model}/infer": [
        ("echo", {"inputs": [_FLOATS, _WORDS], "id": "a", "parameters": {"timeout": 0}}),
        ("echo", {"inputs": [_FLOATS], "outputs": [_CLASSES]}),
        (LANGUAGE_MODEL, {"inputs": [_PROMPT, _OPTIONS]}),
    ],
    "PUT /admin/models/{model}/rollout": [
        ("echo", {"mode": mode, "percent": 50, "stable": 1, "candidate": 2})
        for mode in ("canary", "shadow")
    ],
    "POST /v2/models/{model}/generate": _GENERATE,
    "POST /v2/models/{model}/generate_stream": _GENERATE,
}
"""Each with the model for its path, if that has one."""
