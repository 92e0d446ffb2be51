"""An LLM's answer as responses with tensors. Each has an element for every choice."""

from collections.abc import Container

from headrace.core.inference import InferResponse, Receiver
from headrace.core.tasks import together
from headrace.repository.language.live_generation import LiveGeneration
from headrace.repository.text_tensors.dialect import Dialect, Progress, TextCall, output_tensors


async def respond(
    generation: LiveGeneration,
    dialect: Dialect,
    call: TextCall,
    wanted: Container[str],
    receiver: Receiver,
) -> InferResponse:
    """Gives the last response, and the receiver any before it."""
    choices = [Progress() for _ in generation.choices]

    def news() -> InferResponse:
        tensors = output_tensors(dialect, call, choices, generation.prompt_tokens)
        for progress in choices:
            progress.note_told()
        return InferResponse([each for each in tensors if each.name in wanted])

    async def follow(number: int) -> None:
        choice, progress = generation.choices[number], choices[number]
        while progress.finish_reason is None:
            delta = await choice.read()
            progress.add(delta, choice.token_count)
            has_news = delta.text or (delta.reasoning and "reasoning" in call.extras)
            if call.streams and has_news and not all(each.finish_reason for each in choices):
                receiver(news(), False)

    await together(map(follow, range(len(choices))))
    return news()
