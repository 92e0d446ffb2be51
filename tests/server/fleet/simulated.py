"""The real fleet scheduler, over simulated workers that do only what a test tells them."""

from headrace.core.generation import Service
from headrace.fleet.scheduler import FleetScheduler
from headrace.fleet.settings import ROUTERS
from headrace.telemetry.metrics import ModelMetrics
from headrace_engines.contract import engine_pb2 as pb
from headrace_engines.contract.block_hash import block_hashes, root_hash
from headrace_engines.contract.plain_deltas import pack

BLOCK = 16
USUAL = {
    "engine": "embedded",
    "features": [pb.FEATURE_RESUME, pb.FEATURE_CACHE_EVENTS],
    "max_model_len": 1 << 20,
    "max_num_seqs": 64,
    "max_num_batched_tokens": 1 << 20,
    "block_size": BLOCK,
    "total_blocks": 10_000,
}


class SimulatedLink:
    def __init__(self, **description):
        self.description = pb.Description(**USUAL | description)
        self.submits, self.aborted = [], []

    @property
    def submitted(self):
        return [submit.stream_id for submit in self.submits]

    def submit(self, submit):
        self.submits.append(submit)

    def abort(self, stream_id):
        self.aborted.append(stream_id)


class Fleet(FleetScheduler):
    def __init__(self, workers=1, router="kv", max_queue_size=1000, **description):
        self.now, self.metrics = 0.0, ModelMetrics()
        super().__init__(ROUTERS[router](), max_queue_size, self.metrics, lambda: self.now)
        for number in range(workers):
            self.start(f"worker-{number}", **description)

    def start(self, name, **description):
        return self.attach(name, SimulatedLink(**description))

    def lose(self, worker):
        self.expect(worker.name, worker.engine)
        self.detach(worker)

    def ask(self, prompt=(1,), salt="", sampling=None, parts=None, follows=None, **service):
        sampling = pb.Sampling(**{"max_tokens": 100} | (sampling or {}))
        submit = pb.Submit(prompt_token_ids=prompt, cache_salt=salt, sampling=sampling)
        submit.MergeFrom(pb.Submit(**parts or {}))
        return self.submit(submit, Service(**service), self.now, follows)

    def emit(self, stream, *token_ids, **fields):
        delta = pb.StreamDelta(stream_id=stream.id, token_ids=token_ids, **fields)
        self.on_step(stream.worker, pack(pb.Step(deltas=[delta])))

    def finish(self, stream):
        """Returns the worker that had it."""
        worker = stream.worker
        self.emit(stream, 7, finish_reason=pb.FINISH_REASON_LENGTH)
        return worker

    def announce(self, worker, change, prompt, first_block=0):
        hashes = block_hashes(root_hash(), prompt, worker.block_size)[first_block:]
        events = [pb.CacheEvent(**{change: each}) for each in hashes]
        self.on_step(worker, pb.Step(cache_events=events))

    def running(self):
        return [stream for worker in self.workers for stream in worker.streams.values()]


def text(topic, blocks):
    return [topic] * (blocks * BLOCK)
