// LoRA: two thin linear layers beside a base one, for only those rows that have the adapter.
//
// Rows without one get the bits that they get in a batch with no adapter at all.
#pragma once
#include "linear.h"

static void adapt(Pool& pool, const Adapt& op, const Batch& batch) {
  const Linear& base = *op.base;
  for (int i = 0; i < batch.segment_count; i++) {
    const Segment& segment = batch.segments[i];
    const Factors& factors = segment.sites[op.site];
    if (!factors.down.data) continue;
    int row = base.kept_only ? segment.kept_row : segment.row, rows = base.kept_only ? segment.kept : segment.tokens;

    Linear down = base;  // for its norm
    down.weights = factors.down, down.in.data = base.in[row], down.out = op.low;
    down.bias = nullptr, down.finish = Finish::store;
    any_linear(pool, down, rows);

    Linear up = {};
    up.weights = factors.up, up.in = op.low, up.out = {base.out[row], base.out.stride};
    up.scratch = op.scratch, up.finish = Finish::add;
    any_linear(pool, up, rows);
  }
}

static void gate(Pool& pool, const Gate& op, const Batch& batch) {
  int rows = op.kept_only ? batch.kept_count : batch.token_count;
  if (rows == 0) return;
  pool.each(rows, [&](int row, int) {
    const float* in = op.in[row];
    for (int at = 0; at < op.columns; at += PANEL)
      store(op.out[row] + at / 2, silu(load<Floats>(in + at)) * load<Floats>(in + at + LANES));
  });
}
