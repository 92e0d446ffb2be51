"""Each kernel in plain PyTorch."""

import torch
from torch.nn import functional

from headrace_engines.embedded.native.abi import INT4_GROUP, INT8_GROUP, Storage


def as_stored(values, storage, balance=1):
    """What is left of a matrix once it has been stored."""
    width = values.shape[1]
    if storage is Storage.int8:
        groups = functional.pad(values, (0, -width % INT8_GROUP)).unflatten(1, (-1, INT8_GROUP))
        scale = groups.abs().amax(-1, keepdim=True) / 127
        return ((groups * (1 / scale)).round() * scale).flatten(1)[:, :width]
    if storage is Storage.int4:
        groups = functional.pad(values / balance, (0, -width % INT4_GROUP))
        return _on_16_levels(groups.unflatten(1, (-1, INT4_GROUP))).flatten(1)[:, :width] * balance
    return values.bfloat16().float() if storage is Storage.bfloat16 else values


def _on_16_levels(groups):
    def levels(scale, offset):
        return ((groups - offset) * (1 / scale)).clamp(0, 15).round()

    def total(terms):
        """In the kernel's order: a last bit can move a weight by a whole level."""
        return sum(terms.split(1, -1))

    offset, top = groups.aminmax(dim=-1, keepdim=True)
    scale, weights = (top - offset) / 15, total(groups)
    for _ in range(3):
        q = levels(scale, offset)
        covariance = INT4_GROUP * total(q * groups) - total(q) * weights
        scale = covariance / (INT4_GROUP * total(q * q) - total(q) ** 2)
        offset = (weights - scale * total(q)) / INT4_GROUP
    scale, offset = scale.bfloat16().float(), offset.bfloat16().float()
    return offset + scale * levels(scale, offset)


def as_cached(x, element_bytes, *, is_key):
    """What is left of keys or values, [position, head, dimension], in the KV cache."""
    if element_bytes == 4:
        return x
    if element_bytes == 2:
        scale = x.norm(dim=-1, keepdim=True) / 32766 if is_key else x.abs().amax(-1, True) / 8191
        return (x / scale).round() * scale
    mixed = mix_channels(x)
    scale = mixed.abs().amax(-1, keepdim=True) / 127
    return mix_channels((mixed / scale).round() * scale)


def mix_channels(x):
    """A Hadamard transform of each run of the largest power of two that divides the head."""
    matrix = torch.ones(1, 1)
    while x.shape[-1] % (2 * len(matrix)) == 0:
        matrix = torch.kron(torch.tensor([[1, 1], [1, -1]]) / 2**0.5, matrix)
    return (x.unflatten(-1, (-1, len(matrix))) @ matrix).flatten(-2)


def rms_norm(x, weight, epsilon):
    return x if weight is None else functional.rms_norm(x, weight.shape, weight, epsilon)


def rotate(x, frequencies):
    """x: [position, head, dimension]"""
    angles = (torch.arange(len(x))[:, None] * frequencies)[:, None]
    first, second = x.chunk(2, -1)
    cos, sin = angles.cos(), angles.sin()
    return torch.cat([first * cos - second * sin, second * cos + first * sin], -1)


def attention(queries, keys, values, window):
    """All [position, head, dimension]."""
    distance = torch.arange(len(keys))[:, None] - torch.arange(len(keys))
    visible = (distance >= 0) & (distance < (window or len(keys)))
    heads_first = (x.transpose(0, 1) for x in (queries, keys, values))
    out = functional.scaled_dot_product_attention(*heads_first, visible, enable_gqa=True)
    return out.transpose(0, 1).flatten(1)
