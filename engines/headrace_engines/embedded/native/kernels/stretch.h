// The attention of a tile of queries over one stretch of the cache.
//
// A context is cut into stretches at fixed positions, and each gets a softmax of its own. So a
// stretch's scores stay in the first-level cache, its sums fit in 32 bits, and its result is the same
// whichever thread computes it, in whichever tile.
#pragma once
#include "cache.h"

constexpr int STRETCH = 256;
// A tile of scores may reach past the end.
constexpr int SCORES_WIDTH = STRETCH + PADDING + CACHE_LINE / sizeof(float);

struct Softmax {
  float greatest;  // of the scores, which are exponents of 2
  float total;     // of the weights, of which the greatest is 1; 0 if there are none
};

// A row of Attention::queries. The inputs of its products follow it.
struct alignas(CACHE_LINE) Query {
  float scale;
  int32_t low, high;  // the positions that it sees
  Softmax so_far;
  float* out;
};

// What one stretch gives a query. The weighted sum of its values follows it.
struct alignas(CACHE_LINE) Part {
  Softmax softmax;
  float* sum() { return (float*)(this + 1); }
};

// Positions [begin, end) of one stretch. `begin` is the first of a block.
template <class F>
struct Stretch {
  Pages<F> pages;
  int begin, end;
};

// Prefetches what one step of a tile reads from a block.
template <class F, int COLUMNS>
INLINE void prefetch_step(const typename F::Element* at) {
  UNROLL for (int byte = 0; byte < COLUMNS * F::DEPTH * sizeof *at; byte += CACHE_LINE) prefetch((const char*)at + byte);
}

// scores[r][p - begin], and some rubbish past the end. Meanwhile, the values are prefetched.
template <class F, int R>
INLINE void score_keys(const Stretch<F>& stretch, Rows queries, int dim, float (&scores)[R][SCORES_WIDTH]) {
  using Input = typename F::Input;
  constexpr int V = tile_vectors(R), WIDTH = V * LANES, BLOCKS = divide_up(WIDTH, BLOCK_SIZE);
  const auto [pages, begin, end] = stretch;
  const int64_t stride = queries.stride * (sizeof(float) / sizeof(Input));
  for (int first = begin; first < end; first += WIDTH) {
    const typename F::Element* keys[BLOCKS];
    UNROLL for (int b = 0; b < BLOCKS; b++) keys[b] = pages.keys(lesser(first + b * BLOCK_SIZE, end - 1));
    const int slot = WIDTH < BLOCK_SIZE ? first % BLOCK_SIZE : 0;
    const Input* x = (const Input*)((const Query*)queries.data + 1);
    typename F::Sum sums[R][V] = {};
    _Pragma("GCC unroll 1") for (const Input* stop = x + dim; x != stop; x += F::DEPTH) {
      const typename F::Element* at[V];
      UNROLL for (int v = 0; v < V; v++) at[v] = keys[v * LANES / BLOCK_SIZE] + (slot + v * LANES % BLOCK_SIZE) * F::DEPTH;
      F::step(sums, at, x, stride);
      UNROLL for (int b = 0; b < BLOCKS; b++) prefetch_step<F, BLOCK_SIZE>(keys[b] + pages.half), keys[b] += BLOCK_SIZE * F::DEPTH;
    }
    UNROLL for (int v = 0; v < V; v++) {
      Floats scales = spread(1.0f);
      if constexpr (IS_SCALED<F>) {
        const auto* behind = keys[v * LANES / BLOCK_SIZE];
        scales = load<Floats>((const float*)behind + slot + v * LANES % BLOCK_SIZE);
        prefetch(behind + pages.half);
      }
      UNROLL for (int r = 0; r < R; r++) store(scores[r] + first - begin + v * LANES, to_floats(sums[r][v]) * scales);
    }
  }
}

// Turns `count` scores into inputs, in place, and returns what their products must be multiplied by.
// Scores outside [low, high) get no weight. `scales` are those of the values.
template <class F>
INLINE float soften(float* scores, int count, int low, int high, float scale, const float* scales, Softmax& softmax) {
  if (low >= high) return softmax = {}, 0;
  for (int p = 0; p < low; p++) scores[p] = -__builtin_inff();
  for (int p = high; p < count; p++) scores[p] = -__builtin_inff();
  Floats most = spread(-__builtin_inff()), total = {}, scaled_total = {}, scaled_most = {};
  for (int p = 0; p < count; p += LANES) most = greater(most, load<Floats>(scores + p));
  const float greatest = greatest_lane(most);
  for (int p = 0; p < count; p += LANES) {
    Floats weights = power_of_two<IS_SCALED<F> ? 4 : 7>((load<Floats>(scores + p) - greatest) * scale);
    total += weights;
    if constexpr (IS_SCALED<F>) {
      weights *= load<Floats>(scales + p);
      scaled_total += weights, scaled_most = greater(scaled_most, weights);
    }
    store(scores + p, weights);
  }
  softmax = {greatest * scale, sum_lanes(total)};
  float factor = 1;
  if constexpr (IS_SCALED<F>) {
    // Each input must fit in 16 bits, and the sum of their products in 32 however they are rounded.
    constexpr float TOTAL_REACH = INT32_MAX / F::PEAK - STRETCH;
    factor = greater(greatest_lane(scaled_most) * (1 / INT16_REACH), sum_lanes(scaled_total) * (1 / TOTAL_REACH));
    const float inverse = 1 / factor;
    for (int p = 0; p < count; p += LANES)
      F::store_inputs((typename F::Input*)scores + p, load<Floats>(scores + p) * inverse);
  }
  return factor;
}

