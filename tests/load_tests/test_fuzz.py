"""A seeded slice of each fuzzer."""

import importlib.util

import pytest

from load_tests.fuzz.parsers import INPUTS, fuzz_parser
from load_tests.fuzz.routes import fuzz_routes
from tests.requirements import require

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", INPUTS)
def test_a_parser_survives_inputs_that_reach_deep_into_it(name, tmp_path):
    require(importlib.util.find_spec("atheris"), "atheris")
    result = fuzz_parser(name, tmp_path / name, inputs=1500, seed=1)
    assert result.findings == {}
    assert result.inputs == 1500
    assert result.accepted > 15
    assert result.coverage > 0.6


def test_no_documented_route_answers_with_a_fault_of_the_servers(tiny_checkpoint, tmp_path):
    generated, changed = fuzz_routes(tiny_checkpoint, tmp_path, cases=2, changes=600, seed=1)
    assert generated.findings | changed.findings == {}
    assert generated.accepted > 20
    assert changed.accepted > 60
