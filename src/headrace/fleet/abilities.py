"""Which requests a model's engines can take. An engine's features outlast its workers."""

from collections.abc import Iterable

from headrace.core.errors import UnsupportedOptionError
from headrace.fleet.worker import Worker
from headrace_engines.contract import engine_pb2 as pb

# The field of a request that asks for it.
_FIELDS = {
    pb.FEATURE_LOGPROBS: "logprobs",
    pb.FEATURE_PROMPT_LOGPROBS: "prompt_logprobs",
    pb.FEATURE_LOGIT_BIAS: "logit_bias",
    pb.FEATURE_GRAMMAR: "response_format",
    pb.FEATURE_ADAPTER: "model",
    pb.FEATURE_MEDIA: "messages",
}


class Abilities:
    def __init__(self) -> None:
        self._last_of_engine: dict[str, frozenset[pb.Feature]] = {}

    def note(self, worker: Worker) -> None:
        self._last_of_engine[worker.engine] = worker.features

    def refusal(
        self, needs: dict[pb.Feature, str], workers: Iterable[Worker], starting: Iterable[str]
    ) -> UnsupportedOptionError | None:
        """None if one of these workers, or one of an engine that is starting, has them all."""
        offers = {(worker.engine, worker.features) for worker in workers if not worker.draining}
        for engine in starting:
            if (features := self._last_of_engine.get(engine)) is not None:
                offers.add((engine, features))
        if not offers or any(features.issuperset(needs) for _, features in offers):
            return None
        engine, features = min(offers, key=lambda offer: (len(needs.keys() - offer[1]), offer[0]))
        lacking = next(feature for feature in needs if feature not in features)
        return UnsupportedOptionError(
            f"This model, on the {engine} engine, does not support {needs[lacking]}.",
            _FIELDS.get(lacking),
        )
