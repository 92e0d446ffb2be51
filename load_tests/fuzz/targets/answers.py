"""A model's text, read in every family's form of tool calls and reasoning."""

import json
from pathlib import Path

from headrace.core.generation import GenerateRequest
from headrace.text.codec import Encoded
from load_tests.fuzz.targets import Target, cut
from tests.server.text.families import FAMILIES, TOOLS, WAYS, Family
from tests.server.text.speaker import read_in_pieces

_MODULES = ("forms", "free_reader", "guided_reader", "transcript", "stop_strings")
# How models stray from their form.
_STRAYS = (
    *('"arguments"', '"parameters"', '"name"', '"type": "function",', '"id": "a"', r'"{\"a\": 1}"'),
    *("[CALL_ID]", " to=functions.clock", "analysis", "commentary", "None", "True", "[1]", "\\"),
    *("<function=clock>", "<parameter=days>", "</parameter>", "So", "\n\n", "1e999", r"\ud800"),
)


def tool_calls(folder: Path) -> Target:
    """An input's first byte chooses the family and the request, and the rest is the answer."""
    cases: list[tuple[GenerateRequest, Encoded]] = []
    seeds, words = [], {*_STRAYS}
    for number, family in enumerate(FAMILIES.values()):
        codec = family.codec(folder / str(number))
        words |= {*family.special, *family.added}
        for request in WAYS.values():
            seeds += [bytes([len(cases)]) + text.encode() for text in _answers_of(family)]
            cases.append((request, codec.encode(request, vocab_size=1000, context_tokens=1 << 20)))

    def check(data: bytes) -> bool:
        request, encoded = cases[int.from_bytes(data[:1]) % len(cases)]
        text = data[1:].decode(errors="ignore")
        parts = read_in_pieces(request, encoded, [text])
        assert read_in_pieces(request, encoded, cut(text)) == parts, "streamed is not whole"
        calls = [part for part in parts if part[0] not in ("text", "reasoning")]
        for name, arguments in calls:
            assert name in [tool.name for tool in TOOLS]
            # Under a grammar, arguments are passed on unchecked.
            assert encoded.constraint or isinstance(json.loads(arguments.encode()), dict)
        if not (calls or encoded.constraint or encoded.outline.reasoning or request.stop_strings):
            assert "".join(each for _, each in parts) == text, "text was lost"
        return bool(calls)

    modules = [f"headrace.text.{name}" for name in _MODULES]
    return Target(check, seeds, modules, [word.encode() for word in sorted(words)])


def _answers_of(family: Family) -> list[str]:
    thought = family.thought.replace("{}", "Hm.")
    return [family.calls[0], thought + family.calls[-1], f"{thought}{family.before_text}So. {{}}"]
