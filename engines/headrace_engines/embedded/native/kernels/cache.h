// The layout of the paged KV cache, and how a token's keys and values are written to it.
//
//   cache:   [block] [kv head] { keys, values }
//   keys:    [head_dim / DEPTH] [BLOCK_SIZE] [DEPTH]     columns are positions
//   values:  [BLOCK_SIZE / DEPTH] [head_dim] [DEPTH]     columns are dimensions
//
// Both are what tile.h streams, and neither depends on the instruction set. Integers are followed by
// [BLOCK_SIZE] scales. A token has its own, so that writing one never changes another.
#pragma once
#include "abi.h"
#include "tile.h"

constexpr int MAX_HEAD_DIM = 256;
static_assert(BLOCK_SIZE % LANES == 0);

// What fits in 16 bits however it is rounded. The product of two such lengths fits in 31.
constexpr float INT16_REACH = 32766;

template <class Integer>
struct Scaled : IntegerPairs<Integer> {
  // A 16-bit value leaves two bits of a sum to its weights, which need them more.
  static constexpr int PEAK = sizeof(Integer) == 1 ? 127 : 8191;

  INLINE Integer encode(float value) { return as<uint32_t>(value + ROUNDER); }
};

template <class F>
constexpr bool IS_SCALED = !SAME<F, Float32>;
template <class F>
constexpr bool IS_MIXED = SAME<F, Scaled<int8_t>>;

template <class Body>
INLINE void with_cache_format(int element_bytes, Body body) {
  if (element_bytes == 4) body(Float32{});
  else if (element_bytes == 2) body(Scaled<int16_t>{});
  else body(Scaled<int8_t>{});
}

// One sequence's cache, for one KV head.
template <class F>
struct Pages {
  using Element = typename F::Element;
  Element* head;
  const int32_t* blocks;
  int64_t elements, half, block_elements;

  Pages(const Attention& op, const Batch& batch, const Span& span, int kv_head)
      : blocks(batch.blocks + span.table),
        elements(BLOCK_SIZE * op.head_dim),
        half(elements + IS_SCALED<F> * BLOCK_SIZE * sizeof(float) / sizeof(Element)),
        block_elements(2 * half * op.kv_heads) {
    head = (Element*)op.cache + 2 * half * kv_head;
  }
  // These two give the start of the position's block.
  Element* keys(unsigned position) const { return head + blocks[position / BLOCK_SIZE] * block_elements; }
  Element* values(unsigned position) const { return keys(position) + half; }
  float* key_scale(unsigned position) const { return (float*)(keys(position) + elements) + position % BLOCK_SIZE; }
  float* value_scale(unsigned position) const { return (float*)(values(position) + elements) + position % BLOCK_SIZE; }
};

// A few channels of a key dwarf the rest, and would leave them few of 8 bits. A Hadamard transform
// shares them out. It keeps dot products, so queries take it too, and it is its own inverse.
static void mix_channels(float* head, int dim) {
  const int size = dim & -dim, half = size / 2;
  const float factor = 1 / __builtin_sqrtf(size);
  for (float* __restrict x = head; x < head + dim; x += size) {
    float before[MAX_HEAD_DIM];
    for (int round = 1; round < size; round *= 2) {
      for (int i = 0; i < size; i += LANES) store(before + i, load<Floats>(x + i));
      for (int i = 0; i < half; i++) x[2 * i] = before[i] + before[half + i], x[2 * i + 1] = before[i] - before[half + i];
    }
    for (int i = 0; i < size; i++) x[i] *= factor;
  }
}

// Brings the vector's length within reach, so that no dot product of two can overflow.
INLINE float scale_by_length(const float* x, int dim) {
  return __builtin_sqrtf(dim) / INT16_REACH / inverse_rms(x, dim, 1e-30f);
}

template <class F>
INLINE float scale_by_peak(const float* x, int dim) {
  return greatest_magnitude(dim, [&](int i) { return load<Floats>(x + i); }) / F::PEAK + 1e-18f;
}

// May change `key` and `value`.
template <class F>
static void write_token(const Pages<F>& pages, int position, float* key, float* value, int dim) {
  constexpr int DEPTH = F::DEPTH;
  if constexpr (IS_MIXED<F>) mix_channels(key, dim), mix_channels(value, dim);
  float key_factor = 1, value_factor = 1;
  if constexpr (IS_SCALED<F>) {
    key_factor /= *pages.key_scale(position) = IS_MIXED<F> ? scale_by_peak<F>(key, dim) : scale_by_length(key, dim);
    value_factor /= *pages.value_scale(position) = scale_by_peak<F>(value, dim);
  }
  typename F::Element new_key[MAX_HEAD_DIM], new_value[MAX_HEAD_DIM];
  for (int i = 0; i < dim; i++) new_key[i] = F::encode(key[i] * key_factor), new_value[i] = F::encode(value[i] * value_factor);

  const int slot = position % BLOCK_SIZE;
  auto* keys = pages.keys(position) + slot * DEPTH;
  for (int i = 0; i < dim; i += DEPTH) __builtin_memcpy(keys + i * BLOCK_SIZE, new_key + i, DEPTH * sizeof *keys);
  auto* values = pages.values(position) + slot / DEPTH * dim * DEPTH + slot % DEPTH;
  for (int i = 0; i < dim; i++) values[i * DEPTH] = new_value[i];
}
