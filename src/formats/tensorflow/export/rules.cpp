// The rules that write plait's element-wise, shape and indexing ops as TensorFlow's.
#include <array>
#include <numbers>

#include "core/support/names.hpp"
#include "core/tensor/sequence.hpp"
#include "formats/common/open_sizes.hpp"
#include "formats/common/spellings.hpp"
#include "formats/tensorflow/export/foreign.hpp"
#include "ops/records.hpp"
#include "session/lowered.hpp"

namespace plait::tensorflow {
namespace {

using N = const Call&;

bool is_known(const Tensor& x) { return x.node().has_data(); }

/// A node that has the type of the call.
Tensor as(N n, std::string_view op, const std::vector<Input>& inputs,
          const std::vector<TfAttribute>& tf_attributes = {}) {
  return foreign(op, inputs, tf_attributes, {.type = n.output().node().type});
}

Tensor rank_of(const Tensor& x) {
  return is_ranked(x)
             ? int64_tensor(x.ndim())
             : foreign("Size", {shape_of(x)}, {{"out_type", DType::int64}}, {Type{DType::int64}});
}
Tensor scalar(const Tensor& x) { return reshape(x, Shape{}); }

/// TensorFlow's scalar ops whose name, in lower case, is plait's.
constexpr std::array same_names{
    "Pow",   "Maximum", "Minimum", "Abs",     "Sign",    "Square", "Reciprocal", "Sqrt",
    "Rsqrt", "Exp",     "Expm1",   "Log",     "Log1p",   "Sin",    "Cos",        "Tan",
    "Asin",  "Acos",    "Atan",    "Atan2",   "Sinh",    "Cosh",   "Tanh",       "Asinh",
    "Acosh", "Atanh",   "Erf",     "Erfinv",  "Floor",   "Ceil",   "Round",      "IsNan",
    "Equal", "Less",    "Relu",    "Sigmoid", "Softplus"};
/// The other scalar ops that have a direct equivalent.
const std::map<std::string_view, std::string_view> other_names{
    {"add", "AddV2"},
    {"subtract", "Sub"},
    {"multiply", "Mul"},
    {"divide", "RealDiv"},
    {"floor_divide", "FloorDiv"},
    {"remainder", "FloorMod"},
    {"trunc_divide", "TruncateDiv"},
    {"fmod", "TruncateMod"},
    {"negative", "Neg"},
    {"not_equal", "NotEqual"},
    {"less_equal", "LessEqual"},
    {"bitwise_and", "BitwiseAnd"},
    {"bitwise_or", "BitwiseOr"},
    {"bitwise_xor", "BitwiseXor"},
    {"bitwise_left_shift", "LeftShift"},
    {"bitwise_right_shift", "RightShift"},
};

Tensor on_elements(N n) {
  const std::string_view name = n.output().node().op->name;
  const DType dtype = n.inputs().back().dtype();
  const auto both = [&](std::string_view op) {
    return as(n, op, {{"", n.input(0)}, {"", n.input(1)}});
  };
  if (name == "where") return as(n, "SelectV2", {{"", n.input(0)}, n.input(1), n.input(2)});
  if (dtype == DType::bool_ && (name == "maximum" || name == "bitwise_or"))
    return both("LogicalOr");
  if (dtype == DType::bool_ && (name == "minimum" || name == "bitwise_and"))
    return both("LogicalAnd");
  if (name == "isnan" && !is_floating(dtype)) return n.input(0) != n.input(0);

  // Many kernels lack half precision, bools and small integers. Also, a half-precision operand may
  // be paired with a float32 constant.
  const bool is_usual = std::ranges::all_of(n.inputs(), [](const Tensor& x) {
    return bit_width(x.dtype()) >= 32 && x.dtype() != DType::uint32;
  });
  if (!is_usual && name != "equal" && name != "not_equal") {
    Tensors inputs = n.inputs();
    for (Tensor& x : inputs) x = astype(x, is_floating(dtype) ? DType::float32 : DType::int64);
    return astype(reapply(n.output(), inputs), n.output().dtype());
  }
  const std::vector<Input> inputs(n.inputs().begin(), n.inputs().end());
  if (other_names.contains(name)) return as(n, other_names.at(name), inputs);
  const auto* found = std::ranges::find(same_names, name, lower_case);
  return found != same_names.end() ? as(n, *found, inputs) : Tensor();
}

Tensor counted(N n) {
  const DType wide =
      std::ranges::any_of(n.inputs(), is_floating, &Tensor::dtype) ? DType::float64 : DType::int64;
  const auto bound = [&](std::size_t i) { return scalar(astype(n.input(i), wide)); };
  // TensorFlow's Range refuses a step that leads away from the limit.
  const Tensor stop = where(bound(2) > 0, maximum(bound(0), bound(1)), minimum(bound(0), bound(1)));
  return astype(foreign("Range", {{"Tidx", bound(0)}, {"", stop}, {"", bound(2)}}, {},
                        {Type{wide, {unknown_dim}}}),
                n.output().dtype());
}

Tensor flattened(N n) {
  const Tensor shape = shape_of(n.input(0));
  const auto start = n.attr<std::int64_t>("start");
  const auto end = n.attr<std::int64_t>("end");
  const std::int64_t stop = end == -1 ? open_end : end + 1;
  return reshape(n.input(0),
                 concat({slice(shape, 0, start), prod(slice(shape, start, stop), 0, keepdims),
                         slice(shape, stop, open_end)}));
}

Tensor with_new_axes(N n) {
  const Tensor axes = vector_of(n, "axes");
  if (axes.size() == 1) return as(n, "ExpandDims", {n.input(0), {"Tdim", scalar(axes)}});
  if (!is_known(axes) || !is_ranked(n.output())) return {};
  Tensor x = n.input(0);
  for (const std::int64_t axis : sort(remainder(axes, n.output().ndim())).to_vector<std::int64_t>())
    x = expand_dims(x, axis);
  return x;
}

Tensor permuted(N n) {
  const Tensor axes = vector_of(n, "axes");
  const Tensor rank = rank_of(n.input(0));
  return as(
      n, "Transpose",
      {n.input(0), {"Tperm", axes.size() == 0 ? arange(rank - 1, -1, -1) : remainder(axes, rank)}});
}

Tensor transposed(N n) {
  const Tensor rank = rank_of(n.input(0));
  const Tensor all = arange(rank);
  const Tensor a = remainder(n.attr<std::int64_t>("axis"), rank);
  const Tensor b = remainder(n.attr<std::int64_t>("other"), rank);
  return permute_dims(n.input(0), where(all == a, b, where(all == b, a, all)));
}

Tensor summed_to_shape(N n) {
  const Tensor shape = vector_of(n, "shape");
  const Tensor axes = foreign("BroadcastGradientArgs", {shape, shape_of(n.input(0))});
  return reshape(foreign("Sum", {n.input(0), {"Tidx", axes}}), shape);
}

/// Slices one axis at a time. An ellipsis covers the axes on the far side of that axis.
Tensor sliced(N n) {
  const Tensor starts = vector_of(n, "starts");
  const Tensor given_axes = vector_of(n, "axes");
  const Tensor steps = vector_of(n, "steps");
  const std::int64_t count = has_static_shape(starts) ? starts.size() : given_axes.size();
  if (!is_known(given_axes) || count <= 0) return count == 0 ? n.input(0) : Tensor();
  const Shape axes =
      given_axes.size() > 0 ? given_axes.to_vector<std::int64_t>() : axes_between(0, count);
  Tensor x = n.input(0);
  for (std::int64_t i = 0; i < count; ++i) {
    // A mask has 31 bits, of which the axis itself and an ellipsis take two.
    constexpr int most_others = 29;
    if (axes[i] > most_others || axes[i] < -1 - most_others) return {};
    const bool from_end = axes[i] < 0;
    const auto others = static_cast<int>(from_end ? -axes[i] - 1 : axes[i]);
    const auto entries = [&](const Tensor& all, int usual) {
      const Tensor own = all.size() == 0 ? tensor({std::int64_t{1}}) : take(all, tensor({i}));
      // The extremes of int64 would overflow in TensorFlow's kernel.
      const Tensor safe = clip(own, -(open_end / 4), open_end / 4);
      return pad(safe, from_end ? Shape{1, others} : Shape{others, 0}, {.value = usual});
    };
    const int whole = ((1 << others) - 1) << (from_end ? 2 : 0);
    x = foreign("StridedSlice",
                {x,
                 {"Index", entries(starts, 0)},
                 {"", entries(vector_of(n, "stops"), 0)},
                 {"", entries(steps, 1)}},
                {{"begin_mask", whole}, {"end_mask", whole}, {"ellipsis_mask", from_end ? 1 : 0}});
  }
  return x;
}

/// TensorFlow's gather, which takes no negative indices.
Tensor gather_v2(const Tensor& x, const Tensor& indices, int axis,
                 const ForeignOptions& options = {}) {
  return foreign("GatherV2", {{"Tparams", x}, {"Tindices", indices}, {"Taxis", int64_tensor(axis)}},
                 {}, options);
}

Tensor pad_by(N n, const Tensor& x, const Tensor& amounts) {
  return foreign("PadV2", {x, {"Tpaddings", amounts}, {"", n.input(1)}});
}

Tensor padded(N n) {
  if (has_attribute(n, "pads")) {
    const Tensor pads = vector_of(n, "pads");
    if (n.attr<PadMode>("mode") != PadMode::constant || !is_known(pads) ||
        any(pads < 0).item<bool>() || !is_ranked(n.input(0)))
      return {};
    const Tensor pairs = flip(reshape(pads, {pads.size() / 2, 2}), 0);
    return pad_by(n, n.input(0), pad(pairs, {0, 0, n.input(0).ndim() - pairs.shape(0), 0}));
  }
  // pad_op may leave gaps between the elements. A gather fills them all from one element of
  // padding.
  Tensor x = n.input(0);
  const std::int64_t rank = x.ndim();
  for (int axis = 0; axis < rank; ++axis) {
    const std::int64_t step = n.ints("step")[axis];
    const std::int64_t size = n.shape(0)[axis];
    if (step == 1 || size == 0) continue;
    const Tensor places = arange(((size - 1) * step) + 1);
    const Tensor at_end =
        astype(reshape(arange(2 * rank), {rank, 2}) == (2 * axis) + 1, DType::int64);
    const Tensor sources = where(remainder(places, step) == 0, floor_divide(places, step), size);
    x = gather_v2(pad_by(n, x, at_end), sources, axis);
  }
  return pad_by(n, x, stack({tensor(n.ints("before")), tensor(n.ints("after"))}, 1));
}

Tensor unfolded(N n) {
  if (!is_ranked(n.input(0))) return {};
  const int axis = n.axis();
  const auto dilation = n.attr<std::int64_t>("dilation");
  const std::int64_t reach = element_count({n.attr<std::int64_t>("size") - 1, dilation});
  const Tensor starts = arange(0, extent(n.input(0), axis) - reach, n.attr<std::int64_t>("step"));
  Shape order = axes_between(0, n.output().ndim());
  std::rotate(order.begin() + axis + 1, order.begin() + axis + 2, order.end());
  const Tensor places = expand_dims(starts, 1) + arange(0, reach + 1, dilation);
  return permute_dims(gather_v2(n.input(0), places, axis), order);
}

/// The attribute "axes", in which an empty list means all axes of x.
Tensor axes_or_all(N n, const Tensor& x) {
  const Tensor axes = vector_of(n, "axes");
  return axes.size() == 0 ? arange(rank_of(x)) : axes;
}

Tensor reduction(N n, std::string_view op, const Tensor& x) {
  return foreign(op, {{x.dtype() == DType::bool_ ? "" : "T", x}, {"Tidx", axes_or_all(n, x)}},
                 {{"keep_dims", n.attr<bool>("keepdims")}});
}

Tensor reduced(N n) {
  static constexpr std::array on_numbers{"Sum", "Prod", "Max", "Min"};
  const auto reducer = n.attr<Reducer>("reducer");
  if (n.output().dtype() == DType::bool_)
    return reduction(n, reducer == Reducer::max ? "Any" : "All", n.input(0));
  return astype(reduction(n, on_numbers[static_cast<std::size_t>(reducer)], widened(n.input(0))),
                n.output().dtype());
}

Tensor extreme_index(N n) {
  const auto axis = n.attr<int>("axes");
  const Tensor index =
      foreign(n.attr<Reducer>("reducer") == Reducer::max ? "ArgMax" : "ArgMin",
              {n.input(0), {"Tidx", int64_tensor(axis)}}, {}, {Type{DType::int64, {}, false}});
  return n.attr<bool>("keepdims") ? expand_dims(index, axis) : index;
}

Tensor sorted_order(N n) {
  const auto axis = n.attr<int>("axis");
  const Tensor x = transpose(
      is_floating(n.input(0).dtype()) ? n.input(0) : astype(n.input(0), DType::int64), axis, -1);
  // Unlike its negation, the complement of an integer cannot overflow.
  const Tensor keys = n.attr<bool>("descending") ? x : (is_floating(x.dtype()) ? -x : -1 - x);
  const Tensor order = foreign("TopKV2", {keys, {"", astype(extent(x, -1), DType::int32)}}, {},
                               {.type = Type{DType::int32, {}, false}, .port = 1});
  return transpose(astype(order, DType::int64), axis, -1);
}

Tensor from_start(const Tensor& indices, const Tensor& size) {
  const Tensor wide = astype(indices, DType::int64);
  return where(wide < 0, wide + size, wide);
}

Tensor taken(N n) {
  const auto axis = n.attr<int>("axis");
  // Taking the size of a shape with extent() would recurse into this rule.
  const bool is_shape = is_op(n.input(0), shape_of_op) && !has_static_shape(n.input(0));
  const Tensor size = is_shape ? rank_of(n.input(0).node().inputs[0]) : extent(n.input(0), axis);
  return gather_v2(n.input(0), from_start(n.input(1), size), axis, {n.output().node().type});
}

/// The row-major offsets in its first input that take_along_axis() reads.
Tensor flat_places(N n) {
  const Tensor& x = n.input(0);
  const Strides strides = dense_strides(x.shape());
  Tensor places = from_start(n.input(1), extent(x, n.axis())) * strides[n.axis()];
  for (int axis = 0; axis < x.ndim(); ++axis) {
    if (axis != n.axis() && x.shape(axis) > 1)
      places = places + (positions_along(x, axis) * strides[axis]);
  }
  return places;
}

Tensor gathered(N n) {
  if (!std::ranges::all_of(n.inputs(), has_static_shape)) return {};
  return gather_v2(flatten(n.input(0)), flat_places(n), 0, {n.output().node().type});
}

Tensor scattered(N n) {
  if (!std::ranges::all_of(n.inputs(), has_static_shape)) return {};
  const Tensor places = flat_places(n);
  const Shape points = broadcast_shapes(places.shape(), n.shape(2));
  const Tensor sums =
      foreign("UnsortedSegmentSum", {broadcast_to(n.input(2), points),
                                     {"Tindices", broadcast_to(places, points)},
                                     {"Tnumsegments", int64_tensor(n.input(0).size())}});
  return n.input(0) + reshape(sums, n.shape(0));
}

Tensor new_key(N /*n*/) {
  const Tensor key =
      foreign("RandomUniformInt",
              {tensor(Shape()), {"Tout", int64_tensor(0)}, {"", int64_tensor(open_end)}});
  return astype(key, DType::uint64);
}

/// A stateless op, since a gradient draws again with the same key and must get the same numbers.
Tensor drawn(N n) {
  if (!is_floating(n.output().dtype())) return {};
  const Tensor seed =
      concat({reshape(astype(n.input(0), DType::int64), {1}), tensor({std::int64_t{0}})});
  return as(n, "StatelessRandomUniform", {vector_of(n, "shape"), {"Tseed", seed}},
            {{"dtype", n.output().dtype()}});
}

Tensor print_or_assert(N n) {
  const bool prints = n.attr<std::string>(".op") == "print";
  const auto message = n.attr<std::string>("message");
  std::vector<Input> inputs{prints ? Input(n.input(0)) : Input("", n.input(1))};
  proto::AttrValue types;
  auto& list = *types.mutable_list();
  if (!prints) {
    proto::AttrValue text;
    text.mutable_tensor()->set_dtype(proto::DT_STRING);
    text.mutable_tensor()->add_string_val(message);
    proto::AttrValue string_type;
    string_type.set_type(proto::DT_STRING);
    inputs.emplace_back("",
                        foreign("Const", {}, {{"dtype", string_type}, {"value", text}}, {Type{}}));
    list.add_type(proto::DT_STRING);
  }
  for (const Tensor& x : std::span(n.inputs()).subspan(prints ? 1 : 2)) {
    inputs.emplace_back("", x);
    list.add_type(data_type_of(x.dtype()));
  }
  if (prints) return foreign("Print", inputs, {{"U", types}, {"message", message}});
  return foreign(
      "Identity", {n.input(0)}, {},
      {.controls = {foreign("Assert", inputs, {{"T", types}}, {.controls = {n.input(0)}})}});
}

const std::map<std::string_view, Tensor (*)(N)> rules{
    {"astype",
     [](N n) { return as(n, "Cast", {{"SrcT", n.input(0)}}, {{"DstT", n.output().dtype()}}); }},
    {"bitcast", [](N n) { return as(n, "Bitcast", {n.input(0)}, {{"type", n.output().dtype()}}); }},
    {"checked_indices", [](N n) { return astype(n.input(0), DType::int64); }},
    {"log2", [](N n) { return log(n.input(0)) / std::numbers::ln2; }},
    {"log10", [](N n) { return log(n.input(0)) / std::numbers::ln10; }},
    {"trunc", [](N n) { return sign(n.input(0)) * floor(abs(n.input(0))); }},
    {"clip", [](N n) { return minimum(maximum(n.input(0), n.input(1)), n.input(2)); }},
    {"relu_gradient", [](N n) { return where(n.input(0) <= 0, 0, n.input(1)); }},
    {"silu", [](N n) { return n.input(0) * sigmoid(n.input(0)); }},
    {"gelu", [](N n) { return n.input(0) * (erf(n.input(0) / std::numbers::sqrt2) + 1) * 0.5; }},
    {"gelu_tanh", [](N n) { return gelu_by_tanh(n.input(0)); }},
    {"hardsigmoid", [](N n) { return clip(n.input(0) + 3, 0, 6) / 6; }},
    {"hardswish", [](N n) { return n.input(0) * hardsigmoid(n.input(0)); }},

    {"shape_of", [](N n) { return as(n, "Shape", {n.input(0)}, {{"out_type", DType::int64}}); }},
    {"arange", counted},
    {"reshape",
     [](N n) { return as(n, "Reshape", {n.input(0), {"Tshape", vector_of(n, "shape")}}); }},
    {"flatten", flattened},
    {"squeeze",
     [](N n) {
       const Tensor axes = has_attribute(n, "axes") ? vector_of(n, "axes") : tensor(Shape());
       return is_known(axes) ? as(n, "Squeeze", {n.input(0)},
                                  {{"squeeze_dims", axes.to_vector<std::int64_t>()}})
                             : Tensor();
     }},
    {"expand_dims", with_new_axes},
    {"permute_dims", permuted},
    {"transpose", transposed},
    {"broadcast_to",
     [](N n) { return as(n, "BroadcastTo", {n.input(0), {"Tidx", vector_of(n, "shape")}}); }},
    {"sum_to_shape", summed_to_shape},
    {"slice", sliced},
    {"flip",
     [](N n) { return as(n, "ReverseV2", {n.input(0), {"Tidx", axes_or_all(n, n.input(0))}}); }},
    {"unfold", unfolded},
    {"concat",
     [](N n) {
       if (n.inputs().size() == 1) return n.input(0);
       std::vector<Input> inputs(n.inputs().begin(), n.inputs().end());
       inputs.emplace_back("Tidx", scalar_tensor(n.attr<int>("axis"), DType::int32));
       return as(n, "ConcatV2", inputs, {{"N", static_cast<int>(n.inputs().size())}});
     }},
    {"tile",
     [](N n) {
       const Tensor counts = vector_of(n, "repetitions");
       const bool fits = is_ranked(n.input(0)) && counts.size() == n.input(0).ndim();
       return fits ? as(n, "Tile", {n.input(0), {"Tmultiples", counts}}) : Tensor();
     }},
    {"pad", padded},

    {"reduce", reduced},
    {"mean",
     [](N n) { return astype(reduction(n, "Mean", widened(n.input(0))), n.output().dtype()); }},
    {"arg_reduce", extreme_index},
    {"cumulative_sum",
     [](N n) { return as(n, "Cumsum", {n.input(0), {"Tidx", scalar(vector_of(n, "axis"))}}); }},
    {"argsort", sorted_order},
    {"topk",
     [](N n) {
       return slice(sorted_order(n), 0, vector_of(n, "k"), {.axes = n.attr<int>("axis")});
     }},
    {"take", taken},
    {"take_along_axis", gathered},
    {"scatter_add", scattered},
    {"nonzero",
     [](N n) {
       return permute_dims(foreign("Where", {n.input(0)}, {}, {Type{DType::int64, {}, false}}),
                           {1, 0});
     }},

    {"draw_key", new_key},
    {"random", drawn},
    {"effect", print_or_assert},
    {"gradients", gradients_without_sizes},
};

Tensor by_rule(N n) {
  const Node& node = n.output().node();
  if (node.op == &identity_op && node.blocks_grad) return as(n, "StopGradient", {n.input(0)});
  if (node.op->view == same_layout || node.op == &copy_op) return n.input(0);
  if (const auto rule = rules.find(node.op->name); rule != rules.end()) return rule->second(n);
  return node.op->is_scalar() ? on_elements(n) : translated_layer(n);
}

}  // namespace

Tensor translated(const Call& call) {
  const Node& node = call.output().node();
  if (Tensor result = by_rule(call); result.defined()) return result;
  const bool has_sizes =
      node.type.is_static() && std::ranges::all_of(node.inputs, has_static_shape);
  return has_sizes && node.op->decompose != nullptr ? node.op->decompose(call) : Tensor();
}

}  // namespace plait::tensorflow
