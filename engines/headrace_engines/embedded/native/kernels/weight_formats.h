// How a linear layer's weights are held, and how its inputs are made to suit them.
//
// Beyond a format of tile.h, each has:
//   BITS, GROUP, GROUP_SCALES, COLUMN_SCALES   its layout, which matrix.h draws
//   prepare   writes a row of inputs, and its scales, if any
// The integer ones sum RUN products exactly, and also have:
//   fold      adds such a sum to a float total
//   finish    applies the scale that `fold` left out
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

// Keeps a scale's inverse finite, and is too small to change any other.
constexpr float LEAST_SCALE = 1e-20f;

template <class Format>
struct FloatWeights : Format {
  static constexpr int BITS = 8 * sizeof(typename Format::Element), GROUP = PADDING;
  static constexpr bool GROUP_SCALES = false, COLUMN_SCALES = false;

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
struct Int16Weights : Int8 {
  using Element = int16_t;
  static constexpr int BITS = 16, GROUP = PADDING, RUN = 256;
  static constexpr bool GROUP_SCALES = false, COLUMN_SCALES = true;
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

  template <int R, int V>
  INLINE void step(Sum (&sums)[R][V], const Element* const (&at)[V], const Input* x, int64_t stride) {
    outer_product(
        sums, [&](int v) { return load<Words>(at[v]); },
        [&](int r) { return spread(load<uint32_t>(x + r * stride)); }, dot_int16);
  }

  INLINE Floats fold(Floats total, Ints sum, const char*, const float* row_scales, int run) {
    return multiply_add(to_floats(sum), spread(row_scales[run]), total);
  }
  INLINE Floats finish(Floats total, const char* column_scales, const float*) {
    return total * load<Floats>(column_scales);
  }
};

// A scale for each group of weights, and one for each row of inputs.
struct Int8Weights : Int8 {
  static constexpr int BITS = 8, GROUP = 64, RUN = GROUP;
  static constexpr bool GROUP_SCALES = true, COLUMN_SCALES = false;

  INLINE float group_scale(const float (&values)[GROUP]) {
    return greatest_magnitude(GROUP, [&](int i) { return load<Floats>(values + i); }) / 127 + LEAST_SCALE;
  }
  INLINE Element encode(float value, float inverse) { return as<uint32_t>(value * inverse + ROUNDER); }
  INLINE float decode(Element element) { return element; }

  template <class Value>
  INLINE void prepare(Input* out, float* scales, int depth, Value value) {
    float scale = *scales = greatest_magnitude(depth, value) / 32766 + LEAST_SCALE;
    for (int i = 0; i < depth; i += LANES) store_inputs(out + i, value(i) * (1 / scale));
  }

  INLINE Floats fold(Floats total, Ints sum, const char* group_scales, const float*, int) {
    return multiply_add(to_floats(sum), load<Floats>(group_scales), total);
  }
  INLINE Floats finish(Floats total, const char*, const float* row_scales) { return total * *row_scales; }
};

// A weight is offset + scale * (0 to 15), and a group's scale and offset are two bfloat16 in one word.
// Inputs have 8 bits, and for each group a scale and their sum, which the offset multiplies.
struct Int4Weights {
  using Element = uint32_t;  // Byte i has weight i in its low half, and weight i + 4 in its high half.
  using Input = int8_t;
  using Sum = Ints;
  static constexpr int DEPTH = 8, BITS = 4, GROUP = 32, RUN = GROUP;
  static constexpr bool GROUP_SCALES = true, COLUMN_SCALES = false;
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
    inverse = 1 / (scale_of(scales) + LEAST_SCALE), offset = offset_of(scales);
    for (Words& element : elements) element = Words{};
    for (int i = 0; i < GROUP; i++) elements[i / DEPTH] |= (as<Words>(level(values[i])) & 15) << (i % 4 * 8 + (i & 4));
    return scales;
  }
  INLINE Floats scale_of(Words scales) { return as<Floats>(scales << 16); }
  INLINE Floats offset_of(Words scales) { return as<Floats>(scales & 0xffff0000u); }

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
          [&](int r) { return spread(load<uint32_t>(x + r * stride + 4 * half)); }, dot_nibbles);
      __asm__ volatile("" ::: "memory");  // Loading again is cheaper than spilling a sum.
    }
  }

  INLINE Floats fold(Floats total, Ints sum, const char* group_scales, const float* row_scales, int run) {
    Words scales = load<Words>(group_scales);
    total = multiply_add(offset_of(scales), spread(row_scales[2 * run + 1]), total);
    return multiply_add(to_floats(whole_sums(sum)) * scale_of(scales), spread(row_scales[2 * run]), total);
  }
  INLINE Floats finish(Floats total, const char*, const float*) { return total; }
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