// V vectors of each row's sum, from dimension `first` on. Meanwhile, the next keys are prefetched.
template <class F, int R, int V>
INLINE void weigh_values(const Stretch<F>& stretch, const Stretch<F>& next, const float (&weights)[R][SCORES_WIDTH],
                         const float (&factors)[R], int dim, int first, Rows parts) {
  using Input = typename F::Input;
  const auto [pages, begin, end] = stretch;
  typename F::Sum sums[R][V] = {};
  for (int done = 0; done < end - begin; done += BLOCK_SIZE) {
    const auto* values = pages.values(begin + done) + first * F::DEPTH;
    const auto* later = next.pages.keys(lesser(next.begin + done, next.end - 1)) + first * BLOCK_SIZE;
    const Input *x = (const Input*)weights + done, *stop = x + lesser(BLOCK_SIZE, end - begin - done);
    _Pragma("GCC unroll 1") for (; x < stop; x += F::DEPTH, values += dim * F::DEPTH, later += V * LANES * F::DEPTH) {
      prefetch_step<F, V * LANES>(later);
      const typename F::Element* at[V];
      UNROLL for (int v = 0; v < V; v++) at[v] = values + v * LANES * F::DEPTH;
      F::step(sums, at, x, sizeof weights[0] / sizeof(Input));
    }
    prefetch(later);  // After the last dimensions, that is their scales.
  }
  UNROLL for (int r = 0; r < R; r++)
    UNROLL for (int v = 0; v < V; v++) store(((Part*)parts[r])->sum() + first + v * LANES, to_floats(sums[r][v]) * factors[r]);
}

// Gives each of R queries its part. `next` is what this thread is likely to read afterwards.
template <class F, int R>
__attribute__((noinline)) static void attend_tile(const Stretch<F>& stretch, const Stretch<F>& next, Rows queries,
                                                  Rows parts, int dim) {
  alignas(CACHE_LINE) float scores[R][SCORES_WIDTH], scales[STRETCH];
  score_keys(stretch, queries, dim, scores);

  const int begin = stretch.begin, length = stretch.end - begin, count = divide_up(length, LANES) * LANES;
  if constexpr (IS_SCALED<F>) {
    for (int p = 0; p < count; p += LANES) store(scales + p, load<Floats>(stretch.pages.value_scale(begin + p)));
    // Those have not been written. Their weight is 0, but 0 * NaN is not.
    for (int p = length; p < count; p++) scales[p] = 0;
  }
  float factors[R];
  for (int r = 0; r < R; r++) {
    const Query& query = *(const Query*)queries[r];
    const int low = greater(query.low - begin, 0), high = lesser(query.high - begin, length);
    factors[r] = soften<F>(scores[r], count, low, high, query.scale, scales, ((Part*)parts[r])->softmax);
  }

  constexpr int V = tile_vectors(R);
  int done = 0;
  for (; done + V * LANES <= dim; done += V * LANES) weigh_values<F, R, V>(stretch, next, scores, factors, dim, done, parts);
  for (; done < dim; done += LANES) weigh_values<F, R, 1>(stretch, next, scores, factors, dim, done, parts);
}

// Adds a part to the query's output, which is not yet divided by the total. Parts must come in order.
INLINE void fold(Query& query, Part& part, int dim) {
  Softmax &so_far = query.so_far, added = part.softmax;
  if (added.total == 0) return;
  if (so_far.total == 0) {
    for (int i = 0; i < dim; i += LANES) store(query.out + i, load<Floats>(part.sum() + i));
    so_far = added;
    return;
  }
  const float greatest = greater(so_far.greatest, added.greatest);
  const Floats old_share = power_of_two<7>(spread(so_far.greatest - greatest));
  const Floats new_share = power_of_two<7>(spread(added.greatest - greatest));
  for (int i = 0; i < dim; i += LANES)
    store(query.out + i, load<Floats>(query.out + i) * old_share + load<Floats>(part.sum() + i) * new_share);
  so_far = {greatest, so_far.total * old_share[0] + added.total * new_share[0]};
}
