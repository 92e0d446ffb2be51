"""What every loaded model version offers, whatever runs it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from headrace.batching.rate_limiter import Limits
from headrace.core.callee import Callee
from headrace.core.protos.model_config_pb2 import ModelConfig
from headrace.core.tap import Tap
from headrace.fleet.settings import FleetSettings
from headrace.repository.cluster import Cluster
from headrace.telemetry.custom_metrics import CustomMetrics
from headrace.telemetry.inference import InferStats
from headrace.telemetry.tracing import Tracer
from headrace_engines.contract.launch import Progress


class ServedModel(Callee, Protocol):
    config: ModelConfig
    stats: InferStats
    tap: Tap

    @property
    def pids(self) -> list[int]:
        """One for each replica."""

    @property
    def missing_replicas(self) -> int:
        """Of those that its configuration asks for."""

    async def add_replica(self) -> None:
        """Raises OperatorError."""

    async def remove_replica(self) -> None:
        """Lets the first one finish its work. There must be another."""

    async def drain(self) -> None:
        """Returns when it has no open request."""


@dataclass(frozen=True)
class LoadSettings:
    fleet: FleetSettings
    interpreters: dict[str, str]
    progress: Callable[[str], Progress]
    """From a model's name."""

    completes_configs: bool = True
    default_max_batch_size: int = 4
    cache_bytes: int = 0
    rate_limits: Limits | None = None
    """None turns the rate limiter off."""

    cluster: Cluster = field(default_factory=Cluster)
    tracer: Tracer = field(default_factory=Tracer)
    custom_metrics: CustomMetrics = field(default_factory=CustomMetrics)
