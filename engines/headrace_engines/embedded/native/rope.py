"""The rotary embedding's frequencies, under each of the scalings that the family uses."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import NotTunedError

_Doubles = NDArray[np.float64]


@dataclass(frozen=True)
class Rope:
    frequencies: NDArray[np.float32]
    """Radians a position, for each pair of dimensions."""

    amplitude: float
    max_positions: int

    def mean_rotation(self, heads: NDArray[np.float32], positions: int) -> _Doubles:
        """What [heads, dimensions] are rotated to, on average over the first positions."""
        first, second = np.split(heads.astype(np.float64), 2, axis=1)
        middle = self.frequencies.astype(np.float64) * positions / 2
        mean = (first + 1j * second) * np.exp(1j * middle) * np.sinc(middle / np.pi)
        return np.hstack([mean.real, mean.imag], dtype=np.float64) * self.amplitude


def parse_rope(config: Mapping[str, Any], head_dim: int, max_positions: int) -> Rope:
    # transformers 5 writes rope_parameters; older files have rope_scaling and rope_theta.
    given = config.get("rope_scaling") or config.get("rope_parameters") or {}
    if given.get("partial_rotary_factor", config.get("partial_rotary_factor")) not in (None, 1):
        raise NotTunedError("the kernels do not rotate only part of a head")
    theta = float(given.get("rope_theta") or config.get("rope_theta") or 10_000)
    frequencies = theta ** -(np.arange(0, head_dim, 2) / head_dim)
    trained = given.get("original_max_position_embeddings") or max_positions
    amplitude = 1.0

    match given.get("rope_type") or given.get("type") or "default":
        # Dynamic scaling starts only past max_positions, where we do not go.
        case "default" | "dynamic":
            factor, slowed = 1.0, np.zeros_like(frequencies)
        case "linear":
            factor, slowed = given["factor"], np.ones_like(frequencies)
        case "llama3":
            turns = trained * frequencies / (2 * math.pi)
            factor = given["factor"]
            slowed = 1 - _ramp(turns, given["low_freq_factor"], given["high_freq_factor"])
        case "yarn":
            factor = given.get("factor") or max_positions / trained
            slowed = _yarn_slowed(given, head_dim, theta, trained)
            amplitude = given.get("attention_factor") or _yarn_amplitude(given, factor)
            max_positions = max(max_positions, int(trained * factor))
        case other:
            raise NotTunedError(f"the kernels have no {other!r} RoPE scaling")
    # Every scaling slows some pairs by `factor`, spares others, and blends those in between.
    frequencies *= 1 - slowed + slowed / factor
    return Rope(frequencies.astype(np.float32), amplitude, max_positions)


def _ramp(values: _Doubles, low: float, high: float) -> _Doubles:
    return np.clip((values - low) / ((high - low) or 1e-3), 0, 1)


def _yarn_slowed(given: Mapping[str, Any], head_dim: int, theta: float, trained: int) -> _Doubles:
    def pair_that_turns(times: float) -> float:
        return head_dim / 2 * math.log(trained / (2 * math.pi * times), theta)

    low = pair_that_turns(given.get("beta_fast") or 32)
    high = pair_that_turns(given.get("beta_slow") or 1)
    if given.get("truncate", True):
        low, high = math.floor(low), math.ceil(high)
    return _ramp(np.arange(head_dim // 2, dtype=np.float64), max(low, 0), min(high, head_dim - 1))


def _yarn_amplitude(given: Mapping[str, Any], factor: float) -> float:
    growth = 0.1 * math.log(max(factor, 1))
    if given.get("mscale") and given.get("mscale_all_dim"):
        return float((1 + growth * given["mscale"]) / (1 + growth * given["mscale_all_dim"]))
    return 1 + growth
