#include "formats/tosa/rules.hpp"

#include <fmt/format.h>

#include <array>
#include <limits>
#include <map>

#include "compiler/passes/pattern.hpp"
#include "core/support/mlir.hpp"
#include "ops/support.hpp"

namespace plait::tosa {
namespace {

Scalar number_in(const TosaValue& x) { return uniform_value(x.constant).value(); }

TosaValue by_name(Function& f, const Call& call, const Values& x) {
  return f.elementwise(call.output().node().op->name, x);
}

/// An op whose result may leave the range of a small integer.
Rule arithmetic(std::string_view op) {
  return [op](Function& f, const Call& call, const Values& x) {
    return f.wrap(f.elementwise(op, x), call.output().dtype());
  };
}

Rule logical_or_else(std::string_view logical, std::string_view op) {
  return [logical, op](Function& f, const Call&, const Values& x) {
    return f.elementwise(x[0].dtype == DType::bool_ ? logical : op, x);
  };
}

TosaValue write_equal(Function& f, const Call& /*call*/, const Values& x) {
  if (x[0].dtype != DType::bool_) return f.elementwise("equal", x, DType::bool_);
  return f.elementwise("logical_not", {f.elementwise("logical_xor", x)});
}

TosaValue clamp(Function& f, const TosaValue& x, Scalar lowest, Scalar highest) {
  return f.elementwise("clamp", {x}, {}, {},
                       fmt::format("min_val = {} : f32, max_val = {} : f32",
                                   mlir::number(lowest, x.dtype), mlir::number(highest, x.dtype)));
}

TosaValue write_cast(Function& f, const Call& call, const Values& x) {
  const DType dtype = call.output().dtype();
  const DType working = working_dtype(dtype);
  // TOSA casts bools only to and from integers.
  if (dtype == DType::bool_) {
    const TosaValue is_zero = f.elementwise("equal", {x[0], constant(0, x[0].dtype)}, dtype);
    return f.elementwise("logical_not", {is_zero});
  }
  TosaValue y = x[0].dtype == DType::bool_ ? f.cast(x[0], DType::int32) : x[0];
  // TOSA would round to the nearest integer.
  if (is_floating(y.dtype) && is_integer(dtype)) {
    const TosaValue is_positive = f.elementwise("greater", {y, constant(0, y.dtype)}, DType::bool_);
    y = f.elementwise("select",
                      {is_positive, f.elementwise("floor", {y}), f.elementwise("ceil", {y})});
  }
  y = f.cast(y, working);
  return is_half(dtype) ? f.cast(f.cast(y, dtype), working) : f.wrap(y, dtype);
}

TosaValue write_slice(Function& f, const Call& call, const Values& x) {
  const Shape& shape = call.output().shape();
  Shape starts;
  Shape reversed;
  for (int axis = 0; axis < x[0].rank(); ++axis) {
    const auto [start, step] = range_of(call, axis);
    starts.push_back(step < 0 ? start + 1 - shape[axis] : start);
    if (step < 0) reversed.push_back(axis);
  }
  TosaValue y = f.slice(x[0], starts, shape);
  for (const std::int64_t axis : reversed)
    y = f.call("reverse", {f.operand(y, y.order)}, y,
               fmt::format("axis = {} : i32", y.place_of(axis)));
  return y;
}

TosaValue write_reduction(Function& f, const Call& call, const Values& x) {
  // In the order of Reducer.
  constexpr std::array on_numbers{"reduce_sum", "reduce_product", "reduce_max", "reduce_min"};
  constexpr std::array on_bools{"reduce_any", "reduce_all", "reduce_any", "reduce_all"};
  const char* op =
      (x[0].dtype == DType::bool_ ? on_bools : on_numbers).at(call.attr<std::size_t>("reducer"));
  TosaValue y = x[0];
  for (const std::int64_t axis : call.axes()) {
    TosaValue result = y;
    if (std::exchange(result.shape[axis], 1) == 1) continue;
    y = f.call(op, {f.operand(y, y.order)}, result,
               fmt::format("axis = {} : i32", y.place_of(axis)));
  }
  return f.wrap(y, call.output().dtype());
}

/// TOSA's matmul needs equal batch sizes. If the whole batch shares the right matrix, the left
/// operand's batch is folded into its rows.
TosaValue write_matmul(Function& f, const Call& call, const Values& x) {
  const Shape& shape = call.output().shape();
  const std::int64_t depth = x[0].shape.back();
  const std::int64_t columns = shape.back();
  const Shape batch(shape.begin(), shape.end() - 2);
  const bool is_shared = element_count(x[1].shape) == depth * columns;
  const std::int64_t count = is_shared ? 1 : element_count(batch);
  const auto as_batch = [&](TosaValue y, std::int64_t height, std::int64_t width) {
    const Shape whole = join_shapes({batch, Shape(y.shape.end() - 2, y.shape.end())});
    return f.operand(f.reshape(is_shared ? y : f.broadcast(y, whole), {count, height, width}));
  };
  const std::int64_t rows = element_count(shape) / (count * columns);
  const Operand zero = f.element(0, DType::float32);
  return f.reshape(
      f.call("matmul", {as_batch(x[0], rows, depth), as_batch(x[1], depth, columns), zero, zero},
             {{count, rows, columns}, DType::float32, {0, 1, 2}}),
      shape);
}

/// TOSA's gather picks rows: values [N, K, C] and indices [N, W] give [N, W, C]. So the axes that
/// the tensor and the indices share become N, those that only the indices have become W, and those
/// that only the tensor has become C.
TosaValue write_gather(Function& f, const Call& call, const Values& x) {
  const int axis = call.axis();
  const std::int64_t size = x[0].shape[axis];
  TosaValue indices = x[1];
  if (indices.constant.defined()) {
    indices = constant(where(indices.constant < 0, indices.constant + size, indices.constant));
  } else {
    const TosaValue is_negative =
        f.elementwise("greater", {constant(0, DType::int32), indices}, DType::bool_);
    const TosaValue from_end = f.elementwise("add", {indices, constant(size, DType::int32)});
    indices = f.elementwise("select", {is_negative, from_end, indices});
  }

  const Shape& shape = call.output().shape();
  std::array<Shape, 3> axes;
  for (const std::int64_t i : x[0].order) {
    const bool is_picked = i == axis || (x[0].shape[i] == 1 && shape[i] > 1);
    const bool is_shared = indices.shape[i] > 1;
    axes.at(is_picked ? 1 : 2 * int{!is_shared}).push_back(i);
  }
  Shape order;
  Shape sizes;
  for (const Shape& group : axes) {
    std::ranges::copy(group, std::back_inserter(order));
    sizes.push_back(element_count(arranged(shape, group)));
  }
  const Operand table = f.operand(f.reshape(permute(x[0], order), {sizes[0], size, sizes[2]}));
  const Operand picks = f.operand(f.reshape(permute(indices, order), {sizes[0], sizes[1]}));
  const TosaValue rows = f.call("gather", {table, picks}, {sizes, x[0].dtype, {0, 1, 2}});
  Shape back(order.size());
  for (std::size_t i = 0; i < order.size(); ++i) back[order[i]] = static_cast<std::int64_t>(i);
  return permute(f.reshape(rows, arranged(shape, order)), back);
}

const std::map<std::string_view, Rule> rules{
    {"abs", arithmetic("abs")},
    {"add", arithmetic("add")},
    {"subtract", arithmetic("sub")},
    {"multiply",
     [](Function& f, const Call& call, const Values& x) {
       const Operand shift = f.element(0, DType::int8);
       return f.wrap(f.elementwise("mul", x, {}, {shift}), call.output().dtype());
     }},
    {"negative",
     [](Function& f, const Call& call, const Values& x) {
       const Operand zero = f.element(0, x[0].dtype);
       return f.wrap(f.elementwise("negate", x, {}, {zero, zero}), call.output().dtype());
     }},
    {"trunc_divide", arithmetic("intdiv")},
    {"bitwise_left_shift", arithmetic("logical_left_shift")},
    {"bitwise_right_shift",
     [](Function& f, const Call& call, const Values& x) {
       const DType dtype = call.output().dtype();
       if (is_unsigned(dtype)) return f.elementwise("logical_right_shift", x);
       return f.wrap(f.elementwise("arithmetic_right_shift", x, {}, {}, "round = false"), dtype);
     }},
    {"bitwise_and", logical_or_else("logical_and", "bitwise_and")},
    {"bitwise_or", logical_or_else("logical_or", "bitwise_or")},
    {"bitwise_xor", logical_or_else("logical_xor", "bitwise_xor")},
    {"minimum", logical_or_else("logical_and", "minimum")},
    {"maximum", logical_or_else("logical_or", "maximum")},
    {"ceil", by_name},
    {"cos", by_name},
    {"erf", by_name},
    {"exp", by_name},
    {"floor", by_name},
    {"log", by_name},
    {"pow", by_name},
    {"reciprocal", by_name},
    {"rsqrt", by_name},
    {"sigmoid", by_name},
    {"sin", by_name},
    {"tanh", by_name},
    {"relu",
     [](Function& f, const Call&, const Values& x) {
       return clamp(f, x[0], 0, std::numeric_limits<double>::infinity());
     }},
    {"clip", [](Function& f, const Call&,
                const Values& x) { return clamp(f, x[0], number_in(x[1]), number_in(x[2])); }},
    {"equal", write_equal},
    {"not_equal",
     [](Function& f, const Call& call, const Values& x) {
       return f.elementwise("logical_not", {write_equal(f, call, x)});
     }},
    {"less", [](Function& f, const Call&,
                const Values& x) { return f.elementwise("greater", {x[1], x[0]}, DType::bool_); }},
    {"less_equal",
     [](Function& f, const Call&, const Values& x) {
       return f.elementwise("greater_equal", {x[1], x[0]}, DType::bool_);
     }},
    {"where", [](Function& f, const Call&, const Values& x) { return f.elementwise("select", x); }},
    {"astype", write_cast},

    {"reshape", [](Function& f, const Call& call,
                   const Values& x) { return f.reshape(x[0], call.output().shape()); }},
    {"permute_dims", [](Function&, const Call& call,
                        const Values& x) { return permute(x[0], permutation_of(call.output())); }},
    {"broadcast_to", [](Function& f, const Call& call,
                        const Values& x) { return f.broadcast(x[0], call.output().shape()); }},
    {"slice", write_slice},
    {"pad",
     [](Function& f, const Call& call, const Values& x) {
       return f.pad(x[0], call.ints("before"), call.ints("after"), number_in(x[1]));
     }},
    {"concat",
     [](Function& f, const Call& call, const Values& x) { return f.concat(x, call.axis()); }},
    {"take_along_axis", write_gather},

    {"reduce", write_reduction},
    {"matmul", write_matmul},
    {"convolution", write_convolution},
    {"max_pool", write_pooling},
    {"avg_pool", write_pooling},
};

}  // namespace

Rule rule_for(const Op& op) {
  const auto found = rules.find(op.name);
  return found != rules.end() ? found->second : nullptr;
}

Range range_of(const Call& slice, int axis) {
  Strides only(slice.shape(0).size(), 0);
  only[axis] = 1;
  const Layout layout = slice.output().node().op->view(slice, {only}).value();
  return {layout.offset, slice.output().shape(axis) > 1 ? layout.strides[axis] : 1};
}

}  // namespace plait::tosa
