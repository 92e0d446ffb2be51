// All that differs between instruction sets. The library is compiled once for each.
//
// A vector has LANES 32-bit words. `dot_int16` and `dot_bfloat16` multiply the two halves of each
// word pairwise, and add both products to that word's sum. `dot_bytes` does so for four signed bytes,
// but x86 takes those of `a` as unsigned, which adding BYTE_BIAS makes them. With SUMS_IN_HALVES, each
// half of a word has a 16-bit sum of its own, which wraps around, until `whole_sums` adds the two.
#pragma once
#include <stdint.h>

#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 16")

// Tests define this to run the intrinsics of a CPU that they do not have.
#if defined(INTRINSICS_HEADER)
#include INTRINSICS_HEADER
#elif defined(ISA_AVX512) || defined(ISA_AVX2)
#include <immintrin.h>
#elif defined(ISA_NEON)
#include <arm_neon.h>
#endif

#if defined(ISA_AVX512)
constexpr int LANES = 16, REGISTERS = 32;
#elif defined(ISA_AVX2)
constexpr int LANES = 8, REGISTERS = 16;
#elif defined(ISA_NEON)
constexpr int LANES = 4, REGISTERS = 32;
#else
constexpr int LANES = 4, REGISTERS = 16;
#endif

#if defined(ISA_AVX512) || defined(ISA_AVX2)
constexpr int BYTE_BIAS = 128;
#else
constexpr int BYTE_BIAS = 0;
#endif
#if defined(ISA_DOT_PRODUCTS)
constexpr bool SUMS_IN_HALVES = false;
#else
constexpr bool SUMS_IN_HALVES = true;
#endif

typedef float Floats __attribute__((vector_size(4 * LANES)));
typedef int32_t Ints __attribute__((vector_size(4 * LANES)));
typedef uint32_t Words __attribute__((vector_size(4 * LANES)));
typedef int16_t Shorts __attribute__((vector_size(4 * LANES)));
typedef uint16_t Halves __attribute__((vector_size(2 * LANES)));

template <class To, class From>
INLINE To as(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  __builtin_memcpy(&to, &from, sizeof to);
  return to;
}

template <class T>
INLINE T load(const void* at) {
  T value;
  __builtin_memcpy(&value, at, sizeof value);
  return value;
}

template <class T>
INLINE void store(void* at, T value) {
  __builtin_memcpy(at, &value, sizeof value);
}

#if defined(ISA_AVX512)

INLINE Floats multiply_add(Floats a, Floats b, Floats sum) {
  return as<Floats>(_mm512_fmadd_ps(as<__m512>(a), as<__m512>(b), as<__m512>(sum)));
}
INLINE Words widen_int8(const void* at) { return as<Words>(_mm512_cvtepi8_epi16(load<__m256i>(at))); }
#if defined(ISA_DOT_PRODUCTS)
INLINE Ints dot_int16(Words a, Words b, Ints sum) {
  return as<Ints>(_mm512_dpwssd_epi32(as<__m512i>(sum), as<__m512i>(a), as<__m512i>(b)));
}
INLINE Floats dot_bfloat16(Words a, Words b, Floats sum) {
  return as<Floats>(_mm512_dpbf16_ps(as<__m512>(sum), as<__m512bh>(a), as<__m512bh>(b)));
}
INLINE Ints dot_bytes(Words a, Words b, Ints sum) {
  return as<Ints>(_mm512_dpbusd_epi32(as<__m512i>(sum), as<__m512i>(a), as<__m512i>(b)));
}
INLINE Ints whole_sums(Ints sums) { return sums; }
#else
INLINE Ints dot_int16(Words a, Words b, Ints sum) {
  return sum + as<Ints>(_mm512_madd_epi16(as<__m512i>(a), as<__m512i>(b)));
}
INLINE Ints dot_bytes(Words a, Words b, Ints sum) {
  return as<Ints>(as<Shorts>(sum) + as<Shorts>(_mm512_maddubs_epi16(as<__m512i>(a), as<__m512i>(b))));
}
INLINE Ints whole_sums(Ints sums) { return as<Ints>(_mm512_madd_epi16(as<__m512i>(sums), _mm512_set1_epi16(1))); }
#endif

#elif defined(ISA_AVX2)

