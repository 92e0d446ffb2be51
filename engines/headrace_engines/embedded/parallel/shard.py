"""Which part of a model a rank holds.

The projections into attention and the MLP are cut by their outputs, and those out of them by their
inputs. So each rank computes whole heads and whole MLP columns, and a layer needs two sums.
"""

from dataclasses import dataclass

from ...contract.launch import StartError
from ...contract.shards import Shape, rank_fault


@dataclass(frozen=True)
class Cut:
    """The part of a linear layer's weight, [outputs, inputs], that a rank holds."""

    shape: tuple[int, int]
    """Of the whole."""

    outputs: range
    inputs: range

    @property
    def has_bias(self) -> bool:
        """Where the ranks' results are summed, only the first adds the bias."""
        return self.inputs.start == 0


@dataclass(frozen=True)
class Shard:
    rank: int = 0
    size: int = 1

    def part(self, total: int) -> range:
        """Of heads, MLP columns or vocabulary rows. Only the last parts can be shorter."""
        each = self.longest_part(total)
        return range(total)[self.rank * each : (self.rank + 1) * each]

    def longest_part(self, total: int) -> int:
        return -(-total // self.size)

    def heads(self, shape: Shape) -> tuple[range, range]:
        """Its query heads, and the KV heads that they read. Raises StartError."""
        if fault := rank_fault(shape.heads, shape.kv_heads, self.size):
            raise StartError(fault)
        mine, group = self.part(shape.heads), shape.heads // shape.kv_heads
        return mine, range(mine.start // group, (mine.stop - 1) // group + 1)

    def layer_cuts(self, shape: Shape) -> dict[str, Cut]:
        """By each projection's name within a layer."""
        dim, width, inner = shape.head_dim, shape.hidden_size, shape.intermediate_size
        query, kv = (range(part.start * dim, part.stop * dim) for part in self.heads(shape))
        query_width, kv_width = shape.heads * dim, shape.kv_heads * dim
        whole, columns = range(width), self.part(inner)
        return {
            "self_attn.q_proj": Cut((query_width, width), query, whole),
            "self_attn.k_proj": Cut((kv_width, width), kv, whole),
            "self_attn.v_proj": Cut((kv_width, width), kv, whole),
            "self_attn.o_proj": Cut((width, query_width), whole, query),
            "mlp.gate_proj": Cut((inner, width), columns, whole),
            "mlp.up_proj": Cut((inner, width), columns, whole),
            "mlp.down_proj": Cut((width, inner), whole, columns),
        }

    def table_cut(self, shape: Shape) -> Cut:
        """Of the embedding, or of the output layer."""
        rows, width = shape.vocab_size, shape.hidden_size
        return Cut((rows, width), self.part(rows), range(width))
