"""How a stream goes on under the same rules, on a worker that has not seen it."""

from headrace.fleet.stream import TokenStream
from headrace.fleet.worker import Worker
from headrace_engines.contract.engine_pb2 import Submit


def bound_engine(stream: TokenStream) -> str | None:
    """Engines draw random numbers differently, so a sampled stream stays with its first."""
    is_sampled = stream.submit.sampling.temperature > 0
    return stream.author.engine if stream.author and is_sampled else None


def submit_for(stream: TokenStream, worker: Worker) -> tuple[Submit, int]:
    """The submit, and how many of the stream's tokens the worker will generate again."""
    if not stream.token_ids:
        return stream.submit, 0
    submit = Submit()
    submit.CopyFrom(stream.submit)
    submit.ClearField("prompt_top_logprobs")  # they came with the first token
    sampling, done = submit.sampling, len(stream.token_ids)
    if worker.can_resume and bound_engine(stream) in (None, worker.engine):
        submit.generated_token_ids.extend(stream.token_ids)
        return submit, 0
    if sampling.temperature or sampling.presence_penalty or sampling.frequency_penalty:
        return submit, done
    if submit.HasField("grammar"):
        return submit, done
    # No rule of this stream tells a prompt's tokens from an answer's.
    submit.prompt_token_ids.extend(stream.token_ids)
    sampling.max_tokens -= done
    sampling.min_tokens = max(0, sampling.min_tokens - done)
    return submit, 0


def past_replay(stream: TokenStream, token_ids: list[int]) -> list[int] | None:
    """The tokens that are new, or None if the worker has strayed from those already sent."""
    again = token_ids[: stream.to_replay]
    start = len(stream.token_ids) - stream.to_replay
    if again != stream.token_ids[start : start + len(again)].tolist():
        return None
    stream.to_replay -= len(again)
    return token_ids[len(again) :]
