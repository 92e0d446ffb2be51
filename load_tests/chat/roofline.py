"""The least time that a load can take, from a model's sizes and a machine's limits.

A pass takes the longer of reading its bytes and doing its multiply-adds. All else is free.
"""

from dataclasses import dataclass
from statistics import fmean

from load_tests.chat.results import KvWidth, Machine, Shape, Width

# Scales are left out, which can only put the limit too high.
VALUE_BYTES: dict[Width, float] = {"bf16": 2, "int8": 1, "int4": 0.5}


def _head_dim(shape: Shape) -> int:
    return shape.head_dim or shape.hidden_size // shape.num_attention_heads


def _layer_weights(shape: Shape) -> int:
    attention = 2 * (shape.num_attention_heads + shape.num_key_value_heads) * _head_dim(shape)
    return shape.num_hidden_layers * shape.hidden_size * (attention + 3 * shape.intermediate_size)


def _table_bytes(shape: Shape, width: Width) -> float:
    """Neither Headrace nor llama.cpp puts a vocabulary's table below 8 bits."""
    return shape.vocab_size * shape.hidden_size * max(VALUE_BYTES[width], 1)


def weight_bytes(shape: Shape, width: Width) -> int:
    tables_bytes = (1 if shape.tie_word_embeddings else 2) * _table_bytes(shape, width)
    return int(_layer_weights(shape) * VALUE_BYTES[width] + tables_bytes)


def kv_token_bytes(shape: Shape, width: KvWidth = "bf16") -> int:
    values = 2 * shape.num_hidden_layers * shape.num_key_value_heads * _head_dim(shape)
    return int(values * VALUE_BYTES[width])


@dataclass(frozen=True)
class Roofline:
    machine: Machine
    shape: Shape
    width: Width
    kv_width: KvWidth = "bf16"

    def pass_s(self, sequences: int, new_tokens: int, length: int) -> float:
        """Each sequence computes the last `new_tokens` of its `length`, and one row of logits."""
        shape, machine = self.shape, self.machine
        layers, head = _layer_weights(shape), shape.vocab_size * shape.hidden_size
        read = layers * VALUE_BYTES[self.width] + _table_bytes(shape, self.width)
        read += sequences * (length - new_tokens) * kv_token_bytes(shape, self.kv_width)

        # bf16 weights and the KV cache can be multiplied as 16-bit integers, and the kernels do so.
        wide_peak = max(machine.fp32_ops_s, machine.bf16_ops_s or 0, machine.int16_ops_s or 0)
        matrix_peak = wide_peak if self.width == "bf16" else machine.int8_ops_s
        matrix_ops = 2 * (new_tokens * layers + head)
        attended_pairs = new_tokens * (length - (new_tokens - 1) / 2)
        pair_ops = 4 * shape.num_hidden_layers * shape.num_attention_heads * _head_dim(shape)
        compute_s = matrix_ops / matrix_peak + attended_pairs * pair_ops / wide_peak
        return max(read / machine.read_bytes_s, sequences * compute_s)

    def output_tokens_s(self, streams: int, new_tokens: int, prompt: int, output: int) -> float:
        decode_s = self._decode_s(streams, prompt, output)
        return streams * output / (self.pass_s(streams, new_tokens, prompt) + decode_s)

    def decoded_tokens_s(self, streams: int, prompt: int, output: int) -> float:
        return streams * (output - 1) / self._decode_s(streams, prompt, output)

    def first_token_s(self, streams: int, requests: int, new_tokens: int, prompt: int) -> float:
        """The mean. The first requests arrive together and queue; later ones need not wait."""
        places = [*range(1, streams + 1)] + [1] * (requests - streams)
        return fmean(self.pass_s(place, new_tokens, prompt) for place in places)

    def _decode_s(self, streams: int, prompt: int, output: int) -> float:
        return sum(self.pass_s(streams, 1, prompt + made) for made in range(1, output))
