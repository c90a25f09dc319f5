// The layers that prepare numbers and categories.
#include "formats/keras/layers/families.hpp"

namespace plait::keras {
namespace {

/// Whether the channels come first is a global of Keras's, of which the file says nothing.
Tensor rescaled(S s) {
  const Tensor x = s.real_input();
  const auto operand = [&](const KerasValue& setting) -> TensorLike {
    if (setting.is<Scalar>()) return setting.real();
    const Tensor values = astype(setting.tensor(), x.dtype());
    const bool is_first = values.ndim() == 1 && x.ndim() == 4 && values.size() == x.shape(1) &&
                          values.size() != x.shape(-1);
    return is_first ? per_channel(values, x.ndim()) : values;
  };
  return s["offset"] ? x * operand(s["scale"]) + operand(s["offset"]) : x * operand(s["scale"]);
}

Weights adapted_statistics(const Layer& layer) {
  if (layer.config["mean"].given()) return {};
  return {{"mean", false}, {"variance", false}, {"count", false}};
}

Tensor standardized(S s) {
  const Tensor x = s.real_input();
  Integers axes = s["axis"].integers({});
  for (std::int64_t& axis : axes) axis = normalize_axis(axis, x.ndim());
  std::ranges::sort(axes);
  const auto statistic = [&](std::string_view name) {
    const Tensor values = s["mean"].given() ? s[name].tensor() : s.weight(name);
    Shape shape(x.ndim(), 1);
    for (int i = 1; i <= std::min<int>(values.ndim(), static_cast<int>(axes.size())); ++i)
      shape[axes.end()[-i]] = values.shape(-i);
    return reshape(astype(values, x.dtype()), shape);
  };
  const Tensor deviation = maximum(sqrt(statistic("variance")), epsilon);
  return s["invert"] ? x * deviation + statistic("mean") : (x - statistic("mean")) / deviation;
}

/// Encodes as the setting "output_mode" asks. An index that is out of range sets no class.
Tensor encoded(S s, const Tensor& indices, std::int64_t classes) {
  const KerasValue mode = s["output_mode"];
  if (!mode.given() || mode == "int") return indices;
  if (mode == "one_hot") {
    const bool is_column = indices.ndim() > 1 && indices.shape(-1) == 1;
    return astype(is_class(is_column ? squeeze(indices, -1) : indices, classes), DType::float32);
  }
  Tensor hits = astype(is_class(up_to_rank(indices, 1), classes), DType::float32);
  if (s["count_weights"].given()) hits = hits * expand_dims(s["count_weights"].tensor(), -1);
  const int axis = std::min(hits.ndim() - 2, 1);
  return mode == "count" ? sum(hits, axis) : max(hits, axis);
}

Tensor discretized(S s) {
  const Tensor bounds = astype(s["bin_boundaries"].tensor(), DType::float32);
  return encoded(s, sum(expand_dims(s.real_input(), -1) >= bounds, -1), bounds.size() + 1);
}

/// The indices are those of the mask, of what is not in the vocabulary, and then of its tokens.
Tensor looked_up(S s) {
  const bool gives_indices = !s["output_mode"].given() || s["output_mode"] == "int";
  const bool masks = s["mask_token"].given();
  const std::int64_t mask = masks ? s["mask_token"].tensor().item<std::int64_t>() : 0;
  const std::int64_t unknown = s["oov_token"].integer(-1);
  const std::int64_t first_unknown = masks && gives_indices ? 1 : 0;
  const std::int64_t buckets = s["num_oov_indices"].integer(1);
  // An adapted vocabulary starts with the special tokens.
  Integers tokens = s["vocabulary"].tensor().to_vector<std::int64_t>();
  std::erase_if(tokens, [&](auto token) { return (masks && token == mask) || token == unknown; });
  const std::int64_t first = first_unknown + buckets;
  const std::int64_t count = first + std::ssize(tokens);

  const Tensor x = astype(s.input(), DType::int64);
  if (s["invert"]) {
    const Tensor is_token = logical_and(x >= first, x < count);
    const Tensor found = take(tensor(tokens), where(is_token, x - first, 0));
    return where(is_token, found, masks ? where(x == 0, mask, unknown) : TensorLike(unknown));
  }
  const Tensor matches = expand_dims(x, -1) == tensor(tokens);
  const Tensor place = argmax(astype(matches, DType::int32), -1) + first;
  Tensor indices = where(any(matches, -1), place,
                         buckets > 0 ? remainder(x, buckets) + first_unknown : TensorLike(-1));
  if (masks) indices = where(x == mask, gives_indices ? 0 : -1, indices);
  return encoded(s, indices, s["pad_to_max_tokens"] ? s["max_tokens"].integer() : count);
}

/// The layer propagates its mask only in Keras 3.
template <Tensor (*meaning)(S)>
KerasValue with_mask(S s) {
  return Flow{meaning(s), s.layer.dialect.is_keras_2() ? Tensor() : s.passed_mask()};
}

}  // namespace

Rules preprocessing_rules() {
  return {
      {"Rescaling", "scale offset", with_mask<rescaled>},
      {"Normalization", "axis mean variance invert", with_mask<standardized>, {adapted_statistics}},
      {"CategoryEncoding", "count_weights; num_tokens output_mode=one_hot|multi_hot|count|binary",
       [](S s) { return encoded(s, s.input(), s["num_tokens"].integer()); }},
      {"Discretization", "bin_boundaries num_bins epsilon output_mode=int|one_hot|multi_hot|count",
       discretized},
      {"IntegerLookup",
       "max_tokens num_oov_indices mask_token oov_token vocabulary vocabulary_dtype "
       "vocabulary_size invert output_mode=int|one_hot|multi_hot|count pad_to_max_tokens "
       "oov_method=floormod has_input_vocabulary",
       looked_up},
  };
}

}  // namespace plait::keras
