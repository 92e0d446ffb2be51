// What all allowed cores can do at best: bytes read and arithmetic operations per second, as JSON.
// Build it for the machine at hand: cc -O2 -fopenmp -march=native (on Arm, -mcpu=native).
#include <omp.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

// For each instruction set: a vector's size, the constraint that names a vector register, and one
// multiply-add step for each number type. A step that the CPU lacks is left undefined.
#if defined(__AVX512BW__)
#include <immintrin.h>
#define VECTOR_BYTES 64
#define REGISTER "v"
#define FP32_STEP(sum, a, b) _mm512_fmadd_ps((__m512)a, (__m512)b, (__m512)sum)
#ifdef __AVX512BF16__
#define BF16_STEP(sum, a, b) _mm512_dpbf16_ps((__m512)sum, (__m512bh)a, (__m512bh)b)
#endif
#ifdef __AVX512VNNI__
#define INT8_STEP(sum, a, b) _mm512_dpbusd_epi32(sum, a, b)
#define INT16_STEP(sum, a, b) _mm512_dpwssd_epi32(sum, a, b)
#else
#define INT16_STEP(sum, a, b) _mm512_add_epi32(sum, _mm512_madd_epi16(a, b))
#define INT8_STEP(sum, a, b) \
  _mm512_add_epi32(sum, _mm512_madd_epi16(_mm512_maddubs_epi16(a, b), _mm512_set1_epi16(1)))
#endif

#elif defined(__AVX2__) && defined(__FMA__)
#include <immintrin.h>
#define VECTOR_BYTES 32
#define REGISTER "x"
#define FP32_STEP(sum, a, b) _mm256_fmadd_ps((__m256)a, (__m256)b, (__m256)sum)
#ifdef __AVXVNNI__
#define INT8_STEP(sum, a, b) _mm256_dpbusd_avx_epi32(sum, a, b)
#define INT16_STEP(sum, a, b) _mm256_dpwssd_avx_epi32(sum, a, b)
#else
#define INT16_STEP(sum, a, b) _mm256_add_epi32(sum, _mm256_madd_epi16(a, b))
#define INT8_STEP(sum, a, b) \
  _mm256_add_epi32(sum, _mm256_madd_epi16(_mm256_maddubs_epi16(a, b), _mm256_set1_epi16(1)))
#endif

#elif defined(__aarch64__)
#include <arm_neon.h>
#define VECTOR_BYTES 16
#define REGISTER "w"
#define FP32_STEP(sum, a, b) vfmaq_f32((float32x4_t)sum, (float32x4_t)a, (float32x4_t)b)
#ifdef __ARM_FEATURE_BF16_VECTOR_ARITHMETIC
#define BF16_STEP(sum, a, b) vbfdotq_f32((float32x4_t)sum, (bfloat16x8_t)a, (bfloat16x8_t)b)
#endif
#ifdef __ARM_FEATURE_DOTPROD
#define INT8_STEP(sum, a, b) vdotq_s32((int32x4_t)sum, (int8x16_t)a, (int8x16_t)b)
#else
#define INT8_STEP(sum, a, b)                                                                   \
  vpadalq_s16((int32x4_t)sum,                                                                  \
              vmlal_high_s8(vmull_s8(vget_low_s8((int8x16_t)a), vget_low_s8((int8x16_t)b)),    \
                            (int8x16_t)a, (int8x16_t)b))
#endif

#else
#error "limits.c needs AVX2, AVX-512 or NEON"
#endif

typedef long long Vector __attribute__((vector_size(VECTOR_BYTES)));

// The compiler must assume that the value is read and changed here, so it can drop no work.
#define OPAQUE(value) __asm__ volatile("" : "+" REGISTER(value))

enum {
  // Independent sums hide a step's latency. AVX2 has 16 registers, the others 32.
  CHAINS = VECTOR_BYTES == 32 ? 12 : 24,
  ROUNDS = 4000000,
  TRIALS = 8,
  LINE_BYTES = 64,
  HUGE_PAGE_BYTES = 2 << 20,
  BUFFER_BYTES = 1 << 30,
};

