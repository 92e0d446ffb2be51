"""LoRA adapters, mixed in one batch.

The device has a slot for each adapter that a pass may hold. Every row is multiplied by the factors
of all slots, which lie side by side, and the other slots' columns are zeroed between the two
products. So a pass has one shape whatever its mix, and can be a graph.
"""

from collections.abc import Collection, Iterable, Mapping

import torch
from torch import Tensor

from ..lora import Delta
from .weights import Linear


class Adapters:
    def __init__(self, linears: Iterable[Linear], slots: int, rank: int, like: Tensor) -> None:
        self._rank = rank
        self._dtype = like.dtype
        self._added: dict[str, dict[str, tuple[Tensor, Tensor]]] = {}
        self._free = list(range(slots))
        # The least recently used comes first.
        self._slots: dict[str, int] = {}
        self._slot_of_column = torch.arange(slots * rank, device=like.device) // rank
        # Down is [projections, columns, inputs], and up is [outputs, columns].
        self._factors = {
            linear: (
                like.new_zeros((len(linear.parts), slots * rank, linear.weight.shape[1])),
                like.new_zeros((len(linear.weight), slots * rank)),
            )
            for linear in linears
        }

    def add(self, digest: str, deltas: Mapping[str, Delta]) -> None:
        # An infinity, times the zeros of other adapters' rows, would spoil those too.
        most = torch.finfo(self._dtype).max
        self._added[digest] = {
            name: (
                torch.from_numpy(delta.down).clamp(-most, most).to(self._dtype),
                torch.from_numpy(delta.up).clamp(-most, most).to(self._dtype),
            )
            for name, delta in deltas.items()
        }

    def remove(self, digest: str) -> None:
        del self._added[digest]
        if digest in self._slots:
            self._free.append(self._slots.pop(digest))

    def place(self, digests: Collection[str]) -> Mapping[str, int]:
        """Gives each a slot, at the cost of those that have gone unused the longest."""
        for digest in digests:
            if digest in self._slots:
                self._slots[digest] = self._slots.pop(digest)
        for digest in digests:
            if digest not in self._slots:
                slot = self._free.pop() if self._free else self._slots.pop(next(iter(self._slots)))
                self._slots[digest] = slot
                self._upload(self._added[digest], slot * self._rank)
        return self._slots

    def foreign_columns(self, row_slots: Tensor) -> Tensor:
        """[rows, 1, columns], for `add_deltas`."""
        return row_slots[:, None, None] != self._slot_of_column

    def add_deltas(self, linear: Linear, inputs: Tensor, outputs: Tensor, foreign: Tensor) -> None:
        down, up = self._factors[linear]
        narrow = (inputs @ down.flatten(0, 1).T).view(len(inputs), len(down), -1)
        narrow.masked_fill_(foreign, 0)
        for index, part in enumerate(linear.parts.values()):
            outputs[:, part].addmm_(narrow[:, index], up[part].T)

    def _upload(self, adapter: Mapping[str, tuple[Tensor, Tensor]], first: int) -> None:
        for linear, (down, up) in self._factors.items():
            down[:, first : first + self._rank].zero_()
            up[:, first : first + self._rank].zero_()
            for index, (name, part) in enumerate(linear.parts.items()):
                if name in adapter:
                    own_down, own_up = adapter[name]
                    columns = slice(first, first + len(own_down))
                    down[index, columns].copy_(own_down, non_blocking=True)
                    up[part, columns].copy_(own_up, non_blocking=True)
