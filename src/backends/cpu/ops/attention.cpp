// Attention, one head at a time. The scores of a few queries are computed, normalised and consumed
// while they are in the cache, and never reach the arena. Hidden keys are skipped.
#include "ops/network/attention.hpp"

#include <array>
#include <cmath>
#include <cstring>

#include "backends/cpu/memory.hpp"
#include "backends/cpu/ops/panels.hpp"
#include "backends/cpu/simd/dots.hpp"
#include "backends/cpu/simd/normalize.hpp"
#include "backends/cpu/threads.hpp"
#include "ops/support.hpp"

namespace plait::cpu {
namespace {

/// Each task packs its head's keys and values, which costs as much as attending a dozen queries.
constexpr std::int64_t fewest_queries_in_a_task = 192;
constexpr std::int64_t most_queries_in_a_task = 4 * fewest_queries_in_a_task;
/// Tasks grow only once there are enough of them to keep a large machine busy.
constexpr std::int64_t enough_tasks = 16;
constexpr std::int64_t queries_at_once = 48;

enum Axis : std::uint8_t { batch, head, position, feature };

/// The smallest range that holds `start` and all of `ranges`. Empty ones do not count.
Range hull(std::span<const Range> ranges, Range start) {
  for (const Range& range : ranges) {
    if (range.size() == 0) continue;
    start = start.size() == 0
                ? range
                : Range{std::min(start.first, range.first), std::max(start.last, range.last)};
  }
  return start;
}

/// A mask of -10,000 or less hides its key, unless scores are huge or it hides all the others too.
constexpr float hidden_below = -2000;

/// What a row of the mask does. All heads that share the row share this.
struct MaskRow {
  /// The keys that remain without those that are hidden at either end, as by a written-out causal
  /// mask or a padding mask, and the highest shift among the others.
  Range kept;
  float highest_hidden;
  /// Whether the shifts of the kept keys are all zero.
  bool is_plain;
};

MaskRow survey_mask(const float* shifts, std::int64_t length) {
  MaskRow row{{0, length}, -HUGE_VALF, false};
  // A run of one value is found by comparing it with itself, shifted by one.
  const auto is_constant = [&](std::int64_t first, std::int64_t count) {
    return std::memcmp(shifts + first, shifts + first + 1, (count - 1) * sizeof(float)) == 0;
  };
  constexpr std::int64_t stride = 64;
  auto& [first, last] = row.kept;
  while (last > first && shifts[last - 1] < hidden_below) {
    row.highest_hidden = std::max(row.highest_hidden, shifts[last - 1]);
    last -= last - first >= stride && is_constant(last - stride, stride) ? stride : 1;
  }
  while (last > first && shifts[first] < hidden_below) {
    row.highest_hidden = std::max(row.highest_hidden, shifts[first]);
    first += last - first >= stride && is_constant(first, stride) ? stride : 1;
  }
  row.is_plain = last > first && shifts[first] == 0 && is_constant(first, last - first);
  return row;
}

struct Attention {
  Operand query;
  Operand key;
  Operand value;
  /// These two are contiguous along the keys.
  Operand mask;
  Operand filled;
  /// Room for a MaskRow for each row of the mask.
  Operand mask_rows;
  /// These three are the KeyBounds.
  Operand lengths;
  std::int64_t first_position;
  std::int64_t window;
  Operand result;
  float scale;
  bool causal;
  /// Whether the op has KeyBounds, and so need not read the values of hidden keys.
  bool is_bounded;
  bool zero_masked_rows;
  bool zero_nan_rows;

