// The layers, and the ops of keras.ops and of TensorFlow, that move elements.
#include <numeric>

#include "formats/keras/layers/families.hpp"
#include "ops/network/layers.hpp"
#include "plait/indexing.hpp"

namespace plait::keras {
namespace {

bool is_computed(const KerasValue& value) {
  return value.is<Flow>() && !value.tensor().node().has_data();
}

/// The items of a list or of a vector, which may be computed. None counts as -1.
std::vector<TensorLike> sizes_in(const KerasValue& value) {
  std::vector<TensorLike> sizes;
  for (const KerasValue& leaf : value.leaves()) {
    if (!is_computed(leaf)) {
      for (const std::int64_t size : leaf.integers({-1})) sizes.emplace_back(size);
      continue;
    }
    const Tensor all = astype(flatten(leaf.tensor()), DType::int64);
    if (all.shape(0) == unknown_dim) fail("the length of a list of sizes must be known");
    const std::int64_t count = checked_count("the number of sizes", all.shape(0));
    for (std::int64_t i = 0; i < count; ++i) sizes.emplace_back(take(all, int64_tensor(i)));
  }
  return sizes;
}

/// y, whose shape is `sizes`, with the constant ones recorded as its static sizes.
Tensor of_sizes(const Tensor& y, const std::vector<TensorLike>& sizes) {
  Shape known;
  for (const TensorLike& size : sizes)
    known.push_back(size.number().value_or(unknown_dim).as<std::int64_t>());
  return with_shape(y, known);
}

Tensor reshaped(S s) {
  const std::vector<TensorLike> sizes = sizes_in(s["shape"]);
  return of_sizes(reshape(s.input(), sizes), sizes);
}

Tensor broadcast(S s) {
  const std::vector<TensorLike> sizes = sizes_in(s["shape"]);
  return of_sizes(expand(s.input(), sizes), sizes);
}

Tensor tiled(S s) {
  const std::vector<TensorLike> counts = sizes_in(s["repeats"]);
  Tensor x = s.input();
  while (x.ndim() < std::ssize(counts)) x = expand_dims(x, 0);
  Shape known = x.shape();
  for (int i = 1; i <= std::ssize(counts); ++i) {
    const std::optional<Scalar>& count = counts.end()[-i].number();
    std::int64_t& size = known.end()[-i];
    size = count && size != unknown_dim ? element_count({size, count->as<std::int64_t>()})
                                        : unknown_dim;
  }
  return with_shape(tile(x, counts), known);
}

/// TensorFlow writes a slice as a plain dict, and Keras 3 marks it.
Tensor item(S s) {
  const KerasValue key = s["key"];
  Subscript subscript;
  for (const KerasValue& part : key.is<KerasValue::List>() ? key.list() : KerasValue::List{key}) {
    const KerasValue bounds = part["class_name"] == "__slice__" ? part["config"] : part;
    if (!part.given()) {
      subscript.emplace_back(newaxis);
    } else if (part["class_name"] == "__ellipsis__") {
      subscript.emplace_back(ellipsis);
    } else if (part.is<KerasValue::Dict>()) {
      subscript.emplace_back(Slice{optional_operand(bounds["start"]),
                                   optional_operand(bounds["stop"]), bounds["step"].integer(1)});
    } else if (part.is<Scalar>()) {
      subscript.emplace_back(part.integer());
    } else {
      subscript.emplace_back(part.tensor());
    }
  }
  return index(s.input(), subscript);
}

Tensors tensors_in(const KerasValue& list) {
  Tensors tensors;
  for (const KerasValue& each : list.list()) tensors.push_back(each.tensor());
  if (tensors.empty()) fail("it has no input");
  return in_common_dtype(tensors);
}

/// TensorFlow's own op has the axis as its last input.
Tensor concatenated_by_last(S s) {
  KerasValue::List inputs = s.first().list();
  const int axis = s.first().at(inputs.size() - 1).tensor().item<int>();
  inputs.pop_back();
  return concat(tensors_in(inputs), axis);
}

std::int64_t known_size(const Tensor& x, int axis) {
  if (x.shape(axis) == unknown_dim) fail("the size of axis {} must be known", axis);
  return x.shape(axis);
}

/// A list says where to cut in Keras, and how long the pieces are in TensorFlow.
KerasValue pieces(S s) {
  const Tensor x = s.input();
  const int axis = s["axis"].integer(0);
  const KerasValue how = s["indices_or_sections"];
  Integers cuts = how.integers();
  if (how.is<Scalar>()) {
    const std::int64_t count = checked_count("the number of pieces", cuts.front());
    const std::int64_t size = known_size(x, axis);
    if (count < 1 || count > size) fail("{} elements do not make {} pieces", size, count);
    cuts.clear();
    for (std::int64_t i = 1; i < count; ++i)
      cuts.push_back((size / count * i) + std::min(i, size % count));
  } else if (s.layer.dialect.is_keras_2() && !cuts.empty()) {
    if (const auto open = std::ranges::find(cuts, -1); open != cuts.end())
      *open = known_size(x, axis) - std::reduce(cuts.begin(), cuts.end()) - 1;
    std::partial_sum(cuts.begin(), cuts.end(), cuts.begin());
    cuts.pop_back();
  }
  cuts.insert(cuts.begin(), 0);
  cuts.push_back(open_end);
  KerasValue::List parts;
  for (std::size_t i = 1; i < cuts.size(); ++i)
    parts.emplace_back(slice(x, cuts[i - 1], cuts[i], {.axes = axis}));
  return parts;
}

KerasValue unstacked(S s) {
  const int axis = s["axis"].integer(0);
  const std::int64_t count = checked_count("the number of pieces", known_size(s.input(), axis));
  KerasValue::List parts;
  for (const Tensor& part : split(s.input(), Shape(count, 1), axis))
    parts.emplace_back(squeeze(part, axis));
  return parts;
}

/// For pad(), from a (before, after) pair for each axis, the first axis first.
Integers pads_of(const Integers& amounts, int sign) {
  Integers pads;
  for (std::size_t end = amounts.size(); end > 1; end -= 2)
    pads.insert(pads.end(), {sign * amounts[end - 2], sign * amounts[end - 1]});
  return pads;
}

Tensor padded(S s) {
  const Tensor x = s.input();
  Integers amounts = s["pad_width"].integers();
  if (amounts.size() <= 2) {
    const Integers pair = for_each_axis(s["pad_width"], 2);
    amounts.clear();
    for (int axis = 0; axis < x.ndim(); ++axis)
      amounts.insert(amounts.end(), pair.begin(), pair.end());
  }
  Integers pads = pads_of(amounts, 1);
  while (pads.size() > 2 && pads.back() == 0 && pads.end()[-2] == 0) pads.resize(pads.size() - 2);
  const bool reflects = s["mode"] == "reflect" || s["mode"] == "REFLECT";
  return pad(x, pads,
             {reflects ? PadMode::reflect : PadMode::constant, s["constant_values"].real(0)});
}

/// With no axis, these work on the flattened input.
Tensor input_along_axis(S s) {
  return s["axis"].given() || s.layer.kind == "tf.compat.v1.gather" || s.layer.kind == "tf.gather"
             ? s.input()
             : flatten(s.input());
}

Tensor indices_of(S s) { return astype(s["indices"].tensor(), DType::int64); }

Tensor rolled(S s) {
  Tensor x = input_along_axis(s);
  const Integers axes = s["axis"].integers({0});
  const Integers shifts = for_each_axis(s["shift"], static_cast<int>(axes.size()));
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const int axis = static_cast<int>(axes[i]);
    const Tensor size = extent(x, axis);
    x = with_shape(take(x, remainder(arange(size) - shifts[i], size), axis), x.shape());
  }
  return s["axis"].given() ? x : reshaped_like(x, s.input());
}

Tensor with_axes_moved(S s) {
  const int rank = s.input().ndim();
  const Integers sources = s["source"].integers();
  const Integers targets = for_each_axis(s["destination"], static_cast<int>(sources.size()));
  Integers order(rank, -1);
  for (std::size_t i = 0; i < sources.size(); ++i)
    order[normalize_axis(targets[i], rank)] = normalize_axis(sources[i], rank);
  for (std::int64_t axis = 0; axis < rank; ++axis) {
    if (std::ranges::count(order, axis) > 0) continue;
    const auto open = std::ranges::find(order, -1);
    if (open == order.end()) fail("the source {} has an axis twice", to_string(sources));
    *open = axis;
  }
  return permute_dims(s.input(), order);
}

Tensor window_of(S s) {
  const Integers starts = s["begin"].integers();
  Integers stops = for_each_axis(s["shape"], static_cast<int>(starts.size()));
  for (std::size_t i = 0; i < stops.size(); ++i)
    stops[i] = stops[i] < 0 ? open_end : starts[i] + stops[i];
  return slice(s.input(), starts, stops);
}

DType dtype_or(S s, DType usual) {
  return s["dtype"].is<std::string>() ? parse_dtype(s["dtype"].text()) : usual;
}

template <int usual>
Tensor filled_like(S s) {
  const Tensor value = s["fill_value"].given() ? s["fill_value"].tensor() : int64_tensor(usual);
  return broadcast_like(astype(value, dtype_or(s, s.input().dtype())), s.input());
}

Tensor one_hot_rows(S s) {
  const Tensor rows = is_class(s.input(), s["num_classes"].integer());
  return moved(astype(rows, dtype_or(s, DType::float32)), -1, s["axis"].integer(-1));
}

KerasValue largest(S s) {
  const auto [values, indices] = topk(s.input(), s["k"].integer(1));
  return KerasValue::List{values, astype(indices, DType::int32)};
}

Tensor flattened(const Tensor& x) { return flatten(up_to_rank(x, 2), 1); }

/// Channels go last first, so that the weights which follow fit both data formats.
Tensor flatten_layer(S s) {
  const Tensor x = s.input();
  return flattened(x.ndim() > 2 ? moved(x, channel_axis(s), -1) : x);
}

Tensor reshape_layer(S s) {
  const Integers sizes = s["target_shape"].integers();
  const Tensor rows = flattened(s.input());
  return sizes.empty() ? squeeze(rows, 1) : unflatten(rows, 1, sizes);
}

Tensor permute_layer(S s) {
  Integers axes = s["dims"].integers();
  axes.insert(axes.begin(), 0);
  return permute_dims(s.input(), axes);
}

template <int sign>
Tensor padded_or_cropped(S s) {
  const Tensor x = to_channels_first(s, s.input());
  const Integers amounts = for_each_axis(s["padding"], 2 * (x.ndim() - 2));
  return from_channels_first(s, pad(x, pads_of(amounts, sign)));
}

Tensor repeated_in_space(S s) {
  Tensor x = to_channels_first(s, s.input());
  int axis = 2;
  for (const std::int64_t count : for_each_axis(s["size"], x.ndim() - 2))
    x = repeated(x, count, axis++);
  return from_channels_first(s, x);
}

}  // namespace

