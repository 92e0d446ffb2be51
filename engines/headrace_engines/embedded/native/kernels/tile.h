// The inner loop of every product, for weights and for the KV cache alike.
//
// A tile keeps R x V vectors of sums in registers: R rows of inputs by V * LANES columns. Each
// step takes one vector from each of V streams, which holds DEPTH consecutive elements of LANES
// columns, and broadcasts the matching inputs against it. So no sum crosses lanes, and a sum adds
// its terms in one order whatever the tile's shape: a row's result does not depend on its batch.
#pragma once
#include "vector_math.h"

constexpr int TILE_ROWS = 6;
constexpr int CACHE_LINE = 64;

// Four vectors if the registers hold their sums, the vectors themselves and two more.
constexpr int tile_vectors(int rows) { return 4 * rows + 6 <= REGISTERS ? 4 : 2; }

// Calls `body` with `rows` as a compile-time constant, `Count<rows>`.
template <int N>
struct Count {
  static constexpr int value = N;
};
template <int R = TILE_ROWS, class Body>
INLINE void with_rows(int rows, Body body) {
  if (rows == R) body(Count<R>{});
  else if constexpr (R > 1) with_rows<R - 1>(rows, body);
}

// Adds to every sum the product of its row's input and its column's vector.
template <int R, int V, class Sum, class Vector, class Input, class Add>
INLINE void outer_product(Sum (&sums)[R][V], Vector vector, Input input, Add add) {
  decltype(vector(0)) vectors[V];
  UNROLL for (int v = 0; v < V; v++) vectors[v] = vector(v);
  UNROLL for (int r = 0; r < R; r++) {
    auto x = input(r);
    UNROLL for (int v = 0; v < V; v++) sums[r][v] = add(vectors[v], x, sums[r][v]), settle(sums[r][v]);
  }
}

// A format says how elements are stored, what form the inputs take, and what one step does.
struct Float32 {
  using Element = float;
  using Input = float;
  using Sum = Floats;
  static constexpr int DEPTH = 1;

  INLINE Element encode(float value) { return value; }
  INLINE float decode(Element element) { return element; }
  INLINE void store_inputs(Input* at, Floats values) { store(at, values); }

  template <int R, int V>
  INLINE void step(Sum (&sums)[R][V], const Element* const (&at)[V], const Input* x, int64_t stride) {
    outer_product(
        sums, [&](int v) { return load<Floats>(at[v]); },
        [&](int r) { return spread(x[r * stride]); }, multiply_add);
  }
};

struct Bfloat16 {
  using Element = uint16_t;
  using Sum = Floats;
  static constexpr int DEPTH = 2;

  INLINE Element encode(float value) { return round_to_bfloat16(as<uint32_t>(value)); }
  INLINE float decode(Element element) { return as<float>(uint32_t{element} << 16); }

#if defined(ISA_DOT_PRODUCTS)
  using Input = uint16_t;
  INLINE void store_inputs(Input* at, Floats values) {
    store_low_halves(at, round_to_bfloat16(as<Words>(values)));
  }

  template <int R, int V>
  INLINE void step(Sum (&sums)[R][V], const Element* const (&at)[V], const Input* x, int64_t stride) {
    outer_product(
        sums, [&](int v) { return load<Words>(at[v]); },
        [&](int r) { return spread(load<uint32_t>(x + r * stride)); }, dot_bfloat16);
  }
#else
  using Input = float;
  INLINE void store_inputs(Input* at, Floats values) { store(at, values); }

  // A bfloat16 is the top half of a float, so a shift and a mask unpack a pair.
  template <int R, int V>
  INLINE void step(Sum (&sums)[R][V], const Element* const (&at)[V], const Input* x, int64_t stride) {
    outer_product(
        sums, [&](int v) { return as<Floats>(load<Words>(at[v]) << 16); },
        [&](int r) { return spread(x[r * stride]); }, multiply_add);
    __asm__ volatile("" ::: "memory");  // Loading again is cheaper than spilling a sum.
    outer_product(
        sums, [&](int v) { return as<Floats>(load<Words>(at[v]) & 0xffff0000u); },
        [&](int r) { return spread(x[r * stride + 1]); }, multiply_add);
  }
#endif
};

// Pairs of integers multiply twice as fast as floats, and 16 bits of one hold more than a bfloat16.
template <class Integer>
struct IntegerPairs {
  using Element = Integer;
  using Input = int16_t;
  using Sum = Ints;
  static constexpr int DEPTH = 2;

  INLINE void store_inputs(Input* at, Floats values) { store_low_halves(at, as<Words>(values + ROUNDER)); }

  template <int R, int V>
  INLINE void step(Sum (&sums)[R][V], const Element* const (&at)[V], const Input* x, int64_t stride) {
    outer_product(
        sums, [&](int v) { return sizeof(Element) == 1 ? widen_int8(at[v]) : load<Words>(at[v]); },
        [&](int r) { return spread(load<uint32_t>(x + r * stride)); }, dot_int16);
  }
};

template <class A, class B>
constexpr bool SAME = false;
template <class A>
constexpr bool SAME<A, A> = true;

INLINE void prefetch(const void* at) { __builtin_prefetch(at, 0, 2); }
