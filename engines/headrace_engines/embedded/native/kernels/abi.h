// What Python hands the kernels. native/abi.py mirrors these structures field by field.
//
// A forward pass is a list of operations on fp32 row buffers, one row for each token. Every width
// is padded with zeros to a multiple of PADDING, so no loop has a tail.
#pragma once
#include <stddef.h>
#include <stdint.h>

// Raise it with any change to this file: in a checkout, the libraries can be older than the Python.
constexpr int ABI_VERSION = 6;
constexpr int PADDING = 64;
constexpr int BLOCK_SIZE = 16;
constexpr int ROW_HEADER = 16;

enum class Storage : int32_t { float32, bfloat16, int8, float16, int4 };

struct Rows {
  float* data;
  int64_t stride;
  float* operator[](int64_t row) const { return data + row * stride; }
};

// Packed weights; matrix.h has the layout.
struct Matrix {
  char* data;
  Storage storage;
  int32_t depth, columns;
  const float* balance;  // if quantised: each input is multiplied by this, and its weights were divided
};

// A few consecutive tokens of one sequence.
struct Span {
  int32_t row, tokens, position;
  int32_t table;  // where the sequence's blocks start in Batch::blocks
};

// A LoRA adapter's change to one linear layer. Both are null if it leaves that layer alone.
struct Factors {
  Matrix down, up;
};

// Consecutive rows that have one adapter, and where those that are kept end up.
struct Segment {
  const Factors* sites;
  int32_t row, tokens, kept_row, kept;
};

struct Batch {
  const int32_t* token_ids;
  const Span* spans;
  const int32_t* blocks;
  const int32_t* kept_rows;  // ascending
  int32_t token_count, span_count, kept_count, segment_count;
  const Segment* segments;
};

struct Embed {
  Matrix table;
  Rows out;
};

enum class Finish : int32_t { store, add, swiglu };

struct Linear {
  Matrix weights;
  Rows in, out;
  const float* bias;  // or null
  const float* norm;  // or null; else the input is RMS-normalised over norm_width first
  char* scratch;      // 4 * (depth + PADDING) bytes a row
  float epsilon;
  int32_t norm_width;
  Finish finish;
  int32_t kept_only;
};

struct Attention {
  Rows qkv, out;
  Rows cos, sin;  // head_dim / 2 wide
  char* cache;    // this layer's; cache.h has the layout
  const float *query_norm, *key_norm;  // or null
  const float* key_centre;             // or null; else it is taken from each rotated key, which changes no softmax
  Rows queries, parts;                 // scratch, ROW_HEADER + head_dim wide; a query for each token and head
  int32_t part_count;
  int32_t element_bytes;  // of the cache: 4 for floats, 2 or 1 for integers
  int32_t heads, kv_heads, head_dim;
  int32_t window;  // 0 for none
  float epsilon;
};

// Moves Batch::kept_rows to the top, so that what follows is computed for them alone.
struct Keep {
  Rows rows;
};

// Adds each segment's delta to the output of a linear layer that has just run, without Finish::swiglu.
struct Adapt {
  const Linear* base;
  Rows low;       // as wide as any `down`
  char* scratch;  // as a Linear of that depth needs
  int32_t site;
};

// What Finish::swiglu does, for gate and up columns that were stored so that deltas could be added.
struct Gate {
  Rows in, out;
  int32_t columns, kept_only;
};

enum class Kind : int32_t { embed, linear, attention, keep, adapt, gate };

struct Operation {
  Kind kind;
  const void* arguments;
};