INLINE Floats multiply_add(Floats a, Floats b, Floats sum) {
  return as<Floats>(_mm256_fmadd_ps(as<__m256>(a), as<__m256>(b), as<__m256>(sum)));
}
INLINE Words widen_int8(const void* at) { return as<Words>(_mm256_cvtepi8_epi16(load<__m128i>(at))); }
INLINE Ints dot_int16(Words a, Words b, Ints sum) {
  // Given the intrinsic, GCC adds into the product's register, and then has to move every sum back.
  __asm__("vpaddd %1, %0, %0" : "+x"(sum) : "x"(_mm256_madd_epi16(as<__m256i>(a), as<__m256i>(b))));
  return sum;
}
INLINE Ints dot_bytes(Words a, Words b, Ints sum) {
  __asm__("vpaddw %1, %0, %0" : "+x"(sum) : "x"(_mm256_maddubs_epi16(as<__m256i>(a), as<__m256i>(b))));
  return sum;
}
INLINE Ints whole_sums(Ints sums) { return as<Ints>(_mm256_madd_epi16(as<__m256i>(sums), _mm256_set1_epi16(1))); }

#elif defined(ISA_NEON)

INLINE Floats multiply_add(Floats a, Floats b, Floats sum) {
  return as<Floats>(vfmaq_f32(as<float32x4_t>(sum), as<float32x4_t>(a), as<float32x4_t>(b)));
}
INLINE Words widen_int8(const void* at) { return as<Words>(vmovl_s8(load<int8x8_t>(at))); }
INLINE Ints dot_int16(Words a, Words b, Ints sum) {
  // The narrowing is shared by a whole row or column of a tile.
  uint32x4_t x = as<uint32x4_t>(a), y = as<uint32x4_t>(b);
  int32x4_t total = as<int32x4_t>(sum);
  total = vmlal_s16(total, as<int16x4_t>(vmovn_u32(x)), as<int16x4_t>(vmovn_u32(y)));
  total = vmlal_s16(total, as<int16x4_t>(vshrn_n_u32(x, 16)), as<int16x4_t>(vshrn_n_u32(y, 16)));
  return as<Ints>(total);
}
INLINE Ints dot_bytes(Words a, Words b, Ints sum) {
  uint16x8_t x = as<uint16x8_t>(a), y = as<uint16x8_t>(b);
  int16x8_t total = as<int16x8_t>(sum);
  total = vmlal_s8(total, as<int8x8_t>(vmovn_u16(x)), as<int8x8_t>(vmovn_u16(y)));
  total = vmlal_s8(total, as<int8x8_t>(vshrn_n_u16(x, 8)), as<int8x8_t>(vshrn_n_u16(y, 8)));
  return as<Ints>(total);
}
INLINE Ints whole_sums(Ints sums) { return as<Ints>(vpaddlq_s16(as<int16x8_t>(sums))); }

#else

INLINE Floats multiply_add(Floats a, Floats b, Floats sum) { return a * b + sum; }
INLINE Words widen_int8(const void* at) {
  typedef int8_t Narrow __attribute__((vector_size(2 * LANES)));
  typedef int16_t Wide __attribute__((vector_size(4 * LANES)));
  return as<Words>(__builtin_convertvector(load<Narrow>(at), Wide));
}
INLINE Ints dot_int16(Words a, Words b, Ints sum) {
  Ints low = (as<Ints>(a << 16) >> 16) * (as<Ints>(b << 16) >> 16);
  return sum + low + (as<Ints>(a) >> 16) * (as<Ints>(b) >> 16);
}
INLINE Ints dot_bytes(Words a, Words b, Ints sum) {
  Shorts low = (as<Shorts>(a << 8) >> 8) * (as<Shorts>(b << 8) >> 8);
  return as<Ints>(as<Shorts>(sum) + low + (as<Shorts>(a) >> 8) * (as<Shorts>(b) >> 8));
}
INLINE Ints whole_sums(Ints sums) { return (as<Ints>(as<Words>(sums) << 16) >> 16) + (sums >> 16); }

#endif

// Has `sum` computed here and now. Left alone, compilers put sums off and run out of registers.
template <class Sum>
INLINE void settle([[maybe_unused]] Sum& sum) {
#if defined(ISA_AVX2) || (defined(ISA_AVX512) && defined(__AVX512F__))
  Sum held = sum;
  __asm__ volatile("" : "+v"(held));
  sum = held;
#endif
}

INLINE void pause_spin() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("isb");
#endif
}
