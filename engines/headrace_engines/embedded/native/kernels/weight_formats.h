// How a linear layer's weights are held, and how its inputs are made to suit them.
//
// Beyond a format of tile.h, each has:
//   BITS, GROUP and the sizes of its scales: its layout, which matrix.h draws
//   prepare: writes a row of inputs, and at most two words of scales for each run
// The integer ones sum a RUN of products exactly, and also have:
//   start: what such a sum starts from
//   fold: adds it to a float total, by the scales that follow the run in that half of its panel
#pragma once
#include "abi.h"
#include "tile.h"

// Of the `count` values that value(0), value(LANES), ... give.
template <class Value>
INLINE float length(int count, Value value) {
  Floats squares[4] = {};
  for (int i = 0; i < count; i += 4 * LANES)
    UNROLL for (int j = 0; j < 4; j++) squares[j] = multiply_add(value(i + j * LANES), value(i + j * LANES), squares[j]);
  return __builtin_sqrtf(sum_lanes(squares[0] + squares[1] + (squares[2] + squares[3])));
}

typedef float Quad __attribute__((vector_size(16)));
typedef uint64_t Longs __attribute__((vector_size(sizeof(Floats))));

// Joins the lanes that are four apart.
template <class Join>
INLINE Quad to_quad(Floats lanes, Join join) {
  Quad quad = load<Quad>(&lanes);
  UNROLL for (int i = 1; i < LANES / 4; i++) quad = join(quad, load<Quad>((const Quad*)&lanes + i));
  return quad;
}

INLINE Floats magnitude(Floats x) { return as<Floats>(as<Words>(x) & 0x7fffffffu); }
INLINE Floats low_bfloat16(Words pairs) { return as<Floats>(pairs << 16); }
INLINE Floats high_bfloat16(Words pairs) { return as<Floats>(pairs & 0xffff0000u); }

// Keeps a scale's inverse finite, and is too small to change any other.
constexpr float LEAST_SCALE = 1e-20f;

template <class Format>
struct FloatWeights : Format {
  static constexpr int BITS = 8 * sizeof(typename Format::Element), GROUP = PADDING;
  static constexpr int GROUP_SCALE_BYTES = 0, COLUMN_SCALE_BYTES = 0;

  INLINE auto encode(float value, float) { return Format::encode(value); }

  template <class Value>
  INLINE void prepare(typename Format::Input* out, float*, int depth, Value value) {
    for (int i = 0; i < depth; i += LANES) Format::store_inputs(out + i, value(i));
  }
};

// bfloat16 weights as 16-bit integers, which AVX2 multiplies twice as fast as floats.
//
// Weights and inputs are scaled so that a run of either is a vector no longer than LONGEST. Their
// dot product then fits in 32 bits, and a typical value keeps 11 bits where bfloat16 has 8. A
// column's scale is a power of two, so only its smallest weights are rounded at all.
struct Int16Weights : IntegerPairs<int16_t> {
  static constexpr int BITS = 16, GROUP = PADDING, RUN = 256;
  static constexpr int GROUP_SCALE_BYTES = 0, COLUMN_SCALE_BYTES = 4;
  // Short of 2^15 by what rounding, to bfloat16 and then to integers, can add.
  static constexpr float LONGEST = 32600;

  INLINE float column_scale(float longest_run) {
    if (!__builtin_isfinite(longest_run)) return longest_run;
    return as<float>((as<uint32_t>(longest_run / LONGEST + LEAST_SCALE) + 0x7fffff) & 0x7f800000);
  }
  INLINE Element encode(float value, float inverse) {
    return as<uint32_t>(Bfloat16::decode(Bfloat16::encode(value)) * inverse + ROUNDER);
  }
  INLINE float decode(Element element) { return element; }

  template <class Value>
  INLINE void prepare(Input* out, float* scales, int depth, Value value) {
    for (int k = 0; k < depth; k += RUN) {
      int count = lesser(RUN, depth - k);
      float scale = *scales++ = length(count, [&](int i) { return value(k + i); }) / LONGEST + LEAST_SCALE;
      for (int i = k; i < k + count; i += LANES) store_inputs(out + i, value(i) * (1 / scale));
    }
  }

  INLINE Ints start(const float*, int) { return Ints{}; }
  INLINE Floats fold(Floats total, Ints sum, const char*, int, const float* row_scales, int run) {
    return multiply_add(to_floats(sum), spread(row_scales[run]), total);
  }
};

