// TOSA has nothing wider than int32 and float32.
#include <limits>

#include "core/support/names.hpp"
#include "formats/tosa/rules.hpp"
#include "ops/records.hpp"
#include "ops/support.hpp"

namespace plait::tosa {
namespace {

/// Whether a tensor may hold elements that were clamped from below, or from above, the 32-bit
/// range.
struct Excess {
  bool below = false;
  bool above = false;

  explicit operator bool() const { return below || above; }
};

template <class Narrow>
Excess excess_over(const Tensor& constant) {
  const Tensor x = astype(constant, DType::float64);
  const auto has = [&](const Tensor& found) {
    return any(logical_and(found, isfinite(x))).item<bool>();
  };
  return {has(x < double{std::numeric_limits<Narrow>::lowest()}),
          has(x > double{std::numeric_limits<Narrow>::max()})};
}

Excess excess_of(const Tensor& constant) {
  if (bit_width(constant.dtype()) < 64) return {};
  return is_floating(constant.dtype()) ? excess_over<float>(constant)
                                       : excess_over<std::int32_t>(constant);
}

[[noreturn]] void refuse(const Tensor& x) {
  const Origin* origin = x.node().origin.get();
  fail("it needs a constant beyond the range of int32 or float32, and TOSA has nothing wider{}",
       origin != nullptr ? fmt::format(", in \"{}\"", origin->name) : "");
}

Excess excess_after(const Call& call, const NodeMap<Excess>& known) {
  Excess some;
  Excess all{true, true};
  int count = 0;
  for (const Tensor& input : call.inputs()) {
    const Excess each = known.at(&input.node());
    some = {some.below || each.below, some.above || each.above};
    all = {all.below && each.below, all.above && each.above};
    count += each ? 1 : 0;
  }
  if (!some) return {};
  const Op& op = *call.output().node().op;
  if (op.view != nullptr || is_among(op.name, {"where", "pad", "concat", "take_along_axis"}))
    return some;
  if (&op == &maximum_op) return {all.below, some.above};
  if (&op == &minimum_op) return {some.below, all.above};
  if (count == 1 && is_among(op.name, {"less", "less_equal", "equal", "not_equal"})) return {};
  if (&op == &reduce_op && !call.input(0).node().has_data()) {
    if (call.attr<Reducer>("reducer") == Reducer::max) return {false, some.above};
    if (call.attr<Reducer>("reducer") == Reducer::min) return {some.below, false};
  }
  refuse(call.output());
}

}  // namespace

void require_narrow_constants(const Dag& graph) {
  NodeMap<Excess> known;
  for (const Tensor& x : topological_order(graph.outputs)) {
    Excess excess;
    if (x.node().has_data()) {
      excess = excess_of(x);
    } else if (x.node().op != nullptr) {
      excess = excess_after(Call(x), known);
    }
    known[&x.node()] = excess;
  }
  for (const Tensor& y : graph.outputs) {
    if (known.at(&y.node())) refuse(y);
  }
}

}  // namespace plait::tosa
