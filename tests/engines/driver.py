"""Steps a real embedded engine in this process."""

from collections import defaultdict

from headrace_engines.contract import engine_pb2 as pb
from headrace_engines.contract.launch import WorkerSpec
from headrace_engines.embedded.start import start_engine


def submit(stream_id, prompt, max_tokens, generated=(), **sampling):
    """Keywords name fields of the submit, or of its sampling."""
    own = [name for name in sampling if name in pb.Submit.DESCRIPTOR.fields_by_name]
    fields = {name: sampling.pop(name) for name in own}
    sampling = pb.Sampling(
        **{"top_p": 1, "repetition_penalty": 1} | sampling, max_tokens=max_tokens
    )
    return pb.Submit(
        stream_id=stream_id,
        prompt_token_ids=prompt,
        generated_token_ids=generated,
        sampling=sampling,
        **fields,
    )


def unpacked(step):
    """A step from the wire, as its engine made it: with no plain columns."""
    plain = zip(step.plain_stream_ids, step.plain_token_ids, strict=True)
    whole = pb.Step(deltas=[pb.StreamDelta(stream_id=id, token_ids=[token]) for id, token in plain])
    whole.MergeFrom(step)
    del whole.plain_stream_ids[:], whole.plain_token_ids[:]
    return whole


class Driver:
    """It is the engine's Call too."""

    def __init__(self, checkpoint=None, role="both", engine=None, **options):
        spec = WorkerSpec("", str(checkpoint), options, role=role)
        self.engine = engine or start_engine(spec, lambda *_: None)
        self.steps = []
        self.deltas = defaultdict(list)

    def send(self, step):
        self.steps.append(step)
        for delta in step.deltas:
            self.deltas[delta.stream_id].append(delta)

    def step(self, submits=(), aborts=()):
        self.engine.receive(self, pb.Commands(submits=submits, aborts=aborts))
        self.engine.step()
        return self.steps[-1]

    def run(self, *submits):
        """The tokens of each, once the engine is idle."""
        for each in submits:
            self.deltas.pop(each.stream_id, None)
        self.step(submits)
        self.finish()
        return [self.tokens(each.stream_id) for each in submits]

    def finish(self):
        while (load := self.steps[-1].load).running or load.waiting:
            self.engine.step()

    def generate(self, prompts, count, **sampling):
        return self.run(*(submit(i, prompt, count, **sampling) for i, prompt in enumerate(prompts)))

    def tokens(self, stream_id):
        return [token for delta in self.deltas[stream_id] for token in delta.token_ids]
