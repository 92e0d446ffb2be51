// A linear layer, with the norm before it and the bias, activation or residual after it.
//
// A task is a block of rows by a strip of two panels. Its tiles reuse the strip from the cache, and
// between them they prefetch the next strip at an even pace, so that memory and arithmetic overlap.
// For SwiGLU, a panel's first vector holds gate columns and its second the matching up columns.
#pragma once
#include "matrix.h"

constexpr int STRIP = 2 * PANEL;
constexpr int ROW_BLOCK_BYTES = 256 << 10;
constexpr int ROWS_TO_PREPARE = 4;
// With so few rows, one tile reads a strip once at memory's pace, and a short lead is fastest.
constexpr int STREAMING_ROWS = 2;
constexpr int STREAMING_LEAD_BYTES = 1024;
static_assert(tile_vectors(STREAMING_ROWS) * LANES == STRIP);

template <class F>
struct Inputs {
  const typename F::Input* data;
  int64_t stride;
  // An int8 row's scale is kept behind its inputs.
  float scale(int row, int depth) const { return load<float>(data + row * stride + depth); }
};

template <class F>
static void prepare_row(const Linear& op, const float* in, typename F::Input* out) {
  int depth = op.weights.depth;
  float factor = op.norm ? inverse_rms(in, op.norm_width, op.epsilon) : 1;
  auto value = [&](int i) {
    Floats x = load<Floats>(in + i);
    return op.norm ? x * factor * load<Floats>(op.norm + i) : x;
  };
  float inverse = 1;
  if constexpr (SAME<F, Int8>) {
    Floats most = spread(1e-30f);
    for (int i = 0; i < depth; i += LANES) most = greater(most, as<Floats>(as<Words>(value(i)) & 0x7fffffffu));
    float scale = greatest_lane(most) / 32766;
    store(out + depth, scale);
    inverse = 1 / scale;
  }
  for (int i = 0; i < depth; i += LANES) F::store_inputs(out + i, value(i) * inverse);
}

template <class F>
static Inputs<F> prepare_inputs(Pool& pool, const Linear& op, int rows) {
  using Input = typename F::Input;
  if constexpr (SAME<Input, float>)
    if (!op.norm) return {op.in.data, op.in.stride};
  // The extra line also keeps the rows of a tile out of each other's cache sets.
  int64_t stride = op.weights.depth + CACHE_LINE / sizeof(Input);
  pool.each(divide_up(rows, ROWS_TO_PREPARE), [&](int task, int) {
    for (int row = task * ROWS_TO_PREPARE; row < lesser(rows, (task + 1) * ROWS_TO_PREPARE); row++)
      prepare_row<F>(op, op.in[row], (Input*)op.scratch + row * stride);
  });
  return {(Input*)op.scratch, stride};
}

template <int R, int V>
INLINE void finish_tile(const Linear& op, int row, int column, Floats (&sums)[R][V]) {
  UNROLL for (int r = 0; r < R; r++)
    UNROLL for (int v = 0; v < V; v += 2) {
      int at = column + v * LANES;
      Floats first = sums[r][v], second = sums[r][v + 1];
      if (op.bias) first += load<Floats>(op.bias + at), second += load<Floats>(op.bias + at + LANES);
      float* out = op.out[row + r];
      if (op.finish == Finish::swiglu) {
        store(out + at / 2, silu(first) * second);
        continue;
      }
      if (op.finish == Finish::add) first += load<Floats>(out + at), second += load<Floats>(out + at + LANES);
      store(out + at, first), store(out + at + LANES, second);
    }
}

