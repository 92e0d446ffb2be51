"""What a worker's reports mean for a stream's usage, and for the model's metrics."""

from headrace.fleet.stream import Handover, TokenStream
from headrace.fleet.worker import Worker
from headrace.telemetry.metrics import FleetLoad, ModelMetrics, WorkerLoad
from headrace_engines.contract.engine_pb2 import Step, StreamDelta


def note_step(metrics: ModelMetrics, worker: Worker, step: Step) -> None:
    """Before the worker takes note of it."""
    if sequences := step.batch_sequences:
        metrics.batch_sequences.observe(sequences)
        metrics.batch_tokens.observe(step.batch_tokens)
    # A worker counts from its own start, and the metric must not fall when it is replaced.
    load, before = step.load, worker.reported
    metrics.preemptions += max(0, load.preemptions - before.preemptions)
    if load.guessed_tokens > before.guessed_tokens:
        metrics.guessed_tokens += load.guessed_tokens - before.guessed_tokens
        metrics.accepted_tokens += load.accepted_tokens - before.accepted_tokens


def note_first_token(
    metrics: ModelMetrics, worker: Worker, stream: TokenStream, delta: StreamDelta, now: float
) -> None:
    stream.author = worker
    stream.prompt_tokens = delta.prompt.tokens or stream.prompt_tokens
    stream.cached_tokens = delta.prompt.cached_tokens
    stream.prompt_logprobs += delta.prompt_logprobs
    if handover := stream.handover:
        metrics.transferred_tokens += delta.prompt.transferred_tokens
        metrics.split_fallbacks += stream.prompt_tokens - stream.cached_tokens > worker.block_size
        stream.cached_tokens, stream.handover = _true_hits(delta, handover), None
    metrics.time_to_first_token_s.observe(now - stream.arrived_at)
    metrics.prompt_tokens += stream.prompt_tokens
    metrics.cached_prompt_tokens += stream.cached_tokens
    work = worker.work
    work.first_tokens += 1
    work.first_token_s += now - stream.arrived_at
    work.prompt_tokens += stream.prompt_tokens
    work.cached_tokens += stream.cached_tokens


def note_tokens(
    metrics: ModelMetrics, worker: Worker, count: int, waiting_since: dict[float, int], now: float
) -> None:
    """Of one step. `waiting_since` counts its streams by the time of their previous token."""
    metrics.generated_tokens += count
    worker.work.generated_tokens += count
    for since, streams in waiting_since.items():
        metrics.time_between_tokens_s.observe(now - since, streams)
        worker.work.between_tokens_s += (now - since) * streams


def _true_hits(delta: StreamDelta, handover: Handover) -> int:
    """What the prefill worker computed for this very request was in no cache."""
    prompt = delta.prompt
    hits_there = min(handover.cached_tokens, prompt.cached_tokens)
    return max(prompt.cached_tokens - prompt.transferred_tokens, hits_there)


def load_of(workers: list[Worker], queued: int) -> FleetLoad:
    reports = [worker.reported for worker in workers]
    return FleetLoad(
        queued=queued,
        running=sum(report.running for report in reports),
        engine_waiting=sum(report.waiting for report in reports),
        used_blocks=sum(report.used_blocks for report in reports),
        total_blocks=sum(worker.total_blocks for worker in workers),
        workers_ready=sum(not worker.draining for worker in workers),
        workers={worker.name: _load_of_one(worker) for worker in workers},
    )


def _load_of_one(worker: Worker) -> WorkerLoad:
    report = worker.reported
    kv_usage_ratio = report.used_blocks / max(worker.total_blocks, 1)
    return WorkerLoad(worker.work, report.running, report.waiting, kv_usage_ratio)
