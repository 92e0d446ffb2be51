"""Turns the flags of `headrace bench` into a plan, and refuses those that make no sense."""

import math
import re
import secrets
from collections.abc import Sequence
from typing import TypeVar

import msgspec
import typer

from headrace.bench.connections import Endpoint, checked_key
from headrace.bench.experiment import Experiment, Load
from headrace.bench.inputs import read_examples
from headrace.bench.loops import MOST_IN_FLIGHT
from headrace.bench.plan import Candidate, Plan
from headrace.bench.summary import Targets
from headrace.bench.trace import read_trace
from headrace.bench.workload import Api, Workload
from headrace.cli.bench_flags import BenchFlags
from headrace.cli.client_flags import DEFAULT_URL
from headrace.core.errors import OperatorError, quoted

_DEFAULT_CONCURRENCY = (1, 8, 32)
_DEFAULT_DURATION_S = 10
_ROUNDS_TO_COMPARE = 3
_A_WEEK_S = 7 * 24 * 3600
_SWEPT = {"batch_size": (1, 1 << 20), "queue_delay_us": (0, 10**9), "instances": (1, 1024)}

Number = TypeVar("Number", int, float)
Value = TypeVar("Value")


def plan_of(flags: BenchFlags) -> Plan:
    candidates, sweep_values = _candidates(flags), _sweep_values(flags.sweep or [])
    _refuse_clashes(flags, len(candidates))
    workload = Workload(
        flags.input_tokens,
        flags.output_tokens,
        flags.turns,
        read_trace(flags.trace) if flags.trace else (),
        _body_fields(flags.body or "{}"),
        dict(map(_shape, flags.shape or [])),
        read_examples(flags.input_data) if flags.input_data else (),
    )
    duration_s = math.inf if flags.requests or flags.trace else _DEFAULT_DURATION_S
    if flags.duration_secs is not None:
        duration_s = _within("--duration-secs", flags.duration_secs, 0.001, _A_WEEK_S)
    compares = len(candidates) > 1 and not flags.search
    experiment = Experiment(
        secrets.randbelow(10**6) if flags.seed is None else flags.seed,
        duration_s,
        flags.requests,
        _within("--warmup-secs", flags.warmup_secs, 0, _A_WEEK_S),
        flags.rounds or (_ROUNDS_TO_COMPARE if compares else 1),
        _targets(flags.target or []),
        workload.trace,
    )
    loads = _loads(flags, sweep_values)
    if flags.search and len(loads) > 1:
        raise OperatorError("--search starts from one --rate or one --concurrency")
    admin_key = checked_key(flags.admin_key)
    return Plan(
        candidates, _api(flags), workload, loads, experiment, flags.search, sweep_values, admin_key
    )


def _refuse_clashes(flags: BenchFlags, servers: int) -> None:
    has_tensors, has_turns = flags.shape or flags.input_data, flags.turns > 1
    is_openai = has_turns or flags.api not in (None, "v2")
    clashes = {
        "give --concurrency or --rate, not both": flags.concurrency and flags.rate,
        "give --search or --sweep, not both": flags.search and flags.sweep,
        "--sweep takes one server and one model": flags.sweep and servers > 1,
        "give --trace or --turns, not both": flags.trace and has_turns,
        "--turns needs the chat API": has_turns and flags.api not in (None, "chat"),
        "--shape and --input-data need the v2 API": has_tensors and is_openai,
    }
    for message in filter(clashes.get, clashes):
        raise OperatorError(message)


def _api(flags: BenchFlags) -> Api | None:
    if flags.shape or flags.input_data:
        return "v2"
    return "chat" if flags.turns > 1 else flags.api


