"""The figures of long contexts. Every way to run Headrace is set against the peers in bf16."""

from collections.abc import Callable, Sequence

from load_tests.chat.figures import OURS, Figure, prompt_tokens, streams_name
from load_tests.chat.results import Leg, Machine
from load_tests.chat.roofline import Roofline


def long_figures_of(machine: Machine, model_legs: Sequence[Leg], leg: Leg) -> list[Figure]:
    """The first token, then the decode rate at each number of streams that any leg has."""
    roofline = Roofline(machine, leg.shape, leg.width, leg.kv_width)
    prompt = prompt_tokens(leg.long_prompts[0])
    peers = [
        each for each in model_legs if each.width == "bf16" and not each.server.startswith(OURS)
    ]

    def samples(values: Callable[[Leg], list[float]]) -> dict[str, list[float]]:
        return {each.server: own for each in (*peers, leg) if (own := values(each))}

    def decoding(streams: int) -> Figure:
        runs = leg.long_contexts.get(streams)
        output = runs[0].replies[0].output_tokens if runs else None
        return Figure(
            f"tokens/s, {streams_name(streams)}",
            samples(lambda of: [run.decoded_tokens_s for run in of.long_contexts.get(streams, ())]),
            higher_is_better=True,
            limit=roofline.decoded_tokens_s(streams, prompt, output) if output else None,
        )

    first_token = Figure(
        "first token, s",
        samples(lambda of: [run.replies[0].first_token_s for run in of.long_prompts]),
        limit=roofline.pass_s(1, prompt, prompt),
    )
    counts = sorted({streams for each in model_legs for streams in each.long_contexts})
    return [first_token, *map(decoding, counts)]
