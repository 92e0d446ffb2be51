"""The results as Markdown tables."""

from collections.abc import Iterator, Sequence

from load_tests.chat.figures import OURS, Figure, Goal, figures_of, prompt_tokens
from load_tests.chat.long_figures import long_figures_of
from load_tests.chat.results import Leg, Machine, Results, Run
from load_tests.fleet.tables import median_and_range, table, verdict, with_disturbances


def render(results: Results) -> str:
    parts = describe(results), render_short(results), render_long(results)
    return "\n\n".join(filter(None, parts))


def describe(results: Results) -> str:
    machine = results.machine
    peaks = {"fp32": machine.fp32_ops_s, "bf16": machine.bf16_ops_s}
    peaks |= {"int16": machine.int16_ops_s, "int8": machine.int8_ops_s}
    arithmetic = ", ".join(f"{ops / 1e9:,.0f} in {kind}" for kind, ops in peaks.items() if ops)
    legs = [*results.short_legs, *results.long_legs]
    builds = dict.fromkeys(f"{leg.server}: {leg.build}" for leg in legs if leg.build)
    return (
        f"The {machine.cores} cores read {machine.read_bytes_s / 1e9:.1f} GB/s, and their peak "
        f"Gop/s are {arithmetic}. The servers are {'; '.join(builds)}."
    )


def by_model(legs: Sequence[Leg]) -> dict[str, list[Leg]]:
    models = dict.fromkeys(leg.model for leg in legs)
    return {model: [leg for leg in legs if leg.model == model] for model in models}


def render_short(results: Results) -> str:
    return "\n\n".join(
        part
        for legs in by_model(results.short_legs).values()
        for part in _short_tables(results.machine, legs)
    )


def _short_tables(machine: Machine, model_legs: Sequence[Leg]) -> Iterator[str]:
    for width in dict.fromkeys(leg.width for leg in model_legs):
        legs = [leg for leg in model_legs if leg.width == width]
        servers = [leg.server for leg in legs]
        rows = [
            [
                figure.name,
                *(_cell(figure, server) for server in servers),
                number(figure.limit) if figure.limit else "",
                _lead(figure),
                "<br>".join(map(_verdict, figure.goals)),
            ]
            for figure in figures_of(machine, model_legs, width)
        ]
        disturbed = [
            load
            for leg in legs
            for load in _disturbed(leg.server, leg.new_prompts, "later turns", leg.later_turns)
        ]
        yield f"### {legs[0].model}, {width}"
        yield with_disturbances(table(["", *servers, "limit", "lead", "goals"], rows), disturbed)


def render_long(results: Results) -> str:
    parts = []
    for model, legs in by_model(results.long_legs).items():
        rows, disturbed = [], []
        for leg in legs:
            figures = long_figures_of(results.machine, legs, leg)
            rows.append([leg_name(leg)])
            for figure in figures:
                rows[-1] += [_cell(figure, leg.server), _lead(figure) if leg.server == OURS else ""]
            disturbed += _disturbed(leg_name(leg), leg.long_contexts, "reading", leg.long_prompts)
        header = ["", *(title for figure in figures for title in (figure.name, "lead"))]
        parts.append(f"### {model}, {prompt_tokens(legs[0].long_prompts[0]):,} tokens")
        parts.append(with_disturbances(table(header, rows), disturbed))
    return "\n\n".join(parts)


def leg_name(leg: Leg) -> str:
    cache = f", {leg.kv_width} KV" if leg.kv_width != "bf16" else ""
    return f"{leg.server}, {leg.width}{cache}"


def number(value: float) -> str:
    return f"{value:.1f}" if value < 100 else f"{value:,.0f}"


def _disturbed(
    server: str, by_streams: dict[int, list[Run]], other_name: str, others: list[Run]
) -> list[str]:
    loads = {f"{streams} at once": runs for streams, runs in by_streams.items()}
    return [
        f"{server}, {name} ({count} of {len(runs)} runs)"
        for name, runs in (loads | {other_name: others}).items()
        if (count := sum(run.disturbed for run in runs))
    ]


def _cell(figure: Figure, server: str) -> str:
    if server not in figure.samples:
        return ""
    share = figure.share_of_limit(server)
    return median_and_range(figure.samples[server], number) + (f", {share:.0%}" if share else "")


def _lead(figure: Figure) -> str:
    if figure.lead is None:
        return ""
    least, most = figure.lead_range
    return f"{figure.lead:.2f}x" + (f" ({least:.2f} to {most:.2f})" if least < most else "")


def _verdict(goal: Goal) -> str:
    if goal.met is None:
        return f"{goal.words}: not measured"
    return verdict(goal.words, goal.met) + (f" ({goal.reached:.2f}x)" if goal.reached else "")