def _candidates(flags: BenchFlags) -> list[Candidate]:
    count = max(len(flags.urls or ()), len(flags.model or ()), 1)

    def each(name: str, given: Sequence[Value] | None) -> Sequence[Value | None]:
        if given and len(given) not in (1, count):
            raise OperatorError(f"give {name} once, or once for each of the {count} servers")
        return [*given] * (count // len(given)) if given else [None] * count

    timeout_s = _within("--timeout-secs", flags.timeout_secs, 0.001, _A_WEEK_S)
    return [
        Candidate(
            Endpoint.parse(url or DEFAULT_URL, key, timeout_s, flags.cacert, flags.cert),
            model,
            cost and _within("--cost-per-hour", cost, 0, 10**9),
        )
        for url, key, model, cost in zip(
            each("a URL", flags.urls),
            each("--api-key", flags.api_key),
            each("--model", flags.model),
            each("--cost-per-hour", flags.cost_per_hour),
            strict=True,
        )
    ]


def _loads(flags: BenchFlags, sweep_values: dict[str, list[int]]) -> list[Load]:
    if flags.rate is not None:
        return [Load(rate=each) for each in _numbers("--rate", flags.rate, 0.001, 1e6)]
    if flags.concurrency is not None:
        return list(map(Load, _numbers("--concurrency", flags.concurrency, 1, MOST_IN_FLIGHT)))
    if flags.trace and not flags.search:
        return [Load()]
    if flags.search or flags.sweep:
        # Enough that a full batch waits for each instance.
        full = math.prod(max(sweep_values.get(name, [1])) for name in ("batch_size", "instances"))
        return [Load(min(max(2 * full, *_DEFAULT_CONCURRENCY), MOST_IN_FLIGHT))]
    return list(map(Load, _DEFAULT_CONCURRENCY))


def _targets(given: Sequence[str]) -> Targets:
    values = {}
    for entry in (entry for each in given for entry in each.split(",")):
        name, text = _named("--target", entry, Targets.__struct_fields__)
        [values[name]] = _numbers("--target", text, 0.001, 100.0 if name == "percent" else 1e9)
    return Targets(**values)


def _sweep_values(given: Sequence[str]) -> dict[str, list[int]]:
    named = (_named("--sweep", entry, list(_SWEPT)) for entry in given)
    return {name: _numbers("--sweep", text, *_SWEPT[name]) for name, text in named}


def _shape(entry: str) -> tuple[str, tuple[int, ...]]:
    if not (match := re.fullmatch(r"(.+)[:=]\s*\[?([^:=\]]+)\]?", entry)):
        raise _bad("--shape", f"{quoted(entry)} is not like INPUT:3,224,224.")
    return match[1], tuple(_numbers("--shape", match[2], 0, 1 << 31))


def _body_fields(text: str) -> dict[str, object]:
    try:
        fields = msgspec.json.decode(text, type=dict[str, object])
    except (ValueError, RecursionError) as error:
        raise _bad("--body", f"it is not a JSON object: {error}.") from None
    if fields.get("stream", True) is not True:
        raise _bad("--body", "tokens can be timed only in a stream.")
    return fields


def _named(name: str, entry: str, known: Sequence[str]) -> tuple[str, str]:
    key, has_value, text = entry.partition("=")
    if not has_value or (key := key.strip().replace("-", "_")) not in known:
        raise _bad(name, f"{quoted(entry)} is not NAME=N, with a name of {', '.join(known)}.")
    return key, text


def _numbers(name: str, text: str, least: Number, most: Number) -> list[Number]:
    """Of the type of their bounds."""
    try:
        return [_within(name, type(least)(each), least, most) for each in text.split(",")]
    except ValueError:
        kind = "whole numbers" if isinstance(least, int) else "numbers"
        raise _bad(name, f"{quoted(text)} must have only {kind}.") from None


def _within(name: str, value: Number, least: float, most: float) -> Number:
    if not least <= value <= most:
        raise _bad(name, f"{value} is not between {least:g} and {most:,.0f}.")
    return value


def _bad(name: str, message: str) -> typer.BadParameter:
    return typer.BadParameter(message, param_hint=repr(name))
