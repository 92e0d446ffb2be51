"""What each plot shows."""

from collections.abc import Sequence
from statistics import median

from load_tests.chat.figures import OURS, Figure, speed_of, stream_counts, streams_name
from load_tests.chat.long_figures import long_figures_of
from load_tests.chat.report import by_model, leg_name, number
from load_tests.chat.results import Results
from load_tests.performance.plot import Bar, Panel, Row, plot
from load_tests.tensors.report import PROTOCOLS
from load_tests.tensors.results import Load, Run

_RANGE = "A bar is the median, and the thin line the range of the runs."
_LIMIT = f"{_RANGE} Orange is the machine's limit."


def chat(results: Results) -> str:
    rows = []
    for model, legs in by_model(results.short_legs).items():
        panels = []
        for streams in stream_counts(legs):
            bars = {
                leg_name(leg): _bar(speed_of(results.machine, legs, leg.width, streams), leg.server)
                for leg in legs
                if streams in leg.new_prompts
            }
            panels.append(Panel(streams_name(streams), bars))
        rows.append(Row(model, panels, number))
    return plot(rows, f"Output tokens/s. {_LIMIT}")


def long(results: Results) -> str:
    rows = []
    for model, legs in by_model(results.long_legs).items():
        panels: dict[str, dict[str, Bar]] = {}
        for leg in legs:
            for figure in long_figures_of(results.machine, legs, leg):
                bars = panels.setdefault(figure.name, {})
                if leg.server in figure.samples:
                    bars[leg_name(leg)] = _bar(figure, leg.server)
        rows.append(Row(model, [Panel(*each) for each in panels.items()], number))
    return plot(rows, _LIMIT)


def tensors(runs: Sequence[Run]) -> str:
    def rates(load: Load, server: str) -> list[float]:
        return [run.figures.requests_s for run in runs if (run.load, run.server) == (load, server)]

    panels: dict[str, dict[str, Bar]] = {}
    for load in dict.fromkeys(run.load for run in runs if run.load.batching):
        theirs = median(rates(load, "Triton"))
        bar = Bar.of([ours / theirs for ours in rates(load, "Headrace")], True, load.goal)
        title = f"{load.clients} client{'s' * (load.clients > 1)}"
        panels.setdefault(title, {})[f"{load.model}, {PROTOCOLS[load.protocol]}"] = bar
    row = Row(
        "Requests/s over Triton's", [Panel(*each) for each in panels.items()], "{:.2f}x".format
    )
    return plot([row], f"{_RANGE} Orange is the goal.")


def _bar(figure: Figure, server: str) -> Bar:
    return Bar.of(figure.samples[server], server == OURS, figure.limit)
