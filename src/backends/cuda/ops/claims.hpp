// The ops that the CUDA back end claims, and how it lowers them to launches.
#pragma once

#include <limits>

#include "backends/cuda/dialect.hpp"
#include "backends/cuda/libraries/libraries.hpp"
#include "backends/gpu/windows.hpp"
#include "compiler/lowering/lowering.hpp"
#include "ops/recurrent/recurrence.hpp"

namespace plait::cuda {

bool claims_matmul(const Call& call, DType dtype);
void lower_matmul(const Call& call, Lowering& lowering, Libraries& libraries);
/// Whether it is a few vectors times a matrix in a form that lower_matvec() takes.
bool suits_matvec(const Matmul& problem);
void lower_matvec(const Matmul& problem, const Operand& x, const Operand& weights,
                  const Order& order, Lowering& lowering, Context& context);
std::string matvec_source(DType dtype, std::int64_t rows, std::int64_t burst);

bool claims_code_matmul(const Call& call, int architecture, Libraries& libraries);
void lower_code_matmul(const Call& call, Lowering& lowering, Libraries& libraries);

bool claims_block_matvec(const Call& call);
void lower_block_matvec(const Call& call, Lowering& lowering, Context& context);
struct BlockMatvecVariant {
  DType dtype;
  int bits;
  std::int64_t block;
  std::int64_t depth;
  /// Those that a block of threads computes: 1, 2 or 4.
  std::int64_t rows;
  DType scales;
  /// Empty if all blocks have the same zero point.
  std::optional<DType> zeros;
};
std::string block_matvec_source(const BlockMatvecVariant& variant);

/// Whether a convolution is a generated kernel, which takes any epilogue.
bool is_generated(const Call& convolution);
/// These also handle the gradients of a convolution.
bool claims_convolution(const Call& call, DType dtype, Libraries& libraries);
void lower_convolution(const Call& call, Lowering& lowering, Libraries& libraries);

bool claims_max_pool_gradient(const Call& call, DType dtype);
void lower_max_pool_gradient(const Call& call, Lowering& lowering, Libraries& libraries);
std::string max_pool_gradient_source(DType dtype, std::int64_t lanes, const Window& window);

/// These also handle the ops of attention's gradient.
bool claims_attention(const Call& call, DType dtype, int architecture);
void lower_attention(const Call& call, Lowering& lowering, Libraries& libraries);
/// What the kernel is compiled for.
struct AttentionVariant {
  DType dtype;
  std::int64_t head;
  int part;
  /// The dtype of the mask, if there is one.
  std::optional<DType> mask{};
  bool has_fills = false;
  bool zeroes_nan_rows = false;
  /// Whether it has KeyBounds.
  bool is_bounded = false;
};
std::string attention_source(const AttentionVariant& variant);
/// Emits a launch that sets the int32 which it returns, unless `result` is finite and the square
/// `mask`, if there is one, only hides each query's later keys. `source` is the mask's node.
Operand emit_attention_check(const Operand& result, const Tensor& source, const Operand& mask,
                             Lowering& lowering, Context& context);
std::string attention_check_source(DType dtype, DType mask);
/// What the kernel for a few queries is compiled for.
struct DecodingVariant {
  DType result;
  DType query;
  /// That of the keys and the values.
  DType cache;
  /// The threads that share a key: a power of two, of at most 32.
  std::int64_t lanes;
  std::int64_t heads_in_a_block = 1;
  std::optional<DType> mask{};
  bool has_fills = false;
  bool zeroes_nan_rows = false;
  unsigned threads = 512;
};
std::string decoding_source(const DecodingVariant& variant);

void lower_last_writers(const Call& call, Lowering& lowering, Context& context);
extern const std::string_view last_writers_source;

bool claims_recurrence(const Call& call, DType dtype, const Context& context);
void lower_recurrence(const Call& call, Lowering& lowering, Context& context);
struct RecurrenceVariant {
  DType dtype;
  CellKind kind;
  bool rectifies = false;
  /// The hidden units, in groups of 32.
  std::int64_t terms = 1;
  /// Without clusters, the sequences that a warp takes at once.
  std::int64_t tile = 1;
  bool in_clusters = false;
};
std::string recurrence_source(const RecurrenceVariant& variant);

// Helpers for all of the above.

/// cuBLAS and many of cuDNN's engines use 32-bit sizes.
inline constexpr std::int64_t most_elements = std::numeric_limits<std::int32_t>::max();

gpu::Compile compiler_of(Context& context);
/// Null for an undefined operand.
gpu::Argument address_of(const Operand& x);

/// Runs a program at compile time. Its buffer `i` starts at the first element of `buffers[i]`.
void run_now(gpu::Program program, const Tensors& buffers, Context& context);

/// A dense copy of `x`, padded with zeros to `shape`. `before` is the padding in front.
Operand copy_of(const Operand& x, DType dtype, const Shape& shape, const Order& order,
                const Shape& before, Lowering& lowering, Context& context);

/// A result, and the bias and the residual that its kernel adds. Either may be undefined.
struct ResultWithSums {
  Operand result;
  Operand bias;
  Operand residual;
};
ResultWithSums write_with_sums(DType dtype, const Order& order, Lowering& lowering);

using FindRoutine = std::function<std::shared_ptr<Routine>(Fusion)>;
/// Emits a matmul or convolution of `a` and `b` whose result has `order`, with as much of the
/// epilogue as `find` has a routine for. The routine takes the bias repeated `copies` times.
void emit_fused(const FindRoutine& find, const Operand& a, const Operand& b, const Order& order,
                Lowering& lowering, Context& context, std::int64_t copies = 1);

}  // namespace plait::cuda
