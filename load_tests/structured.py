"""python -m load_tests.structured: whether constrained answers are valid, and what they cost.

Each round of constrained answers is followed by unconstrained ones, to the same prompts and of the
same lengths. Fifty random schemas take turns. All are bounded, so every answer can finish.
"""

import argparse
import json
import random
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jsonschema  # type: ignore[import-untyped]
import uvloop

from headrace.bench.openai import OpenAi
from load_tests.chat.loads import post_all
from load_tests.chat.model import fetch_model
from load_tests.chat.servers import Setup
from load_tests.fleet.engine import Engine, running
from load_tests.fleet.kills import SUBJECTS
from load_tests.fleet.tables import table, verdict
from load_tests.terminal import positive, print_outcome, say

Json = dict[str, Any]

GOAL = 0.9
SCHEMAS = 50
_MAX_TOKENS = 600
_WAVES_IN_ROUND = 4
_FIELDS: dict[str, Json] = {
    "name": {"type": "string", "maxLength": 24},
    "summary": {"type": "string", "minLength": 10, "maxLength": 80},
    "code": {"type": "string", "pattern": "^[A-Z]{3}-[0-9]{2,4}$"},
    "first_seen": {"type": "string", "format": "date"},
    "year": {"type": "integer", "minimum": -500, "maximum": 2030},
    "weight": {"type": "number", "minimum": 0, "maximum": 100, "multipleOf": 0.5},
    "is_natural": {"type": "boolean"},
    "size": {"enum": ["small", "medium", "large"]},
    "owner": {"anyOf": [{"type": "string", "maxLength": 16}, {"type": "null"}]},
    "tags": {"type": "array", "items": {"type": "string", "maxLength": 12}, "maxItems": 3},
}


def random_schema(rng: random.Random, *, nested: bool = False) -> Json:
    fields = {name: _FIELDS[name] for name in rng.sample(list(_FIELDS), 2 if nested else 3)}
    if not nested and rng.random() < 0.3:
        part = random_schema(rng, nested=True)
        fields["parts"] = rng.choice([part, {"type": "array", "items": part, "maxItems": 2}])
    required = list(fields)[: len(fields) - rng.randint(0, 1)]
    return {
        "type": "object",
        "properties": fields,
        "required": required,
        "additionalProperties": False,
    }


class Answer(NamedTuple):
    text: str
    finish_reason: str
    tokens: int


@dataclass
class Load:
    streams: int
    answers: int = 0
    finished: int = 0
    valid: int = 0
    tokens: int = 0
    constrained_s: list[float] = field(default_factory=list)
    free_s: list[float] = field(default_factory=list)

    @property
    def share(self) -> float:
        return sum(self.free_s) / sum(self.constrained_s)

    def row(self) -> list[str]:
        shares = [free / held for free, held in zip(self.free_s, self.constrained_s, strict=True)]
        return [
            *map(str, (self.streams, self.answers, self.finished, self.valid)),
            *(f"{self.tokens / sum(each):.1f}" for each in (self.constrained_s, self.free_s)),
            f"{self.share:.1%} ({min(shares):.0%} to {max(shares):.0%})",
        ]


async def _ask_all(client: OpenAi, bodies: Sequence[Json], streams: int) -> list[Answer]:
    requests = [json.dumps({"model": client.model} | body).encode() for body in bodies]
    answers = []
    for response in await post_all(client.http, "/v1/chat/completions", requests, streams):
        reply = json.loads(response.body)
        [choice], tokens = reply["choices"], reply["usage"]["completion_tokens"]
        answers.append(Answer(choice["message"]["content"], choice["finish_reason"], tokens))
    return answers


def _question(number: int, **options: object) -> Json:
    content = f"Describe {SUBJECTS[number % len(SUBJECTS)]} in JSON."
    messages = [{"role": "user", "content": content}]
    return {"messages": messages, "temperature": 0.7, "seed": number} | options


def _is_valid(text: str, schema: Json) -> bool:
    try:
        value = json.loads(text)
    except ValueError:
        return False
    return bool(jsonschema.Draft202012Validator(schema).is_valid(value))


async def _round(client: OpenAi, numbers: range, load: Load) -> None:
    schemas = [random_schema(random.Random(number % SCHEMAS)) for number in numbers]
    constrained = [
        _question(
            number,
            max_tokens=_MAX_TOKENS,
            response_format={"type": "json_schema", "json_schema": {"name": "it", "schema": each}},
        )
        for number, each in zip(numbers, schemas, strict=True)
    ]
    began = time.perf_counter()
    answers = await _ask_all(client, constrained, load.streams)
    load.constrained_s.append(time.perf_counter() - began)
    # The salt keeps these from the blocks of the prompts just sent.
    free = [
        _question(number, max_tokens=answer.tokens, ignore_eos=True, cache_salt="free")
        for number, answer in zip(numbers, answers, strict=True)
    ]
    began = time.perf_counter()
    await _ask_all(client, free, load.streams)
    load.free_s.append(time.perf_counter() - began)
    for answer, schema in zip(answers, schemas, strict=True):
        load.answers += 1
        load.tokens += answer.tokens
        load.finished += answer.finish_reason == "stop"
        load.valid += _is_valid(answer.text, schema)


async def measure(model: str, streams: Sequence[int], answers: int) -> list[Load]:
    """The answers are shared out in proportion to the streams."""
    loads, first = [Load(each) for each in streams], 0
    setup = Setup(fetch_model(model), "bf16", max(streams))
    async with running([Engine.embedded("bfloat16", []).headrace(setup)]) as [server]:
        client = await server.openai()
        await _round(client, range(-2, 0), Load(2))
        for done, load in enumerate(loads, 1):
            end = max(first + 1, answers * sum(streams[:done]) // sum(streams))
            size = load.streams * _WAVES_IN_ROUND
            for begin in range(first, end, size):
                await _round(client, range(begin, min(begin + size, end)), load)
                say(f"{load.streams} streams: {load.share:.1%} after {load.answers} answers")
            first = end
    return loads


def render(loads: Sequence[Load]) -> str:
    header = [
        *("streams", "answers", "finished", "valid"),
        *("constrained tokens/s", "unconstrained", "share (by round)"),
    ]
    all_valid = all(load.answers == load.finished == load.valid for load in loads)
    goals = [
        verdict("All finished and valid", all_valid),
        verdict(f"{GOAL:.0%} of the speed", all(load.share >= GOAL for load in loads)),
    ]
    return f"{table(header, [load.row() for load in loads])}\n\n{'. '.join(goals)}."


def main() -> str:
    parser = argparse.ArgumentParser(
        prog="python -m load_tests.structured",
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    add = parser.add_argument
    add("--model", default="135M", help="135M, 360M, a hub name or a folder")
    add("--streams", nargs="+", type=positive, default=[1, 8, 16], help="requests in flight")
    add("--answers", type=positive, default=500, help="constrained ones, in all")
    options = parser.parse_args()
    return render(uvloop.run(measure(options.model, options.streams, options.answers)))


if __name__ == "__main__":
    print_outcome(main)