// Weights and inputs both have 8 bits, and a scale for each group.
//
// `dot_bytes` may sum each half of a word in 16 bits. So both are scaled until the 16 values that
// meet in a half are a vector short enough for any dot product to fit, and until no two neighbouring
// inputs add up to more than 127, where x86 would saturate. That costs a fifth of a bit, and saves
// widening every product.
struct Int8Weights {
  using Element = uint8_t;  // plus BYTE_BIAS
  using Input = int8_t;
  using Sum = Ints;
  static constexpr int DEPTH = 4, BITS = 8, GROUP = 32, RUN = GROUP;
  static constexpr int GROUP_SCALE_BYTES = 2, COLUMN_SCALE_BYTES = 0;
  // Rounding can add 2 to each. Inputs get less: their outliers mostly reach 127 first.
  static constexpr float LONGEST_WEIGHTS = 205, LONGEST_INPUTS = 156;
  static_assert((LONGEST_WEIGHTS + 2) * (LONGEST_INPUTS + 2) < 1 << 15);

  INLINE float scale_for(const float (&values)[GROUP], float longest, bool in_pairs) {
    Floats squares = {}, most = {};
    UNROLL for (int i = 0; i < GROUP; i += LANES) {
      Floats x = load<Floats>(values + i);
      squares += x * x, most = greater(most, magnitude(x));
      if (in_pairs) most = greater(most, magnitude(x + as<Floats>(as<Longs>(x) >> 32)));
    }
    Quad sums = to_quad(squares, [](Quad a, Quad b) { return a + b; });
    Quad peaks = to_quad(most, [](Quad a, Quad b) { return greater(a, b); });
    float longer = __builtin_sqrtf(greater_magnitude(sums[0] + sums[1], sums[2] + sums[3]));
    float peak = greater(greater(peaks[0], peaks[1]), greater(peaks[2], peaks[3]));
    return greater_magnitude(longer * (1 / longest), peak * (1.0f / 127)) + LEAST_SCALE;
  }

  // A bfloat16, rounded up.
  INLINE uint16_t group_scale(const float (&values)[GROUP]) {
    return (as<uint32_t>(scale_for(values, LONGEST_WEIGHTS, false)) + 0xffff) >> 16;
  }
  INLINE Element encode(float value, float inverse) { return as<uint32_t>(value * inverse + ROUNDER) + BYTE_BIAS; }
  INLINE float decode(Element element) { return int8_t(element - BYTE_BIAS); }

  // After each group's scale comes what its sums start from, which takes the weights' bias out again.
  template <class Value>
  INLINE void prepare(Input* out, float* scales, int depth, Value value) {
    for (int k = 0; k < depth; k += GROUP, scales += 2) {
      float values[GROUP];
      UNROLL for (int i = 0; i < GROUP; i += LANES) store(values + i, value(k + i));
      float inverse = 1 / (scales[0] = scale_for(values, LONGEST_INPUTS, true));
      _Pragma("GCC unroll 1") for (int i = 0; i < GROUP; i++) out[k + i] = as<uint32_t>(values[i] * inverse + ROUNDER);
      Floats levels = {};
      UNROLL for (int i = 0; i < GROUP; i += LANES) levels += load<Floats>(values + i) * inverse + ROUNDER - ROUNDER;
      Quad sums = to_quad(levels, [](Quad a, Quad b) { return a + b; }) * -BYTE_BIAS;
      uint32_t low = as<uint32_t>(sums[0] + sums[1] + ROUNDER), high = as<uint32_t>(sums[2] + sums[3] + ROUNDER);
      store(scales + 1, SUMS_IN_HALVES ? (low & 0xffff) | high << 16 : low + high - 2 * as<uint32_t>(ROUNDER));
    }
  }

  template <int R, int V>
  INLINE void step(Sum (&sums)[R][V], const Element* const (&at)[V], const Input* x, int64_t stride) {
    outer_product(
        sums, [&](int v) { return load<Words>(at[v]); },
        [&](int r) { return spread(load<uint32_t>(x + r * stride)); }, dot_bytes);
  }

  INLINE Ints start(const float* row_scales, int run) { return as<Ints>(spread(load<uint32_t>(row_scales + 2 * run + 1))); }
  INLINE Floats fold(Floats total, Ints sum, const char* scales, int half, const float* row_scales, int run) {
    Floats scale = half ? high_bfloat16(load<Words>(scales)) : low_bfloat16(load<Words>(scales));
    return multiply_add(to_floats(whole_sums(sum)) * scale, spread(row_scales[2 * run]), total);
  }
};