  /// A scale below 1 is applied before the matmul, so that no score overflows needlessly.
  bool scales_queries = std::abs(scale) < 1;
  std::int64_t block_rows = std::min(queries_at_once, query.shape[position]);
  std::int64_t length = key.shape[position];
  std::int64_t features = query.shape[feature];
  /// Few queries, as in decoding, read the keys and values where they lie, if their layout allows.
  bool has_few_queries = block_rows <= simd::best_gemm_kernel(simd::Words::floats).tile_rows;
  bool packs_keys = !has_few_queries || key.layout.strides[feature] != 1;
  std::vector<std::int64_t> query_rows = steps(block_rows, features);
  std::vector<std::int64_t> query_features = steps(features, 1);
  /// An odd number of cache lines keeps the rows of scores out of each other's cache sets.
  std::int64_t score_step = 16 * (ceil_div(length, 16) | 1);
  std::vector<std::int64_t> score_rows = steps(block_rows, score_step);
  std::vector<std::int64_t> score_columns = steps(length, 1);

  /// Some queries of one head.
  struct Task {
    Buffers buffers;
    std::int64_t sample;
    std::int64_t query_head;
    Range queries;
  };

  static std::vector<std::int64_t> steps(std::int64_t count, std::int64_t step) {
    return offsets_of({count}, {{step}});
  }

  void operator()(Buffers buffers) const {
    const std::int64_t queries = query.shape[position];
    const std::int64_t heads = query.shape[head];
    const std::int64_t parts = std::clamp(ceil_div(enough_tasks, query.shape[batch] * heads),
                                          ceil_div(queries, most_queries_in_a_task),
                                          ceil_div(queries, fewest_queries_in_a_task));
    if (mask.defined()) survey(buffers);
    parallel_for(query.shape[batch] * heads * parts, [&](std::int64_t i) {
      attend({buffers, i / parts / heads, i / parts % heads, part_of(queries, i % parts, parts)});
    });
  }

  void survey(Buffers buffers) const {
    const Shape& shape = mask.shape;
    const Strides& strides = mask.layout.strides;
    auto* const rows = reinterpret_cast<MaskRow*>(mask_rows.address(buffers));
    parallel_ranges(element_count(shape) / length, length / 4, [&](auto first, auto last) {
      for (std::int64_t i = first; i < last; ++i) {
        const std::int64_t matrix = i / shape[position];
        rows[i] = survey_mask(floats(mask, buffers) + (matrix / shape[head] * strides[batch]) +
                                  (matrix % shape[head] * strides[head]) +
                                  (i % shape[position] * strides[position]),
                              length);
      }
    });
  }

  [[nodiscard]] const MaskRow& mask_row(const Task& task, std::int64_t row) const {
    return *row_of<MaskRow>(mask_rows, task, row);
  }

  /// Null for an undefined operand.
  template <class T = float>
  [[nodiscard]] T* row_of(const Operand& x, const Task& task, std::int64_t row) const {
    if (!x.defined()) return nullptr;
    const Strides& strides = x.layout.strides;
    return reinterpret_cast<T*>(x.address(task.buffers)) + (task.sample * strides[batch]) +
           (task.query_head / (query.shape[head] / x.shape[head]) * strides[head]) +
           (row * strides[position]);
  }

  /// NaN counts as the largest. Without adjacent features it is not worth finding, and is infinite.
  [[nodiscard]] float largest_in(const Operand& x, const Task& task, Range rows) const {
    if (x.layout.strides[feature] != 1) return HUGE_VALF;
    return simd::largest_magnitude(
        {row_of(x, task, rows.first), rows.size(), x.layout.strides[position]}, x.shape[feature]);
  }

