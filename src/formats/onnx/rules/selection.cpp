// Ops whose results have sizes that depend on the elements of their inputs.
#include <cmath>
#include <optional>

#include "formats/onnx/rules/families.hpp"
#include "ops/records.hpp"

namespace plait::onnx {
namespace {

/// Without an axis, these ops work on the flattened input.
Tensor flattened_unless_along_axis(const Node& n) {
  return n.has("axis") ? n.input(0) : flatten(n.input(0));
}

Tensor compressed(const Node& n) {
  return take(flattened_unless_along_axis(n), squeeze(nonzero_table(n.input(1)), 0),
              n.attr("axis", 0));
}

/// For each row of a matrix, how many distinct rows are smaller. NaNs are equal, and sort last.
template <class T>
Integers ranks_of_rows(const Tensor& matrix) {
  const std::vector<T> elements = matrix.to_vector<T>();
  const std::int64_t width = matrix.shape(1);
  const auto row = [&](std::int64_t i) { return std::span(elements).subspan(i * width, width); };
  const auto before = [&](std::int64_t i, std::int64_t j) {
    return std::ranges::lexicographical_compare(
        row(i), row(j), [](T a, T b) { return a < b || (!std::isnan(a) && std::isnan(b)); });
  };
  Integers order = axes_between(0, matrix.shape(0));
  std::ranges::sort(order, before);
  Integers ranks(order.size());
  for (std::size_t i = 1; i < order.size(); ++i) {
    ranks[order[i]] = ranks[order[i - 1]] + (before(order[i - 1], order[i]) ? 1 : 0);
  }
  return ranks;
}

/// The same groups, numbered in the order in which they first occur.
Integers by_first_occurrence(Integers groups) {
  Integers numbers(groups.size(), -1);
  std::int64_t count = 0;
  for (std::int64_t& group : groups) {
    if (numbers[group] < 0) numbers[group] = count++;
    group = numbers[group];
  }
  return groups;
}

/// The unique slices, the index of the first occurrence of each, the inverse indices, and the
/// counts.
Tensors unique_slices(const Node& n) {
  const Tensor x = flattened_unless_along_axis(n);
  const int axis = normalize_axis(n.attr("axis", 0), x.ndim());
  const Tensor rows = flatten(transpose(expand_dims(x, {0, -1}), 0, axis + 1), 1);
  Integers groups;
  with_wide_type(x.dtype(), [&]<class T>(T) { groups = ranks_of_rows<T>(rows); });
  if (!n.attr("sorted", true)) groups = by_first_occurrence(std::move(groups));

  Integers counts(groups.empty() ? 0 : std::ranges::max(groups) + 1);
  Integers firsts(counts.size());
  for (std::int64_t i = 0; i < std::ssize(groups); ++i) {
    if (counts[groups[i]]++ == 0) firsts[groups[i]] = i;
  }
  return {take(x, tensor(firsts), axis), tensor(firsts), tensor(groups), tensor(counts)};
}

/// The arithmetic is float32, since rounding decides the outcome when an IoU is at the threshold.
struct Box {
  /// From two opposite corners, or from a centre and two sizes.
  Box(const float* given, bool centred) {
    for (const int axis : {0, 1}) {
      const float a = given[axis];
      const float b = given[axis + 2];
      low[axis] = centred ? a - (b / 2) : std::min(a, b);
      high[axis] = centred ? a + (b / 2) : std::max(a, b);
      area *= high[axis] - low[axis];
    }
  }

  /// Whether the intersection over union exceeds `threshold`.
  [[nodiscard]] bool overlaps(const Box& other, float threshold) const {
    const auto common = [&](int axis) {
      return std::min(high[axis], other.high[axis]) - std::max(low[axis], other.low[axis]);
    };
    if (std::min(common(0), common(1)) <= 0) return false;
    const float intersection = common(0) * common(1);
    return intersection / (area + other.area - intersection) > threshold;
  }