// Computes one tile, and, unless it is streaming, prefetches `ahead_bytes` from `ahead` on the way.
template <class F, int R, int V>
__attribute__((noinline)) static void linear_tile(const Linear& op, Inputs<F> inputs, int row, int column,
                                                  const char* ahead, int64_t ahead_bytes) {
  using Element = typename F::Element;
  constexpr int STEP = PANEL * F::DEPTH;
  // Each turn of the loop reads at least a line from each panel, and prefetches as many lines.
  constexpr int STEPS = divide_up(CACHE_LINE, STEP * sizeof(Element));
  constexpr int LINES = V / 2 * STEPS * STEP * sizeof(Element) / CACHE_LINE;
  constexpr int TURN = STEPS * F::DEPTH;

  Panels<F> panels(op.weights);
  const int depth = op.weights.depth;
  const int64_t gap = ahead_bytes / LINES, pace = divide_up(gap, depth / TURN);
  const Element* weights = panels.elements(column, 0);
  const int64_t next_panel = panels.panel_bytes / sizeof(Element);
  const char* panel_end = (const char*)weights + panels.panel_bytes;
  const auto* x = inputs.data + row * inputs.stride;

  auto accumulate = [&](typename F::Sum (&sums)[R][V], int count) __attribute__((always_inline)) {
    _Pragma("GCC unroll 1") for (const auto* end = x + count; x != end; ahead += pace) {
      if constexpr (R <= STREAMING_ROWS) {
        const char* soon = (const char*)weights + STREAMING_LEAD_BYTES;
        if (soon >= panel_end) soon += panels.panel_bytes;  // into the next strip
        UNROLL for (int line = 0; line < LINES; line++)
          __builtin_prefetch(soon + line % 2 * panels.panel_bytes + line / 2 * CACHE_LINE);
      } else {
        UNROLL for (int line = 0; line < LINES; line++) prefetch(ahead + line * gap);
      }
      UNROLL for (int s = 0; s < STEPS; s++, weights += STEP, x += F::DEPTH) {
        const Element* at[V];
        UNROLL for (int v = 0; v < V; v++) at[v] = weights + v / 2 * next_panel + v % 2 * (STEP / 2);
        F::step(sums, at, x, inputs.stride);
      }
    }
  };

  Floats totals[R][V] = {};
  if constexpr (SAME<F, Int8>) {
    for (int k = 0; k < depth; k += GROUP, weights += PANEL * sizeof(float)) {
      Ints sums[R][V] = {};
      accumulate(sums, GROUP);
      UNROLL for (int v = 0; v < V; v++) {
        Floats scales = load<Floats>(weights + v / 2 * next_panel + v % 2 * sizeof(Floats));
        UNROLL for (int r = 0; r < R; r++)
          totals[r][v] = multiply_add(__builtin_convertvector(sums[r][v], Floats), scales, totals[r][v]);
      }
    }
    UNROLL for (int r = 0; r < R; r++)
      UNROLL for (int v = 0; v < V; v++) totals[r][v] *= inputs.scale(row + r, depth);
  } else {
    accumulate(totals, depth);
  }
  finish_tile(op, row, column, totals);
}

template <class F>
static void linear(Pool& pool, const Linear& op, int rows) {
  if (rows == 0) return;
  Inputs<F> inputs = prepare_inputs<F>(pool, op, rows);
  Panels<F> panels(op.weights);
  const int strips = op.weights.columns / STRIP;
  const int tiles = divide_up(rows, TILE_ROWS);
  const int tile_bytes = TILE_ROWS * inputs.stride * sizeof(typename F::Input);
  const int blocks = divide_up(tiles, greater(ROW_BLOCK_BYTES / tile_bytes, 8));

  pool.each(blocks * strips, [&](int task, int) {
    int block = task / strips, column = task % strips * STRIP;
    int first = block * tiles / blocks, last = (block + 1) * tiles / blocks;
    const char* ahead = panels.group(column + STRIP, 0);
    for (int tile = first; tile < last; tile++) {
      // Rows are dealt evenly: two tiles of four run faster than one of six and one of two.
      int row = tile * rows / tiles;
      with_rows((tile + 1) * rows / tiles - row, [&](auto count) {
        constexpr int R = count.value, V = tile_vectors(R);
        int64_t share = V / 2 * panels.panel_bytes / (last - first);
        for (int part = 0; part < STRIP; part += V * LANES, ahead += share)
          linear_tile<F, R, V>(op, inputs, row, column + part, ahead, share);
      });
    }
  });
}

static void any_linear(Pool& pool, const Linear& op, int rows) {
  with_format(op.weights.storage, [&](auto format) { linear<decltype(format)>(pool, op, rows); });
}