// Work done by one thread. It returns how many operations or bytes that was.
typedef double Work(int setting);

#define EACH_CHAIN _Pragma("GCC unroll 24") for (int i = 0; i < CHAINS; i++)

#define DEFINE_PEAK(name, step, element_bytes)                    \
  static double name(int unused) {                                \
    (void)unused;                                                 \
    Vector a = {0}, b = {0};                                      \
    __typeof__(step(a, a, b)) sums[CHAINS];                       \
    EACH_CHAIN {                                                  \
      OPAQUE(b);                                                  \
      sums[i] = step(b, b, b);                                    \
    }                                                             \
    for (int round = 0; round < ROUNDS; round++) {                \
      EACH_CHAIN {                                                \
        OPAQUE(a);                                                \
        sums[i] = step(sums[i], a, b);                            \
      }                                                           \
    }                                                             \
    EACH_CHAIN __asm__ volatile("" ::REGISTER(sums[i]));          \
    return 2.0 * VECTOR_BYTES / element_bytes * CHAINS * ROUNDS;  \
  }

DEFINE_PEAK(multiply_fp32, FP32_STEP, 4)
DEFINE_PEAK(multiply_int8, INT8_STEP, 1)
#ifdef BF16_STEP
DEFINE_PEAK(multiply_bf16, BF16_STEP, 2)
#endif
#ifdef INT16_STEP
DEFINE_PEAK(multiply_int16, INT16_STEP, 2)
#endif

static char *buffer;

// Reads this thread's share as several runs side by side, which can keep more prefetches in
// flight than one run does. One load brings in a whole cache line.
static double read_share(int runs) {
  size_t share = BUFFER_BYTES / omp_get_num_threads() / LINE_BYTES;
  // An odd count of lines keeps the runs out of each other's cache sets.
  size_t lines = (share / runs - 64) | 1;
  const char *first = buffer + share * LINE_BYTES * omp_get_thread_num();
  for (size_t line = 0; line < lines; line++)
    for (int run = 0; run < runs; run++)
      (void)*(const volatile uint64_t *)(first + (run * lines + line) * LINE_BYTES);
  return (double)lines * runs * LINE_BYTES;
}

static double best_rate(Work *work, int setting) {
  double best = 0;
  for (int trial = 0; trial < TRIALS; trial++) {
    double done = 0, start = omp_get_wtime();
#pragma omp parallel reduction(+ : done)
    done += work(setting);
    double rate = done / (omp_get_wtime() - start);
    if (rate > best) best = rate;
  }
  return best;
}

int main(void) {
  buffer = aligned_alloc(HUGE_PAGE_BYTES, BUFFER_BYTES);
  if (!buffer) {
    perror("limits");
    return 1;
  }
  madvise(buffer, BUFFER_BYTES, MADV_HUGEPAGE);
  // Unwritten pages would all be the same page of zeros, which stays in the cache.
#pragma omp parallel for
  for (size_t at = 0; at < BUFFER_BYTES; at += HUGE_PAGE_BYTES)
    memset(buffer + at, 1, HUGE_PAGE_BYTES);

  double read = 0;
  for (int runs = 1; runs <= 8; runs *= 2) {
    double rate = best_rate(read_share, runs);
    if (rate > read) read = rate;
  }
  printf("{\"read_bytes_s\": %.0f", read);
  printf(", \"fp32_ops_s\": %.0f", best_rate(multiply_fp32, 0));
#ifdef BF16_STEP
  printf(", \"bf16_ops_s\": %.0f", best_rate(multiply_bf16, 0));
#endif
#ifdef INT16_STEP
  printf(", \"int16_ops_s\": %.0f", best_rate(multiply_int16, 0));
#endif
  printf(", \"int8_ops_s\": %.0f}\n", best_rate(multiply_int8, 0));
  return 0;
}
