"""Stand-ins for a model and for a device, around which tests build the real engine."""

import copy
import zlib
from collections import deque

import numpy as np

from headrace_engines.contract.embedded_options import parse_options
from headrace_engines.contract.launch import WorkerSpec
from headrace_engines.contract.refusal import RefusedError
from headrace_engines.contract.sizing import Sizes
from headrace_engines.embedded.assembly import build_engine
from headrace_engines.embedded.runner import (
    BLOCK_SIZE,
    JUST_DRAWN,
    MAX_SCORED_ROWS,
    Expanded,
    ModelFacts,
)
from headrace_engines.embedded.sampling import draw_rows
from tests.engines.driver import Driver

PLACEHOLDER = 1


class SimulatedModel:
    """A row's logits are seeded by all that its blocks hold, so any slip in the cache shows."""

    def __init__(self, vocab_size=8):
        offers = {"kv_format": "simulated", "adapters": True, "media": True}
        self.facts = ModelFacts(vocab_size, 4096, 0, 8 * BLOCK_SIZE, "simulated", **offers)
        self.adapters = set()
        self.added = []
        self.passes = []
        """The adapters of each."""

    def load(self, blocks, *_):
        self._cache = np.zeros((blocks, BLOCK_SIZE), np.int64)

    def forward(self, chunks):
        assert sum(chunk.logit_count for chunk in chunks) <= MAX_SCORED_ROWS + len(chunks)
        self.passes.append({chunk.adapter for chunk in chunks} - {""})
        assert self.passes[-1] <= self.adapters
        rows = []
        for chunk in chunks:
            assert min(chunk.token_ids) >= 0
            salt = zlib.crc32(repr((chunk.adapter, chunk.media)).encode())
            for position, token in enumerate(chunk.token_ids, chunk.start):
                index, slot = divmod(position, BLOCK_SIZE)
                self._cache[chunk.blocks[index], slot] = salt + token
            end, held = chunk.start + len(chunk.token_ids), self._cache[chunk.blocks].ravel()
            for length in range(end - chunk.logit_count + 1, end + 1):
                rng = np.random.default_rng(zlib.crc32(held[:length]))
                rows.append(rng.standard_normal(self.facts.vocab_size))
        return np.array(rows, np.float32).reshape(-1, self.facts.vocab_size)

    def forget(self, sequence_id):
        pass

    def read_blocks(self, blocks):
        return self._cache[blocks].tobytes()

    def write_blocks(self, blocks, data):
        self._cache[blocks] = np.frombuffer(data, np.int64).reshape(-1, BLOCK_SIZE)

    def add_adapter(self, digest, folder):
        if folder.name == "unfit":
            raise RefusedError("the adapter does not fit")
        self.adapters.add(digest)
        self.added.append(folder.name)

    def remove_adapter(self, digest):
        self.adapters.remove(digest)

    def expand(self, token_ids, media, between):
        """An image takes a token for each of its bytes."""
        if not all(media):
            raise RefusedError("the image is empty")
        for _ in media:
            between()
        sizes = map(len, media)
        runs = ([token] * (next(sizes) if token == PLACEHOLDER else 1) for token in token_ids)
        return Expanded([token for run in runs for token in run], tuple(media))


class SimulatedDevice:
    """Makes a DeviceRunner of a Runner. It works in order, and as late as it is allowed to."""

    def __init__(self, runner):
        self._runner = runner
        self.facts, self.load = runner.facts, runner.load
        self.overlaps = 0
        """Tokens that went from one pass to the next without the host."""

        self._queue = deque()
        self._launched = self._drawn = self._collected = 0
        self._last_rows = {}

    def launch(self, chunks):
        assert self._launched == self._drawn
        self._launched += 1
        self._later(self._forward, copy.deepcopy(chunks))

    def draw(self, draws):
        assert self._launched - 1 == self._drawn == self._collected
        self._drawn += 1
        self._later(self._draw, copy.deepcopy(draws))

    def collect(self):
        self._collected += 1
        assert self._collected == self._drawn
        while self._queue.popleft()() != "drawn":
            pass
        return self._result

    def forget(self, sequence_id):
        self._later(self._runner.forget, sequence_id)

    def add_adapter(self, digest, folder):
        self._later(self._runner.add_adapter, digest, folder)

    def remove_adapter(self, digest):
        self._later(self._runner.remove_adapter, digest)

    def _later(self, work, *arguments):
        self._queue.append(lambda: work(*arguments))

    def _forward(self, chunks):
        for chunk in chunks:
            if chunk.token_ids == [JUST_DRAWN]:
                chunk.token_ids = [self._result.tokens[self._last_rows[chunk.sequence_id]] or 0]
                self.overlaps += 1
        ends = np.cumsum([chunk.logit_count for chunk in chunks])
        self._last_rows = {
            chunk.sequence_id: end - 1
            for chunk, end in zip(chunks, ends, strict=True)
            if chunk.logit_count
        }
        self._logits = self._runner.forward(chunks)

    def _draw(self, draws):
        assert len(draws) == len(self._logits)
        self._result = draw_rows(self._logits, draws)
        return "drawn"


def drive(model=None, blocks=64, *, on_device=False, **options):
    """A Driver with a `model` and a `runner`. Keywords are options, or fields of a WorkerSpec."""
    fields = {name: options.pop(name) for name in WorkerSpec.__annotations__ if name in options}
    model = model or SimulatedModel()
    parsed, sizes = parse_options(options), Sizes(blocks=blocks, max_model_len=blocks * BLOCK_SIZE)
    runner = SimulatedDevice(model) if on_device else model
    runner.load(blocks, parsed.max_num_batched_tokens, sizes.max_model_len, lambda *_: None)
    spec = WorkerSpec("", "no checkpoint", options, **fields)
    driver = Driver(engine=build_engine(spec, parsed, runner, sizes))
    driver.model, driver.runner = model, runner
    return driver
