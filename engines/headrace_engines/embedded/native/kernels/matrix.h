// The layout of packed weights: writing it, and reading one column back as an embedding.
//
// A panel is two vectors of columns over the whole depth, in the order that a tile reads it:
//
//   [depth / GROUP] { [GROUP / DEPTH] [PANEL] [DEPTH] elements; [PANEL] group scales } [PANEL] column scales
//
// weight_formats.h says which scales a format has, and what they mean.
#pragma once
#include "abi.h"
#include "pool.h"
#include "weight_formats.h"

constexpr int PANEL = 2 * LANES;
static_assert(PADDING % (2 * PANEL) == 0);

template <class F>
constexpr bool IS_BALANCED = F::BITS <= 8;

template <class F>
struct Panels {
  static constexpr int STEP_BYTES = PANEL * F::DEPTH * F::BITS / 8;
  static constexpr int ELEMENT_BYTES = F::GROUP / F::DEPTH * STEP_BYTES;
  static constexpr int GROUP_BYTES = ELEMENT_BYTES + PANEL * F::GROUP_SCALE_BYTES;

  char* data;
  int64_t groups_bytes, panel_bytes;

  explicit Panels(const Matrix& matrix)
      : data(matrix.data),
        groups_bytes(int64_t{matrix.depth} / F::GROUP * GROUP_BYTES),
        panel_bytes(groups_bytes + PANEL * F::COLUMN_SCALE_BYTES) {}

  char* panel(int column) const { return data + column / PANEL * panel_bytes; }
  char* group(int column, int k) const { return panel(column) + int64_t{k} / F::GROUP * GROUP_BYTES; }
  // A column's DEPTH elements from k on, which lie together.
  char* step(int column, int k) const {
    return group(column, k) + k % F::GROUP / F::DEPTH * STEP_BYTES + column % PANEL * (STEP_BYTES / PANEL);
  }
  // Scales of two bytes share a word with the same lane of the panel's other vector.
  char* group_scale(int column, int k) const {
    int place = F::GROUP_SCALE_BYTES == 2 ? column % LANES * 2 + column % PANEL / LANES : column % PANEL;
    return group(column, k) + ELEMENT_BYTES + place * F::GROUP_SCALE_BYTES;
  }
  float& column_scale(int column) const { return ((float*)(panel(column) + groups_bytes))[column % PANEL]; }
};

INLINE float decode_float16(uint16_t half) {
  // The multiplication moves the exponent's bias from 15 to 127, and gets subnormals right.
  float magnitude = as<float>(uint32_t(half & 0x7fff) << 13) * 0x1p112f;
  return half & 0x8000 ? -magnitude : magnitude;
}

// A checkpoint's rows.
struct Source {
  const void* data;
  Storage storage;
  int rows, width;

  // Zeros past the row's end.
  template <int N>
  void read(float (&out)[N], int row, int k) const {
    int64_t first = int64_t{row} * width + k;
    int count = greater(0, lesser(N, width - k));
    const uint16_t* halves = (const uint16_t*)data + first;
    if (storage == Storage::float32) __builtin_memcpy(out, (const float*)data + first, count * sizeof(float));
    else if (storage == Storage::bfloat16) for (int i = 0; i < count; i++) out[i] = Bfloat16::decode(halves[i]);
    else for (int i = 0; i < count; i++) out[i] = decode_float16(halves[i]);
    for (int i = count; i < N; i++) out[i] = 0;
  }
};

template <class F>
static void write_column(const Panels<F>& panels, const float* balance, int column, const Source& source, int row) {
  float inverse = 1;
  if constexpr (F::COLUMN_SCALE_BYTES > 0) {
    float most = 0, run[F::RUN];
    for (int k = 0; k < source.width; k += F::RUN) {
      source.read(run, row, k);
      most = greater_magnitude(most, length(F::RUN, [&](int i) { return load<Floats>(run + i); }));
    }
    inverse = 1 / (panels.column_scale(column) = F::column_scale(most));
  }
  for (int k = 0; k < source.width; k += F::GROUP) {
    float values[F::GROUP];
    source.read(values, row, k);
    if constexpr (IS_BALANCED<F>) {
      for (int i = 0; i < F::GROUP; i++) values[i] /= balance[k + i];
      uint16_t scale = F::group_scale(values);
      store(panels.group_scale(column, k), scale);
      inverse = 1 / Bfloat16::decode(scale);
    }
    typename F::Element elements[F::GROUP];
    for (int i = 0; i < F::GROUP; i++) elements[i] = F::encode(values[i], inverse);
    char* out = panels.step(column, k);
    UNROLL for (int i = 0; i < F::GROUP; i += F::DEPTH, out += panels.STEP_BYTES)
      __builtin_memcpy(out, elements + i, F::DEPTH * sizeof *elements);
  }
}

// Row r of `source` becomes column columns[r].
template <class F>
static void pack(Pool& pool, const Matrix& matrix, const Source& source, const int32_t* columns) {
  Panels<F> panels(matrix);
  pool.each(divide_up(source.rows, PANEL), [&](int task, int) {
    for (int row = task * PANEL; row < lesser(source.rows, (task + 1) * PANEL); row++)
      write_column(panels, matrix.balance, columns[row], source, row);
  });
}

// Fits a group of LANES columns at a time, so that no sum crosses lanes.
template <>
void pack<Int4Weights>(Pool& pool, const Matrix& matrix, const Source& source, const int32_t* columns) {
  using F = Int4Weights;
  Panels<F> panels(matrix);
  pool.each(divide_up(source.rows, LANES), [&](int task, int) {
    const int first = task * LANES, lanes = lesser(LANES, source.rows - first);
    for (int k = 0; k < source.width; k += F::GROUP) {
      Floats values[F::GROUP] = {};
      for (int lane = 0; lane < lanes; lane++) {
        float group[F::GROUP];
        source.read(group, first + lane, k);
        for (int i = 0; i < F::GROUP; i++) values[i][lane] = group[i];
      }
      for (int i = 0; i < F::GROUP; i++) values[i] /= matrix.balance[k + i];
      Words elements[F::GROUP / F::DEPTH], scales = F::encode(values, elements);
      for (int lane = 0; lane < lanes; lane++) {
        int column = columns[first + lane];
        store(panels.group_scale(column, k), scales[lane]);
        for (int i = 0; i < F::GROUP; i += F::DEPTH) store(panels.step(column, k + i), elements[i / F::DEPTH][lane]);
      }
    }
  });
}

// Reading the packed form lets a tied embedding share its memory with the output layer.
template <class F>
static void embed(Pool& pool, const Embed& op, const Batch& batch) {
  Panels<F> panels(op.table);
  pool.each(batch.token_count, [&](int row, int) {
    int column = batch.token_ids[row];
    for (int k = 0; k < op.table.depth; k += F::DEPTH) {
      float scale = F::COLUMN_SCALE_BYTES ? panels.column_scale(column) : 1;
      if (F::GROUP_SCALE_BYTES) scale = Bfloat16::decode(load<uint16_t>(panels.group_scale(column, k)));
      const auto* elements = (const typename F::Element*)panels.step(column, k);
      for (int i = 0; i < F::DEPTH; i++)
        op.out[row][k + i] = F::decode(elements[i]) * scale * (IS_BALANCED<F> ? op.table.balance[k + i] : 1);
    }
  });
}
