"""Has atheris fuzz one parser, and outlives whatever that does to its process."""

import os
import subprocess
import sys
from pathlib import Path

import msgspec

from load_tests.fuzz.results import Result

INPUTS = {
    **dict.fromkeys(("http_tensors", "grpc_tensors", "tool_calls"), 1_000_000),
    **dict.fromkeys(("tensor_channel", "join_link"), 500_000),
    **dict.fromkeys(("http1", "http2", "json_bodies", "text_requests"), 200_000),
}
"""Of a full run."""


def fuzz_parser(name: str, folder: Path, *, inputs: int, seed: int) -> Result:
    folder.mkdir(parents=True)
    run = subprocess.run(
        [sys.executable, "-m", "load_tests.fuzz.guided", name, str(inputs), str(seed), folder],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"PYTHONHASHSEED": "0"},
        capture_output=True,
        check=False,
    )
    if run.returncode:
        last_words = run.stderr[-5000:].decode(errors="replace")
        return Result(name, findings={f"its process ended with {run.returncode}": last_words})
    return msgspec.json.decode(run.stdout, type=Result)
