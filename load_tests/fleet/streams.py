"""Open streams and the cost of a token, in the real server over a simulated engine."""

import resource
import shlex
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path

from tokenizers import Tokenizer

from headrace.bench.loops import open_loop
from load_tests.chat.loads import questions
from load_tests.chat.model import Model
from load_tests.chat.process import foreign_cpu_s
from load_tests.chat.results import BenchmarkError, Run
from load_tests.chat.servers import Setup, headrace_serve
from load_tests.fleet import simulated_engine
from load_tests.fleet.engine import running
from load_tests.fleet.tables import table, verdict, with_disturbances

OPEN_GOAL = 5000
TOKENS_PER_CPU_S_GOAL = 50_000
# Slow enough that the listener's backlog does not overflow.
_OPENED_PER_S = 2000
_SPARE_DESCRIPTORS = 256


@dataclass
class Streams:
    run: Run
    most_open: int
    server_cpu_s: float

    def render(self) -> str:
        tokens = sum(reply.output_tokens for reply in self.run.replies)
        events = sum(1 + len(reply.pauses_s) for reply in self.run.replies)
        rows = [
            _against("streams open at once", self.most_open, OPEN_GOAL),
            _against("tokens per CPU second", tokens / self.server_cpu_s, TOKENS_PER_CPU_S_GOAL),
            ["SSE events per CPU second", f"{events / self.server_cpu_s:,.0f}", ""],
            ["tokens in an event, mean", f"{tokens / events:.2f}", ""],
            ["tokens/s delivered", f"{self.run.output_tokens_s:,.0f}", ""],
            ["cores that the server used", f"{self.server_cpu_s / self.run.wall_s:.2f}", ""],
        ]
        text = table(["real server, simulated engine", "measured", "goal"], rows)
        return with_disturbances(text, ["the run"] if self.run.disturbed else [])


def most_at_once(spans: Sequence[tuple[float, float]]) -> int:
    changes = sorted(change for begin, end in spans for change in ((begin, 1), (end, -1)))
    return max(accumulate(step for _, step in changes))


async def measure_streams(model: Model, streams: int, output_tokens: int, step_s: float) -> Streams:
    if output_tokens > simulated_engine.MAX_OUTPUT_TOKENS:
        raise BenchmarkError(f"a stream has at most {simulated_engine.MAX_OUTPUT_TOKENS} tokens")
    _allow_descriptors(streams + _SPARE_DESCRIPTORS)
    texts = (model.prompts.text(number, words=10) for number in range(streams))
    arrivals_s = (number / _OPENED_PER_S for number in range(streams))
    with tempfile.TemporaryDirectory() as folder:
        flags: list[object] = [
            *("--engine-python", f"embedded={stand_in_interpreter(Path(folder), step_s)}"),
            *("--max-queue-size", streams),
        ]
        async with running([headrace_serve(Setup(model, "bf16", streams), flags)]) as [server]:
            sessions = questions(await server.openai(), texts, output_tokens)
            cpu_s, foreign_s = server.cpu_s(with_children=False), foreign_cpu_s(server)
            await open_loop(sessions, arrivals_s, run=(run := Run()))
            cpu_s = server.cpu_s(with_children=False) - cpu_s
            run.foreign_cpu_s = foreign_cpu_s(server) - foreign_s
            replies = run.checked(output_tokens).replies
    if {reply.text for reply in replies} != {_simulated_text(model, output_tokens)}:
        raise BenchmarkError("a stream is not the text that the engine sent")
    spans = [(each.sent_at + each.first_token_s, each.sent_at + each.total_s) for each in replies]
    return Streams(run, most_at_once(spans), cpu_s)


def stand_in_interpreter(folder: Path, step_s: float, prefill_steps: int = 0) -> Path:
    """Whatever module the server asks it to run, it runs the simulated engine."""
    pace = str(step_s), str(prefill_steps)
    command = shlex.join([sys.executable, "-P", simulated_engine.__file__, *pace])
    script = folder / "simulated-engine"
    script.write_text(f"#!/bin/sh\nexec {command}\n")
    script.chmod(0o700)
    return script


def _simulated_text(model: Model, tokens: int) -> str:
    first = simulated_engine.FIRST_TOKEN_ID
    tokenizer = Tokenizer.from_file(str(model.folder / "tokenizer.json"))
    return str(tokenizer.decode(list(range(first, first + tokens))))


def _allow_descriptors(count: int) -> None:
    """For this process and the server, which inherits the limit."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if count > hard:
        raise BenchmarkError(f"this needs {count} open files, and the hard limit is {hard}")
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, count), hard))


def _against(name: str, value: float, goal: int) -> list[str]:
    return [name, f"{value:,.0f}", verdict(f"{goal:,}", value >= goal)]
