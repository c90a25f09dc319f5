// Attention, one head at a time. The scores of a few queries are computed, normalised and consumed
// while they are in the cache, and never reach the arena.
#include "ops/network/attention.hpp"

#include <cmath>

#include "backends/cpu/memory.hpp"
#include "backends/cpu/ops/panels.hpp"
#include "backends/cpu/simd/dots.hpp"
#include "backends/cpu/simd/normalize.hpp"
#include "backends/cpu/threads.hpp"
#include "ops/support.hpp"

namespace plait::cpu {
namespace {

/// Each task packs its head's keys and values, which costs as much as attending a dozen queries.
constexpr std::int64_t queries_in_a_task = 192;
constexpr std::int64_t queries_at_once = 48;

enum Axis : std::uint8_t { batch, head, position, feature };

struct Attention {
  Operand query;
  Operand key;
  Operand value;
  /// These two are contiguous along the keys.
  Operand mask;
  Operand filled;
  Operand result;
  float scale;
  bool causal;
  bool zero_masked_rows;
  bool zero_nan_rows;

  /// A scale below 1 is applied before the matmul, so that no score overflows needlessly.
  bool scales_queries = std::abs(scale) < 1;
  std::int64_t block_rows = std::min(queries_at_once, query.shape[position]);
  Panels keys{key.shape[feature], key.shape[position]};
  /// Few queries, as in decoding, read the keys and values where they lie, if their layout allows.
  bool has_few_queries = block_rows <= keys.kernel().tile_rows;
  bool packs_keys = !has_few_queries || key.layout.strides[feature] != 1;
  Panels values = value_panels();
  std::int64_t length = key.shape[position];
  std::int64_t features = query.shape[feature];
  std::vector<std::int64_t> query_rows = steps(block_rows, features);
  std::vector<std::int64_t> query_features = steps(features, 1);
  std::vector<std::int64_t> score_rows = steps(block_rows, length);
  std::vector<std::int64_t> score_columns = steps(length, 1);

  static std::vector<std::int64_t> steps(std::int64_t count, std::int64_t step) {
    return offsets_of({count}, {{step}});
  }

  [[nodiscard]] Panels value_panels() const {
    Panels panels(value.shape[position], value.shape[feature]);
    if (has_few_queries && value.layout.strides[feature] == 1)
      panels.leave_unpacked(value.layout.strides[position], Panels::Reads::once);
    return panels;
  }

  void operator()(Buffers buffers) const {
    const std::int64_t queries = query.shape[position];
    const std::int64_t parts = ceil_div(queries, queries_in_a_task);
    parallel_for(query.shape[batch] * query.shape[head] * parts, [&](std::int64_t task) {
      const std::int64_t part = task % parts;
      attend(buffers, task / parts, part * queries / parts, (part + 1) * queries / parts);
    });
  }

  /// `index` counts the query heads of the whole batch.
  void attend(Buffers buffers, std::int64_t index, std::int64_t first_query,
              std::int64_t last_query) const {
    const auto offset = [&](const Operand& x, std::int64_t row) {
      const Strides& strides = x.layout.strides;
      const std::int64_t heads = query.shape[head];
      return (index / heads * strides[batch]) +
             (index % heads / (heads / x.shape[head]) * strides[head]) + (row * strides[position]);
    };
    const auto at = [&](const Operand& x, std::int64_t row) {
      return x.defined() ? floats(x, buffers) + offset(x, row) : nullptr;
    };
    const std::int64_t key_floats = packs_keys ? keys.size() : 0;
    const std::int64_t value_floats = values.is_packed() ? values.size() : 0;
    float* packed_keys =
        thread_floats(key_floats + value_floats + (block_rows * (length + features)));
    float* packed_values = packed_keys + key_floats;
    float* scores = packed_values + value_floats;
    float* queries = scores + (block_rows * length);
    for (std::int64_t i = 0; packs_keys && i < keys.count(); ++i)
      keys.pack(i, at(key, 0), key.layout.strides[feature], key.layout.strides[position],
                packed_keys);
    for (std::int64_t i = 0; values.is_packed() && i < values.count(); ++i)
      values.pack(i, at(value, 0), value.layout.strides[position], value.layout.strides[feature],
                  packed_values);

    for (std::int64_t first = first_query; first < last_query; first += block_rows) {
      const std::int64_t rows = std::min(block_rows, last_query - first);
      for (std::int64_t row = 0; row < rows; ++row)
        copy_query(at(query, first + row), queries + (row * features));
      for (std::int64_t i = 0; packs_keys && i < keys.count(); ++i) {
        keys.multiply(i, {queries, query_rows.data(), query_features.data(), packed_keys, scores,
                          length, rows});
      }
      if (!packs_keys) {
        simd::dot_products({queries, rows, features},
                           {at(key, 0), length, key.layout.strides[position]}, features, scores);
      }
      for (std::int64_t row = 0; row < rows; ++row) {
        float* line = scores + (row * length);
        if (filled.defined()) clear(line, filled.address(buffers) + offset(filled, first + row));
        const std::int64_t visible = causal ? std::min(first + row + 1, length) : length;
        simd::softmax(line, line, visible,
                      {scales_queries ? 1 : scale, at(mask, first + row), zero_masked_rows});
        // One NaN makes all weights NaN.
        std::fill(zero_nan_rows && std::isnan(line[0]) ? line : line + visible, line + length,
                  0.0F);
      }
      for (std::int64_t i = 0; i < values.count(); ++i) {
        values.multiply(i, {scores, score_rows.data(), score_columns.data(),
                            values.is_packed() ? packed_values : at(value, 0), at(result, first),
                            result.layout.strides[position], rows});
      }
    }
  }

  void copy_query(const float* source, float* destination) const {
    const float factor = scales_queries ? scale : 1;
    const std::int64_t step = query.layout.strides[feature];
    for (std::int64_t i = 0; i < features; ++i) destination[i] = source[i * step] * factor;
  }

  /// Zeroes the scores that the mask replaces.
  void clear(float* scores, const std::byte* is_filled) const {
    std::transform(scores, scores + length, is_filled, scores,
                   [](float score, std::byte flag) { return flag != std::byte{} ? 0 : score; });
  }
};

Operand read_mask(const Tensor& x, DType dtype, Lowering& lowering) {
  if (!x.defined()) return {};
  Operand mask = lowering.read(x, dtype);
  if (mask.layout.strides.back() != 1) mask = lowering.read(x, dtype, row_major(4));
  mask.layout.strides = broadcast_strides(mask.shape, mask.layout.strides, mask.shape);
  return mask;
}

}  // namespace

void lower_attention(const Call& call, Lowering& lowering) {
  const AttentionInputs in(call);
  const Operand query = lowering.read(in.query, real);
  const Operand key = lowering.read(in.key, real);
  const Operand value = lowering.read(in.value, real);
  const Operand mask = read_mask(in.mask, real, lowering);
  const Operand filled = read_mask(in.filled, DType::bool_, lowering);
  // The heads of a position lie side by side, so that merging them needs no copy.
  const Operand result = lowering.write(call.output(), real, {batch, position, head, feature});
  lowering.emit(
      launch(Attention{query, key, value, mask, filled, result,
                       static_cast<float>(call.attr<double>("scale")), call.attr<bool>("causal"),
                       mask.defined() && call.attr<bool>("zero_masked_rows"),
                       call.attr<bool>("zero_nan_rows")}),
      {query, key, value, mask, filled}, {result});
}

}  // namespace plait::cpu