  std::array<float, 2> low{};
  std::array<float, 2> high{};
  float area = 1;
};

template <class T>
std::optional<T> optional_number(const Node& n, std::size_t i) {
  if (!n.has_input(i) || n.input(i).size() == 0) return std::nullopt;
  return n.input(i).item<T>();
}

/// The boxes that no better box suppresses, the best first. Among equal scores the earlier box
/// wins.
Integers survivors(std::span<const Box> boxes, const float* scores, std::int64_t max_boxes,
                   float iou_threshold, std::optional<float> threshold) {
  // A heap sorts only as many boxes as it takes to find `max_boxes`.
  std::vector<std::pair<float, std::int64_t>> heap;
  for (std::int64_t i = 0; i < std::ssize(boxes); ++i) {
    if (threshold ? scores[i] > *threshold : !std::isnan(scores[i]))
      heap.emplace_back(scores[i], -i);
  }
  std::ranges::make_heap(heap);
  Integers indices;
  std::vector<Box> kept;
  for (; !heap.empty() && std::ssize(kept) < max_boxes; heap.pop_back()) {
    std::ranges::pop_heap(heap);
    const std::int64_t i = -heap.back().second;
    const auto suppresses = [&](const Box& better) {
      return better.overlaps(boxes[i], iou_threshold);
    };
    if (std::ranges::any_of(kept, suppresses)) continue;
    indices.push_back(i);
    kept.push_back(boxes[i]);
  }
  return indices;
}

/// A row of (image, class, box) for each box that is kept.
Tensor non_max_suppression(const Node& n) {
  const Shape& shape = n.input(1).shape();
  if (shape.size() != 3 || n.input(0).shape() != Shape{shape[0], shape[2], 4}) {
    fail("the boxes {} and the scores {} must be [batch, boxes, 4] and [batch, classes, boxes]",
         to_string(n.input(0).shape()), to_string(shape));
  }
  const std::int64_t max_boxes = optional_number<std::int64_t>(n, 2).value_or(0);
  const float iou_threshold = optional_number<float>(n, 3).value_or(0);
  const std::optional<float> threshold = optional_number<float>(n, 4);
  if (iou_threshold < 0 || iou_threshold > 1)
    fail("iou_threshold must be from 0 to 1, not {}", iou_threshold);
  const bool centred = n.attr("center_point_box", false);
  const std::vector<float> coordinates = n.input(0).to_vector<float>();
  const std::vector<float> scores = n.input(1).to_vector<float>();
  std::vector<Box> boxes;
  for (std::size_t i = 0; i < coordinates.size(); i += 4)
    boxes.emplace_back(&coordinates[i], centred);

  Integers rows;
  for (std::int64_t start = 0; start < std::ssize(scores); start += shape[2]) {
    const std::int64_t image = start / shape[2] / shape[1];
    const std::int64_t label = start / shape[2] % shape[1];
    const auto candidates = std::span(boxes).subspan(image * shape[2], shape[2]);
    for (const std::int64_t box :
         survivors(candidates, &scores[start], max_boxes, iou_threshold, threshold))
      rows.insert(rows.end(), {image, label, box});
  }
  return tensor(rows, {std::ssize(rows) / 3, 3});
}

}  // namespace

Rules selection_rules() {
  return {
      {"NonZero",
       {.settings = all_inputs},
       [](const Node& n) { return nonzero_table(n.input(0)); }},
      {"Compress", "axis", compressed},
      {"Unique",
       {.attributes = "axis sorted",
        .needs = Needs::elements,
        .outputs = 4,
        .type = values_and_indices},
       unique_slices},
      {"NonMaxSuppression",
       {.attributes = "center_point_box=0|1",
        .needs = Needs::elements,
        .settings = all_inputs,
        .type = gives<DType::int64>},
       non_max_suppression},
  };
}

}  // namespace plait::onnx
