"""The small operations on rows. Each reads and writes a row once, and computes in fp32."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from . import Twinned, padded

_RUN = 1024


@triton.jit
def _embed_run(
    table: tl.tensor,
    tokens: tl.tensor,
    drawn: tl.tensor,
    out: tl.tensor,
    FIRST: tl.constexpr,
    COUNT: tl.constexpr,
    WIDTH: tl.constexpr,
    RUN: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64)
    at = tl.program_id(1) * RUN + tl.arange(0, RUN)
    token = tl.load(tokens + row)
    token = tl.where(token < 0, tl.load(drawn + (-1 - token), token < 0, 0), token) - FIRST
    held = (token >= 0) & (token < COUNT)
    values = tl.load(table + token.to(tl.int64) * WIDTH + at, held & (at < WIDTH), 0.0)
    tl.store(out + row * WIDTH + at, values, at < WIDTH)


def _embed(table: Tensor, first: int, tokens: Tensor, drawn: Tensor) -> Tensor:
    """Token -1 - r stands for drawn[r]. `table` starts at token `first`; others give zeros."""
    count, width = table.shape
    out = table.new_empty((len(tokens), width))
    _embed_run[len(tokens), -(-width // _RUN)](table, tokens, drawn, out, first, count, width, _RUN)
    return out


def _embed_twin(table: Tensor, first: int, tokens: Tensor, drawn: Tensor) -> Tensor:
    at = torch.where(tokens < 0, drawn[(-1 - tokens).clamp(min=0)], tokens) - first
    held = at.clamp(0, len(table) - 1)
    return torch.where((at == held)[:, None], table[held], 0)


@triton.jit
def _add_and_norm_row(
    change: tl.tensor,
    residual: tl.tensor,
    weight: tl.tensor,
    normed: tl.tensor,
    summed: tl.tensor,
    EPSILON: tl.constexpr,
    WIDTH: tl.constexpr,
    PADDED_WIDTH: tl.constexpr,
) -> None:
    columns = tl.arange(0, PADDED_WIDTH)
    real = columns < WIDTH
    at = tl.program_id(0).to(tl.int64) * WIDTH + columns
    gain = tl.load(weight + columns, real, 0.0).to(tl.float32)
    row = tl.load(change + at, real, 0.0).to(tl.float32)
    row = (row + tl.load(residual + at, real, 0.0).to(tl.float32)).to(summed.dtype.element_ty)
    tl.store(summed + at, row, real)
    wide = row.to(tl.float32)
    scale = tl.rsqrt(tl.sum(wide * wide, 0) / WIDTH + EPSILON)
    tl.store(normed + at, (wide * scale * gain).to(normed.dtype.element_ty), real)


def _add_and_norm(
    change: Tensor, residual: Tensor, weight: Tensor, epsilon: float
) -> tuple[Tensor, Tensor]:
    """The RMS norm of the sum, and the sum."""
    rows, width = change.shape
    normed, summed = torch.empty_like(change), torch.empty_like(change)
    warps = min(max(padded(width) // 256, 1), 16)
    _add_and_norm_row[(rows,)](
        change, residual, weight, normed, summed, epsilon, width, padded(width), num_warps=warps
    )
    return normed, summed


def _add_and_norm_twin(
    change: Tensor, residual: Tensor, weight: Tensor, epsilon: float
) -> tuple[Tensor, Tensor]:
    summed = change + residual
    return rms_norm(summed, weight, epsilon).to(summed.dtype), summed


def rms_norm(values: Tensor, weight: Tensor, epsilon: float) -> Tensor:
    """For twins. The result is in fp32."""
    return torch.nn.functional.rms_norm(values.float(), weight.shape, weight.float(), epsilon)


@triton.jit
def _swiglu_run(gate_up: tl.tensor, out: tl.tensor, WIDTH: tl.constexpr, RUN: tl.constexpr) -> None:
    row = tl.program_id(0).to(tl.int64)
    at = tl.program_id(1) * RUN + tl.arange(0, RUN)
    gate = tl.load(gate_up + row * (2 * WIDTH) + at, at < WIDTH, 0.0).to(tl.float32)
    up = tl.load(gate_up + row * (2 * WIDTH) + WIDTH + at, at < WIDTH, 0.0).to(tl.float32)
    gated = gate / (1 + tl.exp(-gate)) * up
    tl.store(out + row * WIDTH + at, gated.to(out.dtype.element_ty), at < WIDTH)


def _swiglu(gate_up: Tensor) -> Tensor:
    """[rows, 2 * width], gates first, to [rows, width]."""
    rows, width = len(gate_up), gate_up.shape[1] // 2
    out = gate_up.new_empty((rows, width))
    _swiglu_run[rows, -(-width // _RUN)](gate_up, out, width, _RUN)
    return out


def _swiglu_twin(gate_up: Tensor) -> Tensor:
    gate, up = gate_up.float().chunk(2, -1)
    return (torch.nn.functional.silu(gate) * up).to(gate_up.dtype)


embed = Twinned(_embed, _embed_twin)
add_and_norm = Twinned(_add_and_norm, _add_and_norm_twin)
swiglu = Twinned(_swiglu, _swiglu_twin)
