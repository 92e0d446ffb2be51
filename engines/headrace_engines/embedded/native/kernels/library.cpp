// The functions that Python calls. They trust their arguments: native/program.py checks them.
//
// No C++ runtime is used, so the library needs nothing but libc wherever it was compiled.
#include "adapt.h"
#include "attention.h"

#define EXPORT extern "C" __attribute__((visibility("default")))

EXPORT int headrace_abi_version() { return ABI_VERSION; }

EXPORT int headrace_lanes() { return LANES; }

EXPORT Pool* headrace_start_pool(int threads) {
  static const Pool fresh;
  Pool* pool = (Pool*)aligned_alloc(alignof(Pool), sizeof(Pool));
  if (!pool) return nullptr;
  __builtin_memcpy((void*)pool, &fresh, sizeof fresh);
  pool->start(threads);
  return pool;
}

EXPORT void headrace_stop_pool(Pool* pool) {
  pool->stop();
  free(pool);
}

EXPORT void headrace_pack(Pool* pool, const Matrix* matrix, const void* source, Storage storage, int rows, int width,
                          const int32_t* columns) {
  with_format(matrix->storage,
              [&](auto format) { pack<decltype(format)>(*pool, *matrix, {source, storage, rows, width}, columns); });
}

EXPORT int64_t headrace_matrix_bytes(const Matrix* matrix) {
  int64_t bytes;
  with_format(matrix->storage,
              [&](auto format) { bytes = matrix->columns / PANEL * Panels<decltype(format)>(*matrix).panel_bytes; });
  return bytes;
}

static void keep(const Keep& op, const Batch& batch) {
  for (int row = 0; row < batch.kept_count; row++)
    if (batch.kept_rows[row] != row)
      __builtin_memcpy(op.rows[row], op.rows[batch.kept_rows[row]], op.rows.stride * sizeof(float));
}

static void run(Pool& pool, const Operation& operation, const Batch& batch) {
  switch (operation.kind) {
    case Kind::embed: {
      const Embed& op = *(const Embed*)operation.arguments;
      return with_format(op.table.storage, [&](auto format) {
        if constexpr (format.BITS >= 8) embed<decltype(format)>(pool, op, batch);
      });
    }
    case Kind::linear: {
      const Linear& op = *(const Linear*)operation.arguments;
      return any_linear(pool, op, op.kept_only ? batch.kept_count : batch.token_count);
    }
    case Kind::attention:
      return any_attention(pool, *(const Attention*)operation.arguments, batch);
    case Kind::keep:
      return keep(*(const Keep*)operation.arguments, batch);
    case Kind::adapt:
      return adapt(pool, *(const Adapt*)operation.arguments, batch);
    case Kind::gate:
      return gate(pool, *(const Gate*)operation.arguments, batch);
  }
}

// Runs operations [begin, end). All state is in the buffers, so a pass can stop and go on anywhere.
EXPORT void headrace_run(Pool* pool, const Operation* operations, int begin, int end, const Batch* batch) {
  for (int i = begin; i < end; i++) run(*pool, operations[i], *batch);
}
