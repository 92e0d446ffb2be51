// Rotary embedding, and causal attention that reads the paged cache in place.
//
// A task is one span and one KV head. Its query heads share tiles, so a decode step reads each block
// once, and a prompt's tiles take turns on a stretch while it is in the core's own cache. When that
// makes too few tasks for the threads, each stretch is a task, with the same result to the bit.
#pragma once
#include "pool.h"
#include "stretch.h"

// With this many tasks each, threads end at nearly the same time.
constexpr int TASKS_PER_THREAD = 8;
static_assert(sizeof(Query) == ROW_HEADER * sizeof(float) && sizeof(Part) == sizeof(Query));

static void norm_and_rotate(const Attention& op, int row, float* __restrict x, const float* norm) {
  if (norm) {
    float factor = inverse_rms(x, op.head_dim, op.epsilon);
    for (int i = 0; i < op.head_dim; i++) x[i] = x[i] * factor * norm[i];
  }
  const int half = op.head_dim / 2;
  const float *cos = op.cos[row], *sin = op.sin[row];
  for (int i = 0; i < half; i++) {
    float first = x[i], second = x[i + half];
    x[i] = first * cos[i] - second * sin[i];
    x[i + half] = second * cos[i] + first * sin[i];
  }
}

INLINE int lowest_seen(const Attention& op, int position) { return op.window ? greater(0, position + 1 - op.window) : 0; }

template <class F>
class AttentionTask {
 public:
  AttentionTask(const Attention& op, const Batch& batch, int task)
      : op(op),
        span(batch.spans[task % batch.span_count]),
        kv_head(task / batch.span_count),
        group(op.heads / op.kv_heads),
        count(span.tokens * group),
        begin(lowest_seen(op, span.position) / BLOCK_SIZE * BLOCK_SIZE),
        end(span.position + span.tokens),
        pages(op, batch, span, kv_head),
        queries{op.queries[(kv_head * batch.token_count + span.row) * group], op.queries.stride} {}

  int stretches() const { return divide_up(end, STRETCH) - begin / STRETCH; }

  Stretch<F> stretch(int index) const {
    const int first = (begin / STRETCH + index) * STRETCH;
    return {pages, greater(begin, first), lesser(end, first + STRETCH)};
  }

  // Caches the span's keys and values, and lays out its queries, by token and then by head.
  void prepare() const {
    const int dim = op.head_dim;
    for (int token = 0; token < span.tokens; token++) {
      const int row = span.row + token, position = span.position + token;
      float* key = op.qkv[row] + (op.heads + kv_head) * dim;
      norm_and_rotate(op, row, key, op.key_norm);
      if (op.key_centre)
        for (int i = 0; i < dim; i++) key[i] -= op.key_centre[kv_head * dim + i];
      write_token(pages, position, key, key + op.kv_heads * dim, dim);
      for (int head = 0; head < group; head++)
        prepare_query(query(token * group + head), row, position, (kv_head * group + head) * dim);
    }
  }

  void attend(const Stretch<F>& afterwards) const {
    alignas(CACHE_LINE) float room[TILE_ROWS][ROW_HEADER + MAX_HEAD_DIM];
    const Rows parts = {room[0], ROW_HEADER + MAX_HEAD_DIM};
    for (int index = 0, last = stretches() - 1; index <= last; index++) {
      const Stretch<F> now = stretch(index), next = index < last ? stretch(index + 1) : afterwards;
      each_tile([&](int first, auto rows) {
        attend_tile<F, rows.value>(now, next, from(queries, first), parts, op.head_dim);
        for (int r = 0; r < rows.value; r++) fold(query(first + r), *(Part*)parts[r], op.head_dim);
      });
    }
    finish();
  }

  // `parts` gets a row for each query.
  void attend_apart(int index, const Stretch<F>& afterwards, Rows parts) const {
    const Stretch<F> now = stretch(index), next = index + 1 < stretches() ? stretch(index + 1) : afterwards;
    each_tile([&](int first, auto rows) {
      attend_tile<F, rows.value>(now, next, from(queries, first), from(parts, first), op.head_dim);
    });
  }

  // The parts of consecutive stretches are `gap` rows apart.
  void join(Rows parts, int gap) const {
    for (int index = 0; index < stretches(); index++)
      for (int i = 0; i < count; i++) fold(query(i), *(Part*)parts[index * gap + i], op.head_dim);
    finish();
  }

 private:
  static Rows from(Rows rows, int first) { return {rows[first], rows.stride}; }
  Query& query(int index) const { return *(Query*)queries[index]; }

  void prepare_query(Query& query, int row, int position, int offset) const {
    const int dim = op.head_dim;
    float* x = op.qkv[row] + offset;
    norm_and_rotate(op, row, x, op.query_norm);
    if constexpr (IS_MIXED<F>) mix_channels(x, dim);
    const float scale = IS_SCALED<F> ? scale_by_length(x, dim) : 1, inverse = 1 / scale;
    query = {scale * LOG2_E / __builtin_sqrtf(dim), lowest_seen(op, position), position + 1, {}, op.out[row] + offset};
    for (int i = 0; i < dim; i += LANES) F::store_inputs((typename F::Input*)(&query + 1) + i, load<Floats>(x + i) * inverse);
  }

  template <class Body>
  void each_tile(Body body) const {
    for (int tiles = divide_up(count, TILE_ROWS), tile = 0; tile < tiles; tile++) {
      const int first = tile * count / tiles;
      with_rows((tile + 1) * count / tiles - first, [&](auto rows) { body(first, rows); });
    }
  }

  void finish() const {
    for (int index = 0; index < count; index++) {
      float *out = query(index).out, inverse = 1 / query(index).so_far.total;
      for (int i = 0; i < op.head_dim; i += LANES) store(out + i, load<Floats>(out + i) * inverse);
      if constexpr (IS_MIXED<F>) mix_channels(out, op.head_dim);
    }
  }

  const Attention& op;
  const Span& span;
  const int kv_head, group, count, begin, end;
  const Pages<F> pages;
  const Rows queries;
};

template <class F>
static void attention(Pool& pool, const Attention& op, const Batch& batch) {
  const int tasks = op.kv_heads * batch.span_count;
  auto task = [&](int index) { return AttentionTask<F>(op, batch, index); };
  auto after = [&](int index) { return task(lesser(index + 1, tasks - 1)).stretch(0); };
  // A prompt's spans read each other's keys, so all are written first.
  pool.each(tasks, [&](int index, int) { task(index).prepare(); });

  int stretches = 0, rows = 0;
  if (pool.size() > 1 && tasks < TASKS_PER_THREAD * pool.size())
    for (int index = 0; index < batch.span_count; index++) {
      stretches = greater(stretches, task(index).stretches());
      rows = greater(rows, batch.spans[index].tokens * op.heads / op.kv_heads);
    }
  if (stretches < 2 || int64_t{tasks} * stretches * rows > op.part_count)
    return pool.each(tasks, [&](int index, int) { task(index).attend(after(index)); });

  auto parts = [&](int piece) { return Rows{op.parts[piece * rows], op.parts.stride}; };
  pool.each(tasks * stretches, [&](int piece, int) {
    const int index = piece / stretches, stretch = piece % stretches;
    if (stretch < task(index).stretches()) task(index).attend_apart(stretch, after(index), parts(piece));
  });
  pool.each(tasks, [&](int index, int) { task(index).join(parts(index * stretches), rows); });
}

static void any_attention(Pool& pool, const Attention& op, const Batch& batch) {
  with_cache_format(op.element_bytes, [&](auto format) { attention<decltype(format)>(pool, op, batch); });
}
