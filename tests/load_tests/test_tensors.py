"""The tensor benchmark compares like with like, and its tables say what was measured."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from load_tests.chat.results import BenchmarkError
from load_tests.tensors.models import MODELS
from load_tests.tensors.outputs import check_outputs
from load_tests.tensors.report import render
from load_tests.tensors.results import Figures, Load, Run
from tests.triton.installation import triton_installation


def tables(markdown):
    for table in markdown.strip().split("\n\n"):
        if table.startswith("|"):
            header, _, *rows = (line.strip("| ").split(" | ") for line in table.splitlines())
            yield [dict(zip(header, row, strict=True)) for row in rows]


def run(server, load, requests_s):
    return Run(server, load, Figures(requests_s, 1, 10, 1))


@pytest.mark.parametrize(
    ("theirs", "complaint"),
    [(np.empty(0), "empty"), (np.zeros((1, 16)), "empty"), (np.full((1, 16), 2), "differently")],
)
def test_servers_that_do_different_work_are_not_timed(theirs, complaint):
    with pytest.raises(BenchmarkError, match=complaint):
        check_outputs(MODELS["tiny"], {"Headrace": np.ones((1, 16)), "Triton": theirs})


def test_ratios_and_gains_are_of_medians():
    load = Load("tiny", "http", 8)
    runs = [run("Headrace", load, rate) for rate in (100, 300, 9000)]
    runs += [run("Triton", load, rate) for rate in (200, 100, 3000)]
    runs += [run("Headrace", Load("tiny", "http", 8, False), 100)]
    (speed,), (batching,) = tables(render(runs))
    assert (speed["requests/s ratio"], batching["gain"]) == ("1.50x", "3.00x")
    assert speed["requests/s ratio, range"] == "0.50x to 3.00x"


@pytest.mark.parametrize(
    ("model", "protocol", "requests_s", "verdict"),
    [
        ("tiny", "http", 150, "1.5x: met"),
        ("tiny", "http", 149, "1.5x: **missed**"),
        ("tiny", "grpc", 100, "1x: met"),
        ("echo", "http", 99, "1x: **missed**"),
    ],
)
def test_only_the_tiny_model_over_http_must_be_well_ahead(model, protocol, requests_s, verdict):
    load = Load(model, protocol, 8)
    runs = [run("Headrace", load, requests_s), run("Triton", load, 100)]
    ((row,),) = tables(render(runs))
    assert row["goal"] == verdict


@pytest.mark.slow
def test_the_command_measures_both_servers_with_batching_on_and_off():
    flags = ["--triton", triton_installation(), "--models", "minilm", "--clients", "8"]
    done = subprocess.run(
        [sys.executable, "-m", "load_tests.tensors", *flags, "--seconds", "1.5", "--runs", "1"],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    speed, batching = tables(done.stdout)
    assert [row["protocol"] for row in speed if row["requests/s ratio"]] == ["HTTP", "gRPC"]
    assert [row["server"] for row in batching] == ["Headrace", "Triton"]
    assert all(float(row["mean batch"]) > 1 for row in batching)
