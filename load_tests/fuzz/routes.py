"""Every route of a real server's OpenAPI document: schemathesis's cases, and then changes to them.

schemathesis makes some tens of cases a second, and a change takes microseconds. So there are far
more of the second kind, and the two are counted apart.
"""

import contextlib
import json
import re
import time
from collections.abc import Iterator
from pathlib import Path
from random import Random
from typing import Any
from urllib.parse import quote, urlencode

import hypothesis
import schemathesis
from hypothesis.errors import Unsatisfiable
from schemathesis import GenerationMode
from schemathesis.core import NOT_SET

from load_tests.fuzz.mutation import JsonMutator
from load_tests.fuzz.results import Result
from load_tests.fuzz.samples import LANGUAGE_MODEL, REQUESTS
from load_tests.fuzz.server import Judge, Request, fuzzed_server

# A generated name is no model's, and would get nothing but 404.
_STEERED_SHARE = 0.9
_MODELS = {
    r"/v1/(embeddings|rerank)": ["encoder"],
    r"/v2/repository/|/rollout|/drift": ["echo"],
    r"/v2/": ["echo", LANGUAGE_MODEL],
    r"": [LANGUAGE_MODEL],
}
# Each of these may start or end a process, or silence the log. They come last, and get few cases.
_DISRUPTIVE = re.compile(r"POST .*/(workers|load|unload|logging)$")
_DISRUPTIVE_CASES = 8
_KEPT_PER_ROUTE = 256


def fuzz_routes(
    checkpoint: Path, folder: Path, *, cases: int, changes: int, seed: int
) -> list[Result]:
    """`cases` are for each route and mode, and `changes` for all routes together."""
    generated, changed, chance = Result("openapi_cases"), Result("openapi_changes"), Random(seed)
    with fuzzed_server(checkpoint, folder) as judge:
        document = json.loads(judge.exchange(Request("GET", "/openapi.json", b""))[1])
        schema = schemathesis.openapi.from_dict(document)
        operations = {each.ok().label: each.ok() for each in schema.get_all_operations()}
        disruptive = [*filter(_DISRUPTIVE.match, operations)]

        def generate(route: str, count: int) -> Iterator[Request]:
            began = time.monotonic()
            for case in _cases_of(operations[route], count, seed):
                judge.send(request := _request_of(case, chance), route, generated)
                yield request
            generated.seconds += time.monotonic() - began

        sent = {route: [*generate(route, cases)] for route in operations if route not in disruptive}
        _change(judge, sent, changes, chance, changed)
        for route in disruptive:
            sent[route] = [*generate(route, min(cases, _DISRUPTIVE_CASES))]
        assert all(sent.values()), "a route had no case"
        _note_log(judge, changed)
    return [generated, changed]


def _cases_of(operation: Any, count: int, seed: int) -> list[Any]:
    """Those that the document allows, and those that it forbids."""
    cases: list[Any] = []
    settings = hypothesis.settings(
        max_examples=count,
        phases=[hypothesis.Phase.generate],
        database=None,
        deadline=None,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    # Any text is right for a part of a path, and the search for a wrong one takes a second.
    can_be_wrong = operation.body or operation.query
    for mode in GenerationMode if can_be_wrong else [GenerationMode.POSITIVE]:

        @hypothesis.seed(seed)
        @settings
        @hypothesis.given(operation.as_strategy(mode))
        def keep(case: Any) -> None:
            cases.append(case)

        with contextlib.suppress(Unsatisfiable):
            keep()
    return cases


def _request_of(case: Any, chance: Random) -> Request:
    parts, body = dict(case.path_parameters or {}), case.body
    if chance.random() < _STEERED_SHARE:
        model = chance.choice(next(v for k, v in _MODELS.items() if re.search(k, case.path)))
        parts |= {"model": model, "version": "1"}
        if isinstance(body, dict) and isinstance(body.get("model"), str):
            body = body | {"model": model}
    # schemathesis has escaped most of them already.
    target = quote(case.path.format(**parts), safe="/%", errors="surrogatepass")
    if case.query:
        target += "?" + urlencode(case.query, doseq=True, errors="surrogatepass")
    if not isinstance(body, bytes):
        body = b"" if body is NOT_SET else json.dumps(body).encode()
    return Request(case.method.upper(), target, body)


def _change(
    judge: Judge, sent: dict[str, list[Request]], count: int, chance: Random, result: Result
) -> None:
    """A change that is accepted is changed further, so that features come to be combined."""
    began = time.monotonic()
    pools = {route: [*filter(_has_json, requests)] for route, requests in sent.items()}
    good: dict[str, list[Request]] = {}
    for route, requests in REQUESTS.items():
        for model, body in requests:
            method, target = route.format(model=model).split()
            good.setdefault(route, []).append(Request(method, target, json.dumps(body).encode()))
    mutators = {
        route: JsonMutator(json.loads(each.body) for each in [*pool, *good.get(route, ())])
        for route, pool in pools.items()
        if pool
    }
    # A route's share grows with what its body can hold.
    routes = [route for route in mutators for _ in range(1 + len(good.get(route, ())))]
    for _ in range(count):
        route = chance.choice(routes)
        pool = pools[route]
        request = chance.choice(chance.choice([pool, good.get(route, pool)]))
        request = request._replace(body=mutators[route].mutated(request.body, chance))
        if judge.send(request, route, result):
            pool.append(request)
            if len(pool) > _KEPT_PER_ROUTE:
                del pool[chance.randrange(len(pool))]
    result.seconds = time.monotonic() - began


def _has_json(request: Request) -> bool:
    try:
        return isinstance(json.loads(request.body), dict)
    except ValueError:
        return False


def _note_log(judge: Judge, result: Result) -> None:
    """A crash that was mended in time shows only there."""
    server = judge.server
    for fault in re.finditer(
        r"^.*starting another|^Traceback.*\n(?: .*\n)+.*", server.output, re.M
    ):
        result.findings.setdefault(f"in the log: {fault[0].splitlines()[-1][:80]}", fault[0])
    server.output = ""
