#include "formats/keras/layers/families.hpp"
#include "ops/network/layers.hpp"

namespace plait::keras {
namespace {

using S = const Site&;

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

/// For pad(), from a setting with a (before, after) pair for each spatial axis, the first first.
Integers pads_of(const KerasValue& setting, const Tensor& x, int sign) {
  const int axes = x.ndim() - 2;
  const Integers amounts = for_each_axis(setting, 2 * axes);
  Integers pads;
  for (std::size_t end = amounts.size(); end > 0; end -= 2)
    pads.insert(pads.end(), {sign * amounts[end - 2], sign * amounts[end - 1]});
  return pads;
}

template <int sign>
Tensor with_other_edges(S s) {
  const Tensor x = to_channels_first(s, s.input());
  return from_channels_first(s, pad(x, pads_of(s["padding"], x, sign)));
}

Tensor repeated_in_space(S s) {
  Tensor x = to_channels_first(s, s.input());
  int axis = 2;
  for (const std::int64_t count : for_each_axis(s["size"], x.ndim() - 2))
    x = repeated(x, count, axis++);
  return from_channels_first(s, x);
}

}  // namespace

Rules reshaping_rules() {
  return {
      {"Flatten", "data_format", flatten_layer},
      {"Reshape", "target_shape", reshape_layer},
      {"Permute", "dims", permute_layer},
      {"RepeatVector", "n",
       [](S s) { return repeated(expand_dims(s.input(), 1), s["n"].integer(), 1); }},
      {"ZeroPadding1D ZeroPadding2D ZeroPadding3D", "padding data_format", with_other_edges<1>},
      {"Cropping1D Cropping2D Cropping3D", "padding/cropping data_format", with_other_edges<-1>},
      {"UpSampling1D UpSampling3D", "size data_format", repeated_in_space},
  };
}

}  // namespace plait::keras
