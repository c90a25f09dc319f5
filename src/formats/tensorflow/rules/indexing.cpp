// Ops that read or write at positions given by indices.
#include "plait/indexing.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "formats/common/limits.hpp"
#include "formats/common/open_sizes.hpp"
#include "formats/tensorflow/rule.hpp"
#include "ops/indexing/rows.hpp"
#include "ops/records.hpp"

namespace plait::tensorflow {
namespace {

/// Inputs 1 to 3 hold an entry for each part of a subscript, and the masks say what kind it is.
Subscript subscript_of(N n) {
  const Shape begin = n.integers(1);
  const Shape end = n.integers(2);
  const Shape strides = n.integers(3);
  if (begin.size() != end.size() || begin.size() != strides.size() || begin.size() > 32)
    fail("its bounds and strides differ in length, or are too long");
  Subscript subscript;
  for (std::size_t i = 0; i < begin.size(); ++i) {
    const auto is = [&](const char* mask) {
      return ((static_cast<unsigned>(n.number(mask)) >> i) & 1U) != 0;
    };
    const auto bound = [&](const char* mask, std::int64_t value) {
      return is(mask) ? std::nullopt : std::optional<TensorLike>(value);
    };
    if (is("ellipsis_mask")) {
      subscript.emplace_back(ellipsis);
    } else if (is("new_axis_mask")) {
      subscript.emplace_back(newaxis);
    } else if (is("shrink_axis_mask")) {
      subscript.emplace_back(begin[i]);
    } else {
      subscript.emplace_back(
          Slice{bound("begin_mask", begin[i]), bound("end_mask", end[i]), strides[i]});
    }
  }
  return subscript;
}

Outputs sliced(N n) {
  const Tensor begin = astype(n[1], DType::int64);
  return slice(n[0], begin, where(n[2] < 0, open_end, begin + n[2]));
}

Tensor shaped(const Tensor& x, std::initializer_list<std::span<const std::int64_t>> parts) {
  Shape shape;
  for (const auto part : parts) shape.insert(shape.end(), part.begin(), part.end());
  return reshape(x, shape);
}

bool is_plain_gather(N n) { return n.number("batch_dims") == 0 || can_run_now(n.inputs); }

Outputs gathered(N n) {
  const int given = n.number("batch_dims");
  if (given == 0) return take(n[0], n[1], n.inputs.size() > 2 ? n.axis(2) : 0);
  const int batch = given < 0 ? given + n[1].ndim() : given;
  const int axis = normalize_axis(n.inputs.size() > 2 ? n.axis(2) : batch, n[0].ndim());
  if (batch < 0 || batch > std::min(axis, n[1].ndim())) fail("batch_dims cannot be {}", given);
  const std::span table = n[0].shape();
  const std::span picks = n[1].shape();
  Shape places(table.size(), 1);
  std::ranges::copy(picks.first(batch), places.begin());
  places[axis] = element_count({picks.begin() + batch, picks.end()});
  return shaped(take_along_axis(n[0], reshape(n[1], places), axis),
                {table.first(axis), picks.subspan(batch), table.subspan(axis + 1)});
}

/// Flattens the leading axes of x that `indices` addresses into one. Returns that tensor, and the
/// flat indices into it.
std::pair<Tensor, Tensor> as_rows(const Tensor& x, const Tensor& indices) {
  const std::int64_t depth = indices.shape(-1);
  if (depth > x.ndim())
    fail("an index has {} numbers, but the tensor has {} axes", depth, x.ndim());
  const Shape leading(x.shape().begin(), x.shape().begin() + depth);
  return {shaped(x, {Shape{element_count(leading)}, std::span(x.shape()).subspan(depth)}),
          sum(indices * tensor(dense_strides(leading), {depth}, {.device = home_of(indices)}), -1)};
}

template <Tensor (*scatter)(const Tensor&, const Tensor&, const Tensor&)>
Tensor scattered(const Tensor& x, const Tensor& indices, const Tensor& updates) {
  const auto [rows, places] = as_rows(x, indices);
  return reshape(scatter(rows, places, updates), x.shape());
}

Tensor zeros_of(const Tensor& model, const Shape& shape) {
  return broadcast_to(scalar_tensor(0, model.dtype()), shape).to(home_of(model));
}

/// A negative id drops its row.
Tensor segment_sums(const Tensor& x, const Tensor& ids, std::int64_t count) {
  if (count < 0 || count == open_end) fail("there cannot be {} segments", count);
  Shape shape{count + 1};
  shape.insert(shape.end(), x.shape().begin() + std::min(ids.ndim(), x.ndim()), x.shape().end());
  return slice(add_rows(zeros_of(x, shape), where(ids < 0, count, ids), x), 0, count);
}

Outputs encoded(N n) {
  const int axis = n.number("axis", -1);
  const int rank = n[0].ndim() + 1;
  return where(expand_dims(n[0], axis) == along(axis, rank, arange(n[1])), n[2], n[3]);
}

Outputs reversed_sequences(N n) {
  const int axis = n.number("seq_dim");
  const Tensor lengths = along(n.number("batch_dim"), n[0].ndim(), n[1]);
  const Tensor positions = positions_along(n[0], axis);
  return take_along_axis(n[0], where(positions < lengths, lengths - 1 - positions, positions),
                         axis);
}

Outputs picked_with_places(N n, const Shape& kept, const Shape& places) {
  return {take(n[0], host_vector(kept, DType::int64).to(n[0].device())),
          host_vector(places, n.dtype("out_idx", DType::int32))};
}

Outputs unique(N n) {
  std::map<long double, std::int64_t> seen;
  Shape firsts;
  Shape places;
  const auto note = [&](const auto& values) {
    for (const auto value : values) {
      // NaN equals nothing, and has no place in an order.
      const std::int64_t next = std::ssize(firsts);
      const std::int64_t place =
          std::isnan(value) ? next : seen.try_emplace(value, next).first->second;
      if (place == next) firsts.push_back(std::ssize(places));
      places.push_back(place);
    }
  };
  is_floating(n[0].dtype()) ? note(n[0].to_vector<double>()) : note(n.integers(0));
  return picked_with_places(n, firsts, places);
}

Outputs difference(N n) {
  const std::vector<double> values = n[0].to_vector<double>();
  std::vector<double> others = n[1].to_vector<double>();
  std::erase_if(others, [](double other) { return std::isnan(other); });
  const std::set<double> dropped(others.begin(), others.end());
  Shape kept = axes_between(0, std::ssize(values));
  std::erase_if(
      kept, [&](std::int64_t i) { return !std::isnan(values[i]) && dropped.contains(values[i]); });
  return picked_with_places(n, kept, kept);
}

}  // namespace

Rules indexing_rules() {
  return {
      {"Slice", sliced},
      {"StridedSlice", [](N n) -> Outputs { return index(n[0], subscript_of(n)); }, Needs::ranks,
       reads(1, 2, 3)},
      {"StridedSliceGrad",
       [](N n) -> Outputs {
         return index_put(zeros_of(n[4], n.integers(0)), subscript_of(n), n[4]);
       },
       Needs::shapes, reads(0, 1, 2, 3)},
      {"TensorStridedSliceUpdate",
       [](N n) -> Outputs { return index_put(n[0], subscript_of(n), n[4]); }, Needs::shapes,
       reads(1, 2, 3)},
      {"Gather GatherV2 ResourceGather", gathered, is_plain_gather, reads(2), "output"},
      {"GatherNd ResourceGatherNd",
       [](N n) -> Outputs {
         const auto [rows, places] = as_rows(n[0], n[1]);
         return take(rows, places);
       },
       Needs::shapes, reads(), "output"},
      {"ScatterNd",
       [](N n) -> Outputs {
         return scattered<add_rows>(zeros_of(n[1], n.integers(2)), n[0], n[1]);
       },
       Needs::shapes, reads(2)},
      {"TensorScatterAdd", [](N n) -> Outputs { return scattered<add_rows>(n[0], n[1], n[2]); },
       Needs::shapes},
      {"TensorScatterSub", [](N n) -> Outputs { return scattered<add_rows>(n[0], n[1], -n[2]); },
       Needs::shapes},
      {"TensorScatterUpdate", [](N n) -> Outputs { return scattered<put_rows>(n[0], n[1], n[2]); },
       Needs::shapes},
      {"UnsortedSegmentSum", [](N n) -> Outputs { return segment_sums(n[0], n[1], n.integer(2)); },
       Needs::shapes, reads(2)},
      {"SegmentSum",
       [](N n) -> Outputs {
         const std::int64_t last = n[1].size() > 0 ? n.integers(1).back() : -1;
         return segment_sums(n[0], n[1], std::min(last, open_end - 1) + 1);
       },
       Needs::shapes, reads(1)},
      {"DynamicPartition",
       [](N n) -> Outputs {
         return dynamic_partition(n[0], n[1],
                                  checked_count("num_partitions", n.number("num_partitions")));
       }},
      {"DynamicStitch ParallelDynamicStitch",
       [](N n) -> Outputs {
         const int count = static_cast<int>(n.inputs.size() / 2);
         return dynamic_stitch(n.between(0, count), n.between(count, 0));
       }},
      {"OneHot", encoded, Needs::ranks, reads(1)},
      {"Where", [](N n) -> Outputs { return matrix_transpose(nonzero_table(n[0])); }},
      {"ReverseSequence", reversed_sequences, Needs::shapes},
      {"InvertPermutation", [](N n) -> Outputs { return astype(argsort(n[0]), n[0].dtype()); }},
      {"Unique", unique, Needs::nothing, reads(0), "y idx:out_idx=int32"},
      {"ListDiff", difference, Needs::nothing, reads(0, 1), "out idx:out_idx=int32"},
  };
}

}  // namespace plait::tensorflow
