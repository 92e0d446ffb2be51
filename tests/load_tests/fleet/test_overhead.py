import pytest

from headrace.bench.run import Reply
from load_tests.chat.results import Run
from load_tests.fleet.overhead import SERVERS, Overhead


def runs(*tokens_s, foreign_cpu_s=0):
    return [Run(1, [Reply(0, 1, output_tokens=n)], foreign_cpu_s=foreign_cpu_s) for n in tokens_s]


def render(ours, theirs):
    return Overhead({8: dict(zip(SERVERS, (ours, theirs), strict=True))}).render()


def test_a_row_has_medians_and_ranges_and_its_ratio_is_of_pairs():
    assert render(runs(110, 60, 90), runs(100, 50, 100)).endswith(
        "| 8 | 90.0 (60.0 to 110.0) | 100.0 (50.0 to 100.0) | 1.10x (0.90x to 1.20x) | 1.0x: met |"
    )


@pytest.mark.parametrize(("tokens_s", "outcome"), [(100, "met"), (99, "**missed**")])
def test_headrace_may_lose_nothing(tokens_s, outcome):
    assert render(runs(tokens_s), runs(100)).endswith(f"1.0x: {outcome} |")


def test_a_disturbed_run_is_named():
    assert render(runs(100), runs(100, foreign_cpu_s=0.5)).endswith("during: `vllm serve` at 8.")