  /// Fills in the keys that each query has to weigh, and returns those whose values must be read.
  /// Empty means only the former. The others have a weight of zero, but 0 · NaN is NaN.
  Range find_keys(const Task& task, std::span<Range> visible) const {
    const Range live{0, lengths.defined() ? std::clamp<std::int64_t>(
                                                *row_of<std::int64_t>(lengths, task, 0), 0, length)
                                          : length};
    const std::int64_t origin =
        first_position >= 0 ? first_position : live.last - query.shape[position];
    bool is_masked_at_an_end = false;
    for (std::int64_t row = task.queries.first; Range & keys : visible) {
      keys.last = causal ? std::clamp<std::int64_t>(origin + row + 1, 0, live.last) : live.last;
      keys.first = window >= 0 ? std::clamp<std::int64_t>(origin + row - window, 0, keys.last) : 0;
      if (const float* shifts = row_of(mask, task, row++); shifts != nullptr && keys.size() > 0)
        is_masked_at_an_end |= std::min(shifts[keys.first], shifts[keys.last - 1]) < hidden_below;
    }
    if (has_few_queries || !(causal || is_masked_at_an_end) ||
        !std::isfinite(largest_in(value, task, live)))
      return is_bounded ? Range{} : live;
    if (!is_masked_at_an_end) return {};

    const float largest_score = largest_in(query, task, task.queries) *
                                largest_in(key, task, live) * static_cast<float>(features) *
                                std::abs(scale);
    for (std::int64_t row = task.queries.first; Range & keys : visible) {
      const MaskRow& survey = mask_row(task, row);
      const float* const shifts = row_of(mask, task, row++);
      const Range kept{std::max(keys.first, survey.kept.first),
                       std::min(keys.last, survey.kept.last)};
      // Some key must outweigh the hidden ones by more than exp() can span.
      if (survey.highest_hidden < hidden_below - (4 * largest_score) && kept.size() > 0 &&
          shifts[kept.last - 1] > hidden_below / 2)
        keys = kept;
    }
    return {};
  }

  /// A decoder's weights evict its cache, whose rows are too few for the processor to see them
  /// coming.
  static void prefetch_rows(const float* first, const Operand& x, std::int64_t count) {
    constexpr std::size_t most_bytes = 64 << 10;
    if (x.layout.strides[position] == x.shape[feature])
      prefetch(first, 0, std::min(byte_size(real, count * x.shape[feature]), most_bytes));
  }

  void attend(const Task& task) const {
    std::array<Range, most_queries_in_a_task> ranges;
    const std::span visible = std::span(ranges).first(task.queries.size());
    const Range needed = find_keys(task, visible);
    // The scores and the panels count keys from the first of these.
    const Range all = hull(visible, needed);
    const float* const first_key = row_of(key, task, all.first);
    const float* const first_value = row_of(value, task, all.first);
    if (has_few_queries) {
      prefetch_rows(first_key, key, all.size());
      prefetch_rows(first_value, value, all.size());
    }
    const Panels keys(features, std::max<std::int64_t>(all.size(), 1));
    Panels values(all.size(), value.shape[feature]);
    if (has_few_queries && value.layout.strides[feature] == 1)
      values.leave_unpacked(value.layout.strides[position], Panels::Reads::once);

    const std::int64_t key_floats = packs_keys ? keys.size() : 0;
    const std::int64_t value_floats = values.is_packed() ? values.size() : 0;
    float* packed_keys =
        thread_floats(key_floats + value_floats + (block_rows * (score_step + features)));
    float* packed_values = packed_keys + key_floats;
    float* scores = packed_values + value_floats;
    float* queries = scores + (block_rows * score_step);
    for (std::int64_t i = 0; packs_keys && all.size() > 0 && i < keys.count(); ++i)
      keys.pack(i, first_key, key.layout.strides[feature], key.layout.strides[position],
                packed_keys);
    for (std::int64_t i = 0; values.is_packed() && i < values.count(); ++i)
      values.pack(i, first_value, value.layout.strides[position], value.layout.strides[feature],
                  packed_values);

    for (std::int64_t done = 0; done < task.queries.size(); done += block_rows) {
      const std::int64_t first = task.queries.first + done;
      const std::int64_t rows = std::min(block_rows, task.queries.last - first);
      const Range block = hull(visible.subspan(done, rows), needed);
      if (block.size() == 0) {
        for (std::int64_t row = first; row < first + rows; ++row)
          std::fill_n(row_of(result, task, row), value.shape[feature], 0.0F);
        continue;
      }
      const Range terms{block.first - all.first, block.last - all.first};
      for (std::int64_t row = 0; row < rows; ++row)
        copy_query(row_of(query, task, first + row), queries + (row * features));
      for (std::int64_t i = 0; packs_keys && i < keys.count(); ++i) {
        if (keys.first_column(i) < terms.last && keys.first_column(i + 1) > terms.first) {
          keys.multiply(i, {queries, query_rows.data(), query_features.data(), packed_keys, scores,
                            score_step, rows});
        }
      }
      if (!packs_keys) {
        simd::dot_products({queries, rows, features},
                           {first_key, all.size(), key.layout.strides[position]}, features, scores,
                           score_step);
      }
      for (std::int64_t row = 0; row < rows; ++row) {
        weigh(task, first + row, visible[done + row], block,
              scores + (row * score_step) + terms.first);
      }
      for (std::int64_t i = 0; i < values.count(); ++i) {
        values.multiply(i,
                        {scores, score_rows.data(), score_columns.data(),
                         values.is_packed() ? packed_values : first_value,
                         row_of(result, task, first), result.layout.strides[position], rows},
                        terms);
      }
    }
  }

