"""Packs a LoRA adapter for the kernels: one pair of factors for each site of a program."""

from collections.abc import Mapping, Sequence

import numpy as np

from ..lora import Delta
from . import abi
from .program import Site
from .weights import Packer


class PackedAdapter:
    def __init__(self, deltas: Mapping[str, Delta], sites: Sequence[Site], packer: Packer) -> None:
        """The packer is its own, so that the memory goes when the adapter does."""
        self._packer = packer
        self.factors = (abi.Factors * len(sites))(*(self._pack(deltas, site) for site in sites))

    def _pack(self, deltas: Mapping[str, Delta], site: Site) -> abi.Factors:
        """The layers' `down` factors are stacked, and each `up` reads only its own part."""
        layers = zip(site.modules, site.weights.places, strict=True)
        changed = [(deltas[module], places) for module, places in layers if module in deltas]
        if not changed:
            return abi.Factors()
        down = np.concatenate([delta.down for delta, _ in changed])
        up = np.zeros((site.weights.matrix.columns, len(down)), np.float32)
        first = 0
        for delta, places in changed:
            up[places, first : first + len(delta.down)] = delta.up
            first += len(delta.down)
        return abi.Factors(self._packer.matrix(down), self._packer.matrix(up))