// A weight is offset + scale * (0 to 15), and a group's scale and offset are two bfloat16 in one word.
// Inputs have 8 bits, and for each group a scale and their sum, which the offset multiplies.
struct Int4Weights {
  using Element = uint32_t;  // Byte i has weight i in its low half, and weight i + 4 in its high half.
  using Input = int8_t;
  using Sum = Ints;
  static constexpr int DEPTH = 8, BITS = 4, GROUP = 32, RUN = GROUP;
  static constexpr int GROUP_SCALE_BYTES = 4, COLUMN_SCALE_BYTES = 0;
  static constexpr int FITS = 3;

  // Each lane is a group. Starts from its range, and then takes turns between rounding the weights
  // and fitting a line through them by least squares. Returns the scales' words.
  static Words encode(const Floats (&values)[GROUP], Words (&elements)[GROUP / DEPTH]) {
    Floats offset = values[0], top = values[0], sum = {};
    for (Floats value : values) offset = lesser(offset, value), top = greater(top, value), sum += value;
    Floats scale = (top - offset) / 15, inverse;
    auto level = [&](Floats value) { return lesser(greater((value - offset) * inverse, Floats{}), spread(15.0f)) + ROUNDER; };
    for (int fit = 0; fit < FITS; fit++) {
      inverse = 1 / (scale + LEAST_SCALE);
      Floats levels = {}, squares = {}, products = {};
      for (Floats value : values) {
        Floats q = level(value) - ROUNDER;
        levels += q, squares += q * q, products += q * value;
      }
      Floats variance = GROUP * squares - levels * levels;
      scale = variance > 0 ? (GROUP * products - levels * sum) / variance : Floats{};
      offset = (sum - scale * levels) / GROUP;
    }
    Words scales = round_to_bfloat16(as<Words>(scale)) | round_to_bfloat16(as<Words>(offset)) << 16;
    inverse = 1 / (low_bfloat16(scales) + LEAST_SCALE), offset = high_bfloat16(scales);
    for (Words& element : elements) element = Words{};
    for (int i = 0; i < GROUP; i++) elements[i / DEPTH] |= (as<Words>(level(values[i])) & 15) << (i % 4 * 8 + (i & 4));
    return scales;
  }

  template <class Value>
  INLINE void prepare(Input* out, float* scales, int depth, Value value) {
    for (int k = 0; k < depth; k += GROUP) {
      float values[GROUP];
      UNROLL for (int i = 0; i < GROUP; i += LANES) store(values + i, value(k + i));
      float most = greatest_magnitude(GROUP, [&](int i) { return load<Floats>(values + i); });
      float scale = most * (1.0f / 127) + LEAST_SCALE, inverse = 1 / scale;
      int32_t sum = 0;
      _Pragma("GCC unroll 1") for (int i = 0; i < GROUP; i++) sum += out[k + i] = as<uint32_t>(values[i] * inverse + ROUNDER);
      *scales++ = scale, *scales++ = scale * sum;
    }
  }

  template <int R, int V>
  INLINE void step(Sum (&sums)[R][V], const Element* const (&at)[V], const Input* x, int64_t stride) {
    UNROLL for (int half = 0; half < 2; half++) {
      outer_product(
          sums, [&](int v) { return load<Words>(at[v]) >> 4 * half & 0x0f0f0f0fu; },
          [&](int r) { return spread(load<uint32_t>(x + r * stride + 4 * half)); }, dot_bytes);
      __asm__ volatile("" ::: "memory");  // Loading again is cheaper than spilling a sum.
    }
  }

  INLINE Ints start(const float*, int) { return Ints{}; }
  INLINE Floats fold(Floats total, Ints sum, const char* panel_scales, int half, const float* row_scales, int run) {
    Words scales = load<Words>(panel_scales + half * sizeof(Words));
    total = multiply_add(high_bfloat16(scales), spread(row_scales[2 * run + 1]), total);
    return multiply_add(to_floats(whole_sums(sum)) * low_bfloat16(scales), spread(row_scales[2 * run]), total);
  }
};

#if defined(ISA_AVX2)
using Bfloat16Weights = Int16Weights;
#else
using Bfloat16Weights = FloatWeights<Bfloat16>;
#endif

template <class Body>
INLINE void with_format(Storage storage, Body body) {
  if (storage == Storage::float32) body(FloatWeights<Float32>{});
  else if (storage == Storage::bfloat16) body(Bfloat16Weights{});
  else if (storage == Storage::int8) body(Int8Weights{});
  else body(Int4Weights{});
}