  /// Turns one query's scores for the keys `block` into weights, which are zero beyond `keys`.
  void weigh(const Task& task, std::int64_t row, Range keys, Range block, float* scores) const {
    if (keys.size() == 0) keys = {block.first, block.first};
    float* const line = scores + (keys.first - block.first);
    if (filled.defined()) {
      std::transform(line, line + keys.size(), row_of<std::byte>(filled, task, row) + keys.first,
                     line,
                     [](float score, std::byte flag) { return flag != std::byte{} ? 0 : score; });
    }
    const auto is_plain = [&](const MaskRow& survey) {
      return survey.is_plain && keys.first >= survey.kept.first && keys.last <= survey.kept.last;
    };
    const bool is_shifted = mask.defined() && !is_plain(mask_row(task, row));
    simd::softmax(line, line, keys.size(),
                  {scales_queries ? 1 : scale,
                   is_shifted ? row_of(mask, task, row) + keys.first : nullptr, zero_masked_rows});
    // One NaN makes all weights NaN.
    const bool is_zero = zero_nan_rows && keys.size() > 0 && std::isnan(line[0]);
    std::fill(scores, line, 0.0F);
    std::fill(is_zero ? line : line + keys.size(), scores + block.size(), 0.0F);
  }

  void copy_query(const float* source, float* destination) const {
    const float factor = scales_queries ? scale : 1;
    const std::int64_t step = query.layout.strides[feature];
    for (std::int64_t i = 0; i < features; ++i) destination[i] = source[i * step] * factor;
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
  Operand mask_rows;
  if (mask.defined()) {
    const Shape rows{mask.shape[batch], mask.shape[head], mask.shape[position], 1};
    mask_rows = lowering.scratch({element_count(rows), sizeof(MaskRow)}, DType::uint8);
    mask_rows.shape = rows;
    mask_rows.layout.strides = broadcast_strides(rows, dense_strides(rows), rows);
  }
  const Operand filled = read_mask(in.filled, DType::bool_, lowering);
  const Operand lengths = read_mask(in.bounds.lengths, DType::int64, lowering);
  // The heads of a position lie side by side, so that merging them needs no copy.
  const Operand result = lowering.write(call.output(), real, {batch, position, head, feature});
  lowering.emit(
      launch(Attention{query, key, value, mask, filled, mask_rows, lengths, in.bounds.offset,
                       in.bounds.window, result, static_cast<float>(call.attr<double>("scale")),
                       call.attr<bool>("causal"), call.has("offset"), in.zeroes_masked_rows,
                       call.attr<bool>("zero_nan_rows")}),
      {query, key, value, mask, filled, lengths}, {result, mask_rows});
}

}  // namespace plait::cpu
