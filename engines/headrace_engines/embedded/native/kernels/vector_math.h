// Element-wise arithmetic on vectors, the same for every instruction set.
#pragma once
#include "isa.h"

template <class T>
INLINE T lesser(T a, T b) { return a < b ? a : b; }
template <class T>
INLINE constexpr T greater(T a, T b) { return a > b ? a : b; }
INLINE constexpr int divide_up(int count, int size) { return (count + size - 1) / size; }

// Subtracting zero, unlike adding it, changes no float, so it compiles to a bare broadcast.
INLINE Floats spread(float value) { return value - Floats{}; }
INLINE Words spread(uint32_t value) { return value - Words{}; }

INLINE float sum_lanes(Floats lanes) {
  float sum = 0;
  for (int lane = 0; lane < LANES; lane++) sum += lanes[lane];
  return sum;
}

INLINE float greatest_lane(Floats lanes) {
  float most = lanes[0];
  for (int lane = 1; lane < LANES; lane++) most = greater(most, lanes[lane]);
  return most;
}

// Magnitudes are compared as integers, so that a NaN wins, and reaches the result through the scale.
INLINE float greater_magnitude(float a, float b) {
  return as<float>(greater(as<int32_t>(a) & 0x7fffffff, as<int32_t>(b) & 0x7fffffff));
}

template <class Value>
INLINE float greatest_magnitude(int count, Value value) {
  Ints lanes = {};
  for (int i = 0; i < count; i += LANES) lanes = greater(lanes, as<Ints>(value(i)) & 0x7fffffff);
  int32_t most = 0;
  _Pragma("GCC unroll 1") for (int lane = 0; lane < LANES; lane++) most = greater(most, lanes[lane]);
  return as<float>(most);
}

INLINE Floats to_floats(Ints sums) { return __builtin_convertvector(sums, Floats); }
INLINE Floats to_floats(Floats sums) { return sums; }

// Adding 1.5 * 2^23 leaves the nearest integer in the low bits of the mantissa.
constexpr float ROUNDER = 12582912.0f;
constexpr float LOG2_E = 1.44269504f;

// Within 2 units in the last place up to 80. Exactly 0 below -60, which keeps denormals out.
INLINE Floats exponential(Floats x) {
  Floats capped = lesser(spread(80.0f), x);
  Floats shifted = multiply_add(capped, spread(LOG2_E), spread(ROUNDER));
  Floats power = shifted - ROUNDER;
  // ln 2 in two parts, of which the first multiplies exactly.
  Floats rest = multiply_add(power, spread(-0.693359375f), capped);
  rest = multiply_add(power, spread(2.12194440e-4f), rest);
  constexpr float TAYLOR[] = {1 / 720.f, 1 / 120.f, 1 / 24.f, 1 / 6.f, 1 / 2.f, 1, 1};
  Floats series = spread(1 / 5040.f);
  UNROLL for (float term : TAYLOR) series = multiply_add(series, rest, spread(term));
  Floats result = series * as<Floats>((as<Words>(shifted) + 127) << 23);
  return x < -60.0f ? Floats{} : result;
}

// For x up to 0, and exactly 0 below -60. Degree 4 is good to 14 bits, and 7 to a float's last.
template <int DEGREE>
INLINE Floats power_of_two(Floats x) {
  constexpr float TAYLOR[] = {1, 0.693147181f, 0.240226507f, 0.0555041087f, 9.61812911e-3f, 1.33335581e-3f, 1.54035304e-4f, 1.52527338e-5f};
  Floats shifted = x + (ROUNDER + 127), rest = x - (shifted - (ROUNDER + 127));
  Floats series = spread(TAYLOR[DEGREE]);
  UNROLL for (int term = DEGREE - 1; term >= 0; term--) series = multiply_add(series, rest, spread(TAYLOR[term]));
  return x < -60.0f ? Floats{} : series * as<Floats>(as<Words>(shifted) << 23);
}

INLINE Floats silu(Floats x) { return x / (1.0f + exponential(-x)); }

// The nearest bfloat16 of a float's bits, ties to even. For one word or a vector of them.
template <class Bits>
INLINE Bits round_to_bfloat16(Bits bits) { return (bits + 0x7fff + ((bits >> 16) & 1)) >> 16; }

INLINE void store_low_halves(void* at, Words words) { store(at, __builtin_convertvector(words, Halves)); }

// What an RMS norm multiplies by. `x` is zero from `width` to the end of its last vector.
INLINE float inverse_rms(const float* x, int width, float epsilon) {
  Floats squares = {};
  for (int i = 0; i < width; i += LANES) {
    Floats part = load<Floats>(x + i);
    squares = multiply_add(part, part, squares);
  }
  return 1.0f / __builtin_sqrtf(sum_lanes(squares) / width + epsilon);
}
