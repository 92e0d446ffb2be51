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
constexpr int streaming_lead_bytes(int bits) { return bits >= 16 ? 512 : bits == 8 ? 768 : 1024; }
static_assert(tile_vectors(STREAMING_ROWS) * LANES == STRIP);

template <class F>
constexpr bool IS_INTEGER = SAME<typename F::Sum, Ints>;

template <class F>
struct Inputs {
  typename F::Input* data;
  int64_t stride;

  typename F::Input* operator[](int row) const { return data + row * stride; }
  // They lie behind the row's inputs.
  float* scales(int row, int depth) const { return (float*)((*this)[row] + depth); }
};

template <class F>
static void prepare_row(const Linear& op, const Inputs<F>& inputs, int row) {
  const int depth = op.weights.depth;
  const float *in = op.in[row], *norm = op.norm, *balance = op.weights.balance;
  float factor = norm ? inverse_rms(in, op.norm_width, op.epsilon) : 1;
  F::prepare(inputs[row], inputs.scales(row, depth), depth, [=](int i) {
    Floats x = load<Floats>(in + i);
    if (norm) x = x * factor * load<Floats>(norm + i);
    return IS_BALANCED<F> ? x * load<Floats>(balance + i) : x;
  });
}

template <class F>
static Inputs<F> prepare_inputs(Pool& pool, const Linear& op, int rows) {
  using Input = typename F::Input;
  if constexpr (SAME<Input, float>)
    if (!op.norm) return {op.in.data, op.in.stride};
  // The lines for the scales also keep the rows of a tile out of each other's cache sets.
  int lines = 1;
  if constexpr (IS_INTEGER<F>) lines = divide_up(divide_up(op.weights.depth, F::RUN) * 2 * sizeof(float), CACHE_LINE) | 1;
  Inputs<F> inputs = {(Input*)op.scratch, op.weights.depth + lines * CACHE_LINE / int{sizeof(Input)}};
  pool.each(divide_up(rows, ROWS_TO_PREPARE), [&](int task, int) {
    for (int row = task * ROWS_TO_PREPARE; row < lesser(rows, (task + 1) * ROWS_TO_PREPARE); row++)
      prepare_row(op, inputs, row);
  });
  return inputs;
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

// A tile's place in its V / 2 panels. For all that it reads, it prefetches as much.
template <class F, int R, int V>
struct Reader {
  const char *at, *panel_end;
  int64_t panel_bytes;
  const char* ahead;  // in this tile's share of the next strip
  int tiles;          // that share it

  // Of `size` bytes for each vector.
  const char* vector(int v, int size) const { return at + v / 2 * panel_bytes + v % 2 * size; }

  template <int BYTES>
  __attribute__((always_inline)) void prefetch_for() {
    if constexpr (R <= STREAMING_ROWS) {
      UNROLL for (int line = 0; line < BYTES; line += CACHE_LINE) {
        const char* soon = at + streaming_lead_bytes(F::BITS) + line;
        if (soon >= panel_end) soon += panel_bytes;  // into the next strip
        __builtin_prefetch(soon), __builtin_prefetch(soon + panel_bytes);
      }
    } else {
      UNROLL for (int line = 0; line < V / 2 * BYTES; line += CACHE_LINE) prefetch(ahead + line);
      ahead += divide_up(V / 2 * BYTES, tiles);
    }
  }
};

template <class F, int R, int V>
__attribute__((noinline)) static void linear_tile(const Linear& op, Inputs<F> inputs, int row, int column,
                                                  const char* ahead, int tiles) {
  constexpr int STEP_BYTES = Panels<F>::STEP_BYTES;
  // Each turn of the loop reads at least a line from each panel. Integer steps keep every port
  // busy, so they share the loop's own instructions between two.
  constexpr int STEPS = greater(divide_up(CACHE_LINE, STEP_BYTES), IS_INTEGER<F> ? 2 : 1);

  const Panels<F> panels(op.weights);
  const int depth = op.weights.depth;
  Reader<F, R, V> weights = {panels.panel(column), panels.panel(column + PANEL), panels.panel_bytes, ahead, tiles};
  const auto* x = inputs[row];

  auto accumulate = [&](typename F::Sum (&sums)[R][V], int count) __attribute__((always_inline)) {
    const auto* end = x + count;
    _Pragma("GCC unroll 1") do {
      weights.template prefetch_for<STEPS * STEP_BYTES>();
      UNROLL for (int s = 0; s < STEPS; s++, weights.at += STEP_BYTES, x += F::DEPTH) {
        const typename F::Element* at[V];
        UNROLL for (int v = 0; v < V; v++) at[v] = (const typename F::Element*)weights.vector(v, STEP_BYTES / 2);
        F::step(sums, at, x, inputs.stride);
      }
    } while (x != end);
  };

  Floats totals[R][V] = {};
  if constexpr (IS_INTEGER<F>) {
    const float* row_scales = inputs.scales(row, depth);
    const int64_t scales_stride = inputs.stride * sizeof *x / sizeof(float);
    for (int run = 0; run * F::RUN < depth; run++) {
      Ints sums[R][V];
      UNROLL for (int r = 0; r < R; r++)
        UNROLL for (int v = 0; v < V; v++) sums[r][v] = F::start(row_scales + r * scales_stride, run);
      accumulate(sums, F::RUN > PADDING ? lesser(F::RUN, depth - run * F::RUN) : F::RUN);
      UNROLL for (int v = 0; v < V; v++)
        UNROLL for (int r = 0; r < R; r++)
          totals[r][v] = F::fold(totals[r][v], sums[r][v], weights.vector(v, 0), v % 2, row_scales + r * scales_stride, run);
      weights.template prefetch_for<PANEL * F::GROUP_SCALE_BYTES>();
      weights.at += PANEL * F::GROUP_SCALE_BYTES;
    }
  } else {
    accumulate(totals, depth);
  }
  if constexpr (F::COLUMN_SCALE_BYTES > 0) {
    weights.template prefetch_for<PANEL * F::COLUMN_SCALE_BYTES>();
    UNROLL for (int v = 0; v < V; v++)
      UNROLL for (int r = 0; r < R; r++) totals[r][v] *= load<Floats>(weights.vector(v, sizeof(Floats)));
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
    const char* ahead = panels.panel(column + STRIP);
    for (int tile = first; tile < last; tile++) {
      // Rows are dealt evenly: two tiles of four run faster than one of six and one of two.
      int row = tile * rows / tiles;
      with_rows((tile + 1) * rows / tiles - row, [&](auto count) {
        constexpr int R = count.value, V = tile_vectors(R);
        int64_t share = V / 2 * panels.panel_bytes / (last - first);
        for (int part = 0; part < STRIP; part += V * LANES, ahead += share)
          linear_tile<F, R, V>(op, inputs, row, column + part, ahead, last - first);
      });
    }
  });
}

static void any_linear(Pool& pool, const Linear& op, int rows) {
  with_format(op.weights.storage, [&](auto format) { linear<decltype(format)>(pool, op, rows); });
}
