#include "formats/keras/layers/families.hpp"

#include "ops/network/layers.hpp"

namespace plait::keras {

Weights with_bias(const Layer& layer, std::initializer_list<const char*> names) {
  Weights weights;
  for (const char* name : names) weights.push_back({name});
  if (layer.config["use_bias"].flag(true)) weights.push_back({"bias"});
  return weights;
}

Tensor at_least(int rank, const Tensor& x) {
  if (x.ndim() < rank) fail("it needs {} or more axes, but has {}", rank, to_string(x.shape()));
  return x;
}

Tensor moved(const Tensor& x, int from, int to) {
  const int source = normalize_axis(from, x.ndim());
  const int target = normalize_axis(to, x.ndim());
  if (source == target) return x;
  Integers axes = axes_between(0, x.ndim());
  std::erase(axes, source);
  axes.insert(axes.begin() + target, source);
  return permute_dims(x, axes);
}

Tensor up_to_rank(const Tensor& x, int rank) {
  return x.ndim() >= rank ? x : expand_dims(x, axes_between(x.ndim(), rank));
}

Tensor repeated(const Tensor& x, std::int64_t count, int axis) {
  if (count == 1) return x;
  const int first = normalize_axis(axis, x.ndim());
  Shape sizes(x.ndim() + 1, -1);
  sizes[first + 1] = count;
  return flatten(expand(expand_dims(x, first + 1), sizes), first, first + 1);
}

Tensor with_steps_of(const Tensor& x, const Tensor& y) {
  if (x.shape(1) != unknown_dim) return unflatten(y, 0, {-1, x.shape(1)});
  std::vector<TensorLike> sizes{extent(x, 0), extent(x, 1)};
  for (int axis = 1; axis < y.ndim(); ++axis) sizes.emplace_back(extent(y, axis));
  Shape known = at_least(1, y).shape();
  known.front() = unknown_dim;
  known.insert(known.begin(), x.shape(0));
  return with_shape(reshape(y, sizes), known);
}

Tensor unit_length(const Tensor& x, const Integers& axes, double least) {
  return x * rsqrt(maximum(sum(square(x), axes, keepdims), least * least));
}

Tensor is_class(const Tensor& labels, std::int64_t classes) {
  return expand_dims(astype(labels, DType::int64), -1) == arange(classes);
}

Tensor by_mode(const Site& s, const Tensors& inputs, const DeferredRule& meaning) {
  const Tensor& x = inputs.front();
  const std::optional<bool> training = s.training();
  if (!training) return in_training(s.layer.kind, inputs, meaning);
  return *training ? defer(s.layer.kind, inputs, {x.node().type}, meaning).front() : x;
}

Integers for_each_axis(const KerasValue& setting, int count, std::int64_t fallback) {
  Integers values = setting.integers({fallback});
  if (values.size() == 1) values.assign(count, Integers::value_type(values.front()));
  if (std::ssize(values) != count)
    fail("{} cannot be a setting for {} axes", to_string(values), count);
  return values;
}

}  // namespace plait::keras