Rules array_rules() {
  return {
      {"Flatten", "data_format", flatten_layer},
      {"Reshape", "target_shape", reshape_layer},
      {"Permute", "dims", permute_layer},
      {"RepeatVector", "n",
       [](S s) { return repeated(expand_dims(s.input(), 1), s["n"].integer(), 1); }},
      {"ZeroPadding1D ZeroPadding2D ZeroPadding3D", "padding data_format", padded_or_cropped<1>},
      {"Cropping1D Cropping2D Cropping3D", "padding/cropping data_format", padded_or_cropped<-1>},
      {"UpSampling1D UpSampling3D", "size data_format", repeated_in_space},

      {"ops.Reshape tf.reshape tf.Reshape tf.Tensor.reshape", "shape/newshape;", reshaped},
      {"ops.BroadcastTo tf.broadcast_to", "shape;", broadcast},
      {"ops.Ravel", "", [](S s) { return flatten(s.input()); }},
      {"ops.ExpandDims tf.expand_dims tf.ExpandDims", "axis;",
       [](S s) { return expand_dims(s.input(), s["axis"].integers()); }},
      {"ops.Squeeze tf.squeeze", "axis;",
       [](S s) { return squeeze(s.input(), s["axis"].integers({})); }},
      {"ops.Transpose tf.transpose tf.Transpose", "axes/perm;",
       [](S s) { return permute_dims(s.input(), s["axes"].integers({})); }},
      {"ops.Swapaxes", "axis1 axis2",
       [](S s) { return transpose(s.input(), s["axis1"].integer(), s["axis2"].integer()); }},
      {"ops.Moveaxis", "source destination", with_axes_moved},
      {"ops.Flip tf.reverse", "axis;", [](S s) { return flip(s.input(), s["axis"].integers({})); }},
      {"ops.Roll tf.roll", "shift axis;", rolled},
      {"ops.Tile tf.tile", "repeats/multiples;", tiled},
      {"ops.Repeat tf.repeat", "repeats axis;",
       [](S s) {
         return repeated(input_along_axis(s), for_each_axis(s["repeats"], 1).front(),
                         s["axis"].integer(0));
       }},
      {"ops.Pad tf.pad tf.Pad",
       "pad_width/paddings; mode=constant|reflect|CONSTANT|REFLECT constant_values", padded},
      {"ops.Tril", "k", [](S s) { return tril(s.input(), s["k"].integer(0)); }},
      {"ops.Triu", "k", [](S s) { return triu(s.input(), s["k"].integer(0)); }},

      {"ops.Concatenate tf.concat", "axis;",
       [](S s) { return concat(tensors_in(s.first()), s["axis"].integer(0)); }},
      {"tf.ConcatV2", "*", concatenated_by_last},
      {"ops.Stack tf.stack", "axis;",
       [](S s) { return stack(tensors_in(s.first()), s["axis"].integer(0)); }},
      {"ops.Split ops.ArraySplit tf.split", "indices_or_sections/num_or_size_splits axis;", pieces},
      {"ops.Unstack tf.unstack", "num axis", unstacked},

      {"ops.GetItem tf.getitem", "key/slice_spec;", item},
      {"ops.Slice tf.slice", "begin/start_indices shape/size;", window_of},
      {"ops.Take tf.gather", "indices; axis batch_dims=0",
       [](S s) { return take(input_along_axis(s), indices_of(s), s["axis"].integer(0)); }},
      {"ops.TakeAlongAxis", "indices; axis",
       [](S s) {
         return take_along_axis(input_along_axis(s), indices_of(s), s["axis"].integer(0));
       }},
      {"ops.Sort", "axis", [](S s) { return sort(input_along_axis(s), s["axis"].integer(0)); }},
      {"ops.Argsort", "axis",
       [](S s) {
         return astype(argsort(input_along_axis(s), s["axis"].integer(0)), DType::int32);
       }},
      {"ops.TopK tf.top_k", "k; sorted is_stable", largest},

      {"tf.shape", "dtype/out_type",
       [](S s) { return astype(shape_of(s.input()), dtype_or(s, DType::int32)); }},
      {"ops.ZerosLike tf.zeros_like", "", filled_like<0>},
      {"ops.OnesLike tf.ones_like", "", filled_like<1>},
      {"ops.FullLike", "fill_value;", filled_like<0>},
      {"ops.OneHot tf.one_hot", "num_classes/depth; axis", one_hot_rows},
  };
}

}  // namespace plait::keras
