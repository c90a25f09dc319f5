// Attention, one head at a time. The scores of a few queries are made, normalised and used up while
// they are in the cache, and never reach the arena.
#include "backends/cpu/memory.hpp"
#include "backends/cpu/panels.hpp"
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
  /// Its keys are adjacent.
  Operand mask;
  Operand result;
  simd::SoftmaxOptions softmax;
  bool causal;

  Panels keys{key.shape[feature], key.shape[position]};
  Panels values{value.shape[position], value.shape[feature]};
  std::int64_t length = key.shape[position];
  std::vector<std::int64_t> query_rows = steps(queries_at_once, query.layout.strides[position]);
  std::vector<std::int64_t> query_features =
      steps(query.shape[feature], query.layout.strides[feature]);
  std::vector<std::int64_t> score_rows = steps(queries_at_once, length);
  std::vector<std::int64_t> score_columns = steps(length, 1);

  static std::vector<std::int64_t> steps(std::int64_t count, std::int64_t step) {
    return offsets_of({count}, {{step}});
  }

  void operator()(Buffers buffers) const {
    const std::int64_t queries = query.shape[position];
    const std::int64_t parts = ceil_div(queries, queries_in_a_task);
    parallel_for(query.shape[batch] * query.shape[head] * parts, [&](std::int64_t task) {
      const std::int64_t part = task % parts;
      attend(buffers, task / parts, part * queries / parts, (part + 1) * queries / parts);
    });
  }

  /// `index` counts the heads of the whole batch.
  void attend(Buffers buffers, std::int64_t index, std::int64_t first_query,
              std::int64_t last_query) const {
    const auto at = [&](const Operand& x, std::int64_t row) {
      const Strides& strides = x.layout.strides;
      const std::int64_t heads = query.shape[head];
      return floats(x, buffers) + (index / heads * strides[batch]) +
             (index % heads * strides[head]) + (row * strides[position]);
    };
    float* packed_keys = thread_floats(keys.size() + values.size() + (queries_at_once * length));
    float* packed_values = packed_keys + keys.size();
    float* scores = packed_values + values.size();
    for (std::int64_t i = 0; i < keys.count(); ++i)
      keys.pack(i, at(key, 0), key.layout.strides[feature], key.layout.strides[position],
                packed_keys);
    for (std::int64_t i = 0; i < values.count(); ++i)
      values.pack(i, at(value, 0), value.layout.strides[position], value.layout.strides[feature],
                  packed_values);

    for (std::int64_t first = first_query; first < last_query; first += queries_at_once) {
      const std::int64_t rows = std::min(queries_at_once, last_query - first);
      for (std::int64_t i = 0; i < keys.count(); ++i) {
        keys.multiply(i, {at(query, first), query_rows.data(), query_features.data(), packed_keys,
                          scores, length, rows});
      }
      for (std::int64_t row = 0; row < rows; ++row) {
        float* line = scores + (row * length);
        const std::int64_t visible = causal ? std::min(first + row + 1, length) : length;
        simd::softmax(line, line, visible,
                      {softmax.scale, mask.defined() ? at(mask, first + row) : nullptr,
                       softmax.zero_if_masked});
        std::fill(line + visible, line + length, 0.0F);
      }
      for (std::int64_t i = 0; i < values.count(); ++i) {
        values.multiply(i, {scores, score_rows.data(), score_columns.data(), packed_values,
                            at(result, first), result.layout.strides[position], rows});
      }
    }
  }
};

}  // namespace

void lower_attention(const Call& call, Lowering& lowering) {
  const Operand query = lowering.read(call.input(0), real);
  const Operand key = lowering.read(call.input(1), real);
  const Operand value = lowering.read(call.input(2), real);
  Operand mask;
  if (call.inputs().size() > 3) {
    mask = lowering.read(call.input(3), real);
    if (mask.layout.strides.back() != 1) mask = lowering.read(call.input(3), real, row_major(4));
    mask.layout.strides = broadcast_strides(mask.shape, mask.layout.strides, mask.shape);
  }
  // The heads of a position lie side by side, so that joining them is free.
  const Operand result = lowering.write(call.output(), real, {batch, position, head, feature});
  const simd::SoftmaxOptions softmax{
      .scale = static_cast<float>(call.attr<double>("scale")),
      .zero_if_masked = mask.defined() && call.attr<bool>("zero_masked_rows")};
  lowering.emit(
      launch(Attention{query, key, value, mask, result, softmax, call.attr<bool>("causal")}),
      {query, key, value, mask}, {result});
}

}  // namespace plait::cpu
