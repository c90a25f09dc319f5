#include "compiler/padding/rules.hpp"

#include <algorithm>
#include <map>

#include "compiler/passes/pattern.hpp"
#include "ops/indexing/checks.hpp"
#include "ops/network/attention.hpp"
#include "ops/network/grouped_attention.hpp"
#include "ops/records.hpp"
#include "ops/support.hpp"

namespace plait {
namespace {

using PadRule = Tensor (*)(const RangedCall&);

/// For an op that never moves an element along the growing axis, or only towards its end.
Tensor as_it_is(const RangedCall& call) {
  Tensors nodes;
  for (const Ranged& x : call.inputs) nodes.push_back(x.node);
  return reapply(call.highest.output(), std::move(nodes));
}

/// The same, for an op whose attributes are no sizes.
Tensor pointwise(const RangedCall& call) {
  if (!same_attributes(call.lowest, call.highest)) fail("its attributes depend on the length");
  return as_it_is(call);
}

Tensor pad_reshape(const RangedCall& call) {
  return reshape_ranged(call.inputs[0], call.lowest.output().shape(), call.highest.output().shape(),
                        call.length)
      .node;
}

Tensor pad_slice(const RangedCall& call) {
  const Shape& axes = call.highest.ints("axes");
  if (axes != call.lowest.ints("axes") || call.highest.ints("steps") != call.lowest.ints("steps"))
    fail("its axes or steps depend on the length");
  Tensor x = call.inputs[0].node;
  for (std::size_t i = 0; i < call.highest.ints("starts").size(); ++i) {
    const int axis = normalize_axis(axes.empty() ? static_cast<int>(i) : axes[i], x.ndim());
    // A bound is affine unless it changes sign, or is clamped at only one end of the range.
    const auto resolved = [&](std::string_view name) {
      const auto at = [&](const Call& end) {
        const std::int64_t size = end.shape(0)[axis];
        const std::int64_t given = end.ints(name)[i];
        const std::int64_t bound = given < 0 ? given + size : given;
        return std::pair(std::clamp<std::int64_t>(bound, 0, size),
                         std::tuple(given < 0, bound<0, bound> size));
      };
      const auto [lowest, lowest_case] = at(call.lowest);
      const auto [highest, highest_case] = at(call.highest);
      if (lowest_case != highest_case) fail("a bound is clamped for only some lengths");
      return std::pair(lowest, highest);
    };
    const auto [lowest_start, start] = resolved("starts");
    const auto [lowest_stop, stop] = resolved("stops");
    const std::int64_t step =
        call.highest.ints("steps").empty() ? 1 : call.highest.ints("steps")[i];
    if (step != 1 && (lowest_start != start || lowest_stop != stop || call.inputs[0].axis == axis))
      fail("it takes steps along a growing axis");
    if (lowest_start == start) {
      x = slice(x, call.highest.ints("starts")[i], call.highest.ints("stops")[i],
                {.axes = axis, .steps = step});
    } else {
      const Tensor places = call.length.between(lowest_start, start) + arange(stop - start);
      x = take(x, minimum(places, x.shape(axis) - 1), axis);
    }
  }
  return x;
}

Tensor append(const RangedCall& call, const Ranged& cache, const Ranged& update) {
  const int axis = call.highest.axis();
  if (cache.axis != axis || update.grows()) fail("it joins several growing parts");
  return apply(unchecked_put_op,
               {call.with_room(cache, update.node.shape(axis)),
                call.length.live_size(cache) + positions_along(update.node, axis), update.node},
               {{"axis", axis}});
}

Tensor pad_concat(const RangedCall& call) {
  const auto moves_the_rest = [&](const Ranged& x) { return x.axis == call.highest.axis(); };
  if (std::none_of(call.inputs.begin(), call.inputs.end() - 1, moves_the_rest))
    return pointwise(call);
  if (call.inputs.size() != 2) fail("it appends several parts");
  return append(call, call.inputs[0], call.inputs[1]);
}

/// It is an append if every sample's update starts at the end of the cache, which is checked.
Tensor pad_cache_update(const RangedCall& call) {
  const Ranged& cache = call.inputs[0];
  const int axis = call.highest.axis();
  for (const Call& end : {call.lowest, call.highest}) {
    Shape joined = end.shape(1);
    joined[axis] += end.shape(0)[axis];
    if (joined != end.output().shape() || !cache.grows()) fail("it is no append");
  }
  call.checks.push_back(checked_indices(call.inputs[2].node - call.length.live_size(cache), 1));
  return append(call, cache, call.inputs[1]);
}

/// Indices into an axis of `size` live elements and `capacity` in all. Those beyond the live
/// elements fail the check of that capacity, and those in the padding of `indices` pass it.
Tensor live_indices(const RangedCall& call, const Ranged& indices, const Tensor& size,
                    std::int64_t capacity, bool wraps) {
  Tensor places = astype(indices.node, DType::int64);
  if (wraps) places = where(places < 0, places + size, places);
  return call.length.fill_padding(
      indices, where(logical_and(places >= 0, places < size), places, capacity), 0);
}

Tensor pad_gather(const RangedCall& call) {
  const int axis = call.highest.axis();
  const std::int64_t capacity = call.highest.shape(0)[axis];
  const Tensor size = call.length.between(call.lowest.shape(0)[axis], capacity);
  return reapply(call.highest.output(),
                 {call.inputs[0].node,
                  live_indices(call, call.inputs[1], size, capacity, wraps_indices(call.highest))});
}

Tensor pad_index_check(const RangedCall& call) {
  const auto capacity = call.highest.attr<std::int64_t>("count");
  const auto lowest = call.lowest.attr<std::int64_t>("count");
  if (lowest > capacity) fail("its count shrinks");
  return checked_indices(
      live_indices(call, call.inputs[0], call.length.between(lowest, capacity), capacity, false),
      capacity);
}

Tensor pad_reduction(const RangedCall& call) {
  const Ranged& x = call.inputs[0];
  if (!x.grows() || std::ranges::count(call.highest.axes(), x.axis) == 0) return pointwise(call);
  const Scalar neutral = identity_of(call.highest.attr<Reducer>("reducer"), x.node.dtype());
  return reapply(call.highest.output(), {call.length.fill_padding(x, x.node, neutral)});
}

Tensor live_keys(const RangedCall& call, const Ranged& keys) {
  return reshape(call.length.live_size(keys), {1, 1, 1, 1});
}

/// `attention` has four axes, and padded keys like `keys`.
Tensor with_live_keys(const RangedCall& call, const Tensor& attention, const Ranged& keys) {
  Attributes attributes = attention.node().attributes;
  std::ranges::find(attributes, "zero_masked_rows", &Attribute::name)->value =
      Shape{AttentionInputs(Call(attention)).zeroes_masked_rows ? 1 : 0};
  return bounded_attention(attention.node().inputs, std::move(attributes), {live_keys(call, keys)});
}

void require_growing_keys(const RangedCall& call) {
  const Ranged& keys = call.inputs[1];
  if (call.inputs[0].grows() || keys.node.ndim() != 4 || keys.axis != 2)
    fail("more than its keys grow");
}

Tensor pad_attention(const RangedCall& call) {
  require_growing_keys(call);
  return with_live_keys(call, pointwise(call), call.inputs[1]);
}

Tensor pad_grouped_attention(const RangedCall& call) {
  require_growing_keys(call);
  const Tensor plain = as_it_is(call);
  GroupedAttentionOptions options = grouped_options_of(Call(plain));
  const std::int64_t lowest_offset = grouped_options_of(call.lowest).query_offset;
  const Tensor live = live_keys(call, call.inputs[1]);
  const auto past_at = [](const Call& end) { return end.shape(1)[2] - end.shape(0)[2]; };
  if (lowest_offset != options.query_offset) {
    if (options.key_lengths.defined() || lowest_offset != past_at(call.lowest) ||
        options.query_offset != past_at(call.highest))
      fail("its queries are not the last keys");
    options.query_offset = -1;
  }
  options.key_lengths = options.key_lengths.defined() ? minimum(options.key_lengths, live) : live;
  Tensor bounded =
      as_bounded_attention(input_of(plain, 0), input_of(plain, 1), input_of(plain, 2), options);
  if (!bounded.defined()) fail("it has options that no kernel has");
  return bounded;
}

/// Only the two matmuls of attention may be padded. Others would be slow, or sum the padding.
Tensor pad_matmul(const RangedCall& call) {
  const Ranged& a = call.inputs[0];
  const Ranged& b = call.inputs[1];
  if (!a.grows() && b.axis == b.node.ndim() - 1) return as_it_is(call);
  const bool weighs_values = a.counts_padding && a.axis == a.node.ndim() - 1 && !b.counts_padding;
  const Tensor raised = weighs_values ? raise_attention(as_it_is(call)) : Tensor();
  if (!raised.defined()) fail("it is no part of attention over growing keys");
  const Tensor& attention = is_op(raised, attention_op) ? raised : input_of(raised, 0);
  return reshape(with_live_keys(call, attention, b), raised.shape());
}

PadRule pad_rule_for(const Op& op) {
  static const std::map<const Op*, PadRule> rules{
      {&astype_op, pointwise},
      {&bitcast_op, pointwise},
      {&copy_op, pointwise},
      {&permute_op, pointwise},
      {&softmax_op, pointwise},
      {&cumulative_sum_op, pointwise},
      {&broadcast_op, as_it_is},
      {&reshape_op, pad_reshape},
      {&slice_op, pad_slice},
      {&concat_op, pad_concat},
      {&update_cache_op, pad_cache_update},
      {&gather_op, pad_gather},
      {&checked_indices_op, pad_index_check},
      {&reduce_op, pad_reduction},
      {&matmul_op, pad_matmul},
      {&attention_op, pad_attention},
      {&grouped_attention_op, pad_grouped_attention},
  };
  if (op.is_scalar() || op.view == same_layout) return pointwise;
  if (!rules.contains(&op)) fail("it has no rule for padding");
  return rules.at(&op);
}

}  // namespace

bool same_attributes(const Call& lowest, const Call& highest) {
  const auto key_of = [](const Call& call) {
    return (Key() << call.output().node().attributes).str();
  };
  return key_of(lowest) == key_of(highest);
}

Ranged reshape_ranged(const Ranged& x, const Shape& lowest, const Shape& highest,
                      const RunTimeLength& length) {
  Ranged result(reshape(x.node, highest), lowest);
  // Each is a matrix with a fixed number of rows, whose padding is at the end of each.
  const auto rows_of = [](const Ranged& y) {
    return element_count({y.lowest_shape.begin(), y.lowest_shape.begin() + y.axis.value_or(0)});
  };
  if (x.node.size() == 0 || rows_of(x) == rows_of(result)) return result;
  const auto live_columns = [&](std::int64_t rows) {
    return length.between(element_count(lowest) / rows, x.node.size() / rows);
  };
  const std::int64_t rows = rows_of(result);
  const Tensor ranks =
      (expand_dims(arange(rows), 1) * live_columns(rows)) + arange(x.node.size() / rows);
  const Tensor columns = live_columns(rows_of(x));
  const Tensor places =
      (floor_divide(ranks, columns) * (x.node.size() / rows_of(x))) + remainder(ranks, columns);
  result.node = reshape(take(flatten(x.node), minimum(places, x.node.size() - 1)), highest);
  return result;
}

Ranged pad_call(const RangedCall& call) try {
  const Op& op = *call.highest.output().node().op;
  const PadRule rule = pad_rule_for(op);
  const bool inherits = std::ranges::any_of(call.inputs, &Ranged::counts_padding);
  const bool passes_it_on = op.is_scalar() || &op == &astype_op || op.view == same_layout;
  if (inherits && !passes_it_on && (&op != &matmul_op || !call.inputs[0].counts_padding))
    fail("it reads a softmax over the growing axis");

  Ranged result(rule(call), call.lowest.output().shape());
  if (result.node.shape() != call.highest.output().shape()) fail("padding changes its shape");
  if (result.grows()) std::ignore = call.length.growth_of(result);
  result.counts_padding =
      (inherits && passes_it_on) || (&op == &softmax_op && result.axis == call.highest.axis());
  return result;
} catch (const Error& error) {
  fail("{}: {}", call.highest.output().node().op->name, error.what());
}

}  // namespace plait
