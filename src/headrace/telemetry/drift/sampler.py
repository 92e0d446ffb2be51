"""Listens to a version's requests, and gathers a window of samples from some of them."""

import asyncio
import contextlib
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from headrace.core.errors import ModelFailedError, RequestError
from headrace.core.generation import Delta, GenerateRequest, Usage
from headrace.core.inference import InferRequest, InferResponse, Tensor
from headrace.core.signature import Signature
from headrace.core.tap import Watch
from headrace.telemetry.drift.features import (
    FINISH_REASONS,
    OF_AN_LLM,
    Excerpt,
    Feature,
    Reader,
    readers_of,
)
from headrace.telemetry.drift.histograms import Values
from headrace.telemetry.drift.pace import Pace
from headrace.telemetry.drift.report import Side
from headrace.telemetry.drift.settings import DriftSettings

_Sample = list[tuple[int, Excerpt]]
"""By the readers' numbers."""

_LLM = -1


class Sampler:
    def __init__(
        self, signature: Signature, settings: DriftSettings, on_full: Callable[[], None]
    ) -> None:
        self.pace = Pace(settings.samples_per_sec)
        self.readers = readers_of(signature, settings.max_features, settings.ignore)
        self.features: dict[int, Sequence[Feature]] = {_LLM: OF_AN_LLM}
        self.features |= enumerate(map(Reader.features, self.readers))
        self.collected = self.total = 0
        self.awaited: set[Watch] = set()
        """An LLM's open requests that have a place in this window."""

        self._settings, self._on_full = settings, on_full
        self._rows: dict[int, list[Values]] = defaultdict(list)
        self._random = np.random.default_rng()

    @property
    def is_full(self) -> bool:
        return self.collected == self._settings.window

    def watch(self, request: InferRequest | GenerateRequest) -> Watch | None:
        if not self.pace.admits(time.monotonic()):
            return None
        if isinstance(request, InferRequest):
            return _TensorWatch(self, request)
        # Short answers end first, and would fill more than their share of a window.
        if self.collected + len(self.awaited) == self._settings.window:
            return None
        self.awaited.add(watch := _TextWatch(self, request.choices))
        return watch

    def excerpts(self, side: Side, tensors: Sequence[Tensor]) -> _Sample:
        with self._charged():
            named = {tensor.name: tensor for tensor in tensors}
            return [
                (number, excerpt)
                for number, reader in enumerate(self.readers)
                if reader.side == side
                and (tensor := named.get(reader.spec.name))
                and (excerpt := reader.excerpt(tensor, self._random))
            ]

    def add(self, sample: _Sample) -> None:
        if self.is_full:
            return
        with self._charged():
            for number, excerpt in sample:
                self._rows[number].append(
                    excerpt.elements if number == _LLM else self.readers[number].values(excerpt)
                )
        self.collected += 1
        self.total += 1
        if self.is_full:
            self._on_full()

    def window(self) -> dict[Feature, Values]:
        """Nothing is added while it is full, so another thread may call this then."""
        return {
            feature: values
            for number, rows in self._rows.items()
            for feature, values in zip(self.features[number], np.stack(rows, axis=1), strict=True)
            if feature.name not in self._settings.ignore
        }

    def clear(self) -> None:
        self._rows.clear()
        self.awaited.clear()
        self.collected = 0

    @contextlib.contextmanager
    def _charged(self) -> Iterator[None]:
        began = time.thread_time()
        yield
        self.pace.charge(time.monotonic(), time.thread_time() - began)


class _TensorWatch(Watch):
    def __init__(self, sampler: Sampler, request: InferRequest) -> None:
        self._sampler, self._request = sampler, request
        self._outputs: _Sample = []

    def on_response(self, response: InferResponse) -> None:
        self._outputs = self._outputs or self._sampler.excerpts("output", response.outputs)

    def on_end(self, error: RequestError | None, usage: Usage | None) -> None:
        # Inputs on which the model fails have passed the check, and may be the very drift.
        if error is None or isinstance(error, ModelFailedError):
            sample = self._sampler.excerpts("input", self._request.inputs) + self._outputs
            asyncio.get_running_loop().call_soon(self._sampler.add, sample)


class _TextWatch(Watch):
    def __init__(self, sampler: Sampler, choices: int) -> None:
        self._sampler, self._choices = sampler, choices
        self._reason = 0

    def on_delta(self, choice: int, delta: Delta) -> None:
        if delta.finish_reason is not None and choice == 0:
            self._reason = FINISH_REASONS[delta.finish_reason]

    def on_end(self, error: RequestError | None, usage: Usage | None) -> None:
        if self not in self._sampler.awaited:
            return
        self._sampler.awaited.remove(self)
        if usage is not None:
            values = usage.prompt_tokens, usage.completion_tokens // self._choices, self._reason
            self._sampler.add([(_LLM, Excerpt(np.array(values, float), len(values)))])
