"""How a Llama-like model is cut among tensor-parallel ranks, and how large each part is."""

from dataclasses import dataclass

_MOST_RANKS_SUGGESTED = 16
# With the scales of each 32 weights.
_INT8_BYTES = 1 + 2 / 32
_INT4_BYTES = 1 / 2 + 4 / 32


def rank_counts(heads: int, kv_heads: int) -> list[int]:
    """Those that can share the heads. With more ranks than KV heads, these are copied."""
    return [
        ranks
        for ranks in range(1, min(heads, 4096) + 1)
        if heads % ranks == 0 and (kv_heads % ranks == 0 or ranks % kv_heads == 0)
    ]


def rank_fault(heads: int, kv_heads: int, ranks: int) -> str | None:
    counts = rank_counts(heads, kv_heads)
    if ranks in counts:
        return None
    *fewer, most = (str(count) for count in counts if count <= _MOST_RANKS_SUGGESTED)
    return (
        f"{heads} attention heads and {kv_heads} KV heads do not divide among {ranks} ranks: "
        f"set tensor_parallel_size to {', '.join(fewer)}{' or ' * bool(fewer)}{most}"
    )


@dataclass(frozen=True)
class Shape:
    layers: int
    heads: int
    kv_heads: int
    head_dim: int
    hidden_size: int
    intermediate_size: int
    vocab_size: int
    tied_embeddings: bool

    def rank_matrix_elements(self, ranks: int) -> int:
        """Of the rank that has the most. Norms and biases are too small to count."""
        heads = _part(self.heads, ranks) + _part(self.kv_heads, ranks)
        layer = 2 * heads * self.head_dim + 3 * _part(self.intermediate_size, ranks)
        return self.layers * layer * self.hidden_size + self._table_elements(ranks)

    def rank_weight_bytes(self, ranks: int, element_bytes: int, quantization: object) -> int:
        """Of those matrices. With the embedded engine's int4, the tables keep 8 bits."""
        elements, tables = self.rank_matrix_elements(ranks), self._table_elements(ranks)
        if quantization == "int4":
            return int((elements - tables) * _INT4_BYTES + tables * _INT8_BYTES)
        return int(elements * (_INT8_BYTES if quantization == "int8" else element_bytes))

    def rank_token_elements(self, ranks: int) -> int:
        """Of one token's keys and values, over all layers."""
        return 2 * self.layers * _part(self.kv_heads, ranks) * self.head_dim

    def rank_tuned_token_bytes(self, ranks: int, element_bytes: int) -> int:
        """The same, as the embedded engine's CPU kernels keep them."""
        heads = self.layers * _part(self.kv_heads, ranks)
        return heads * tuned_head_bytes(self.head_dim, element_bytes)

    def _table_elements(self, ranks: int) -> int:
        return _part(self.vocab_size, ranks) * (1 if self.tied_embeddings else 2) * self.hidden_size


def tuned_head_bytes(head_dim: int, element_bytes: int) -> int:
    """Of one key and one value. Narrower than a float, each is integers and a scale."""
    return 2 * (head_dim * element_bytes + (4 if element_bytes < 4 else 0))


def _part(count: int, ranks: int) -> int:
    return -(-count // ranks)
