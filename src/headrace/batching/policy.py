"""How a model's requests wait and are batched, from its configuration."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

from headrace.core.protos.model_config_pb2 import ModelConfig, ModelQueuePolicy


@dataclass(frozen=True, slots=True)
class QueueRule:
    max_size: int = 0
    """0 is no limit, as it is for the timeout."""

    timeout_us: int = 0
    allows_override: bool = False
    delays: bool = False
    """A request that times out goes behind the others of its priority, and is not refused."""

    @classmethod
    def of(cls, policy: ModelQueuePolicy) -> Self:
        return cls(
            policy.max_queue_size,
            policy.default_timeout_microseconds,
            policy.allow_timeout_override,
            policy.timeout_action == ModelQueuePolicy.DELAY,
        )

    def timeout_us_for(self, asked_us: int) -> int:
        """A request can only shorten it."""
        if not (self.allows_override and asked_us):
            return self.timeout_us
        return min(asked_us, self.timeout_us or asked_us)


@dataclass(frozen=True)
class BatchPolicy:
    max_rows: int = 0
    """0 runs each request by itself."""

    preferred_rows: frozenset[int] = frozenset()
    delay_ns: int = 0
    preserves_order: bool = False
    levels: int = 0
    default_level: int = 0
    default_rule: QueueRule = QueueRule()
    rules: Mapping[int, QueueRule] = field(default_factory=dict)
    is_stateful: bool = False
    """Its requests are turns of sequences, which have a queue of their own in front."""

    @classmethod
    def of(cls, config: ModelConfig) -> Self:
        if not config.HasField("dynamic_batching"):
            return cls()
        batching = config.dynamic_batching
        return cls(
            config.max_batch_size,
            frozenset(batching.preferred_batch_size),
            batching.max_queue_delay_microseconds * 1000,
            batching.preserve_ordering,
            batching.priority_levels,
            batching.default_priority_level,
            QueueRule.of(batching.default_queue_policy),
            {level: QueueRule.of(each) for level, each in batching.priority_queue_policy.items()},
        )

    @property
    def has_rules(self) -> bool:
        return bool(self.rules) or self.default_rule != QueueRule()

    @property
    def may_reorder(self) -> bool:
        """A configuration that says how requests wait gets Triton's order, even under overload."""
        return not (self.has_rules or self.preserves_order or self.is_stateful)

    def level_of(self, priority: int, of_key: int | None = None) -> int:
        """A key's priority counts from the default level, and its requests can only go lower."""
        if of_key is not None and self.levels:
            best = min(max(self.default_level + of_key, 1), self.levels)
            return priority if best <= priority <= self.levels else best
        return priority if 0 < priority <= self.levels else self.default_level

    def rule_of(self, level: int) -> QueueRule:
        return self.rules.get(level, self.default_rule)
