"""Each kernel in plain PyTorch."""

import torch
from torch.nn import functional

from headrace_engines.embedded.native.abi import Storage

GROUP = 32
QUANTISED = (Storage.int8, Storage.int4)


def as_stored(weights, storage, balance):
    """What is left of a matrix once it has been stored."""
    if storage not in QUANTISED:
        return weights.bfloat16().float() if storage is Storage.bfloat16 else weights
    groups = _groups(weights / balance)
    if storage is Storage.int8:
        scale = torch.maximum(_longer_half(groups) / 205, _peak(groups) / 127)
        scale = (scale.view(torch.int32) + 0xFFFF & -0x10000).view(torch.float32)
        groups = (groups * (1 / scale)).round() * scale
    else:
        groups = _on_16_levels(groups)
    return groups.flatten(1)[:, : len(balance)] * balance


def as_multiplied(x, storage, balance):
    """What a quantised matrix sees of its inputs."""
    if storage not in QUANTISED:
        return x
    groups = _groups(x * balance)
    scale = _peak(groups) / 127
    if storage is Storage.int8:
        pairs = groups[..., ::2] + groups[..., 1::2]
        scale = scale.maximum(_peak(pairs) / 127).maximum(_longer_half(groups) / 156)
    return ((groups / scale).round() * scale).flatten(1)[:, : len(balance)] / balance


def _groups(rows):
    return functional.pad(rows, (0, -rows.shape[1] % GROUP)).unflatten(1, (-1, GROUP))


def _peak(groups):
    return groups.abs().amax(-1, keepdim=True)


def _longer_half(groups):
    """Of the even pairs as one vector, and the odd pairs as another."""
    return _peak(groups.unflatten(-1, (-1, 2, 2)).square().sum((-3, -1)).sqrt())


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
        covariance = GROUP * total(q * groups) - total(q) * weights
        scale = covariance / (GROUP * total(q * q) - total(q) ** 2)
        offset = (weights - scale * total(q)) / GROUP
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
