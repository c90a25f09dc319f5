#include "formats/keras/layers/families.hpp"

namespace plait::keras {
namespace {

template <Tensor (*pool)(const Tensor&, const Ints&, const PoolOptions&)>
Tensor pooled(S s) {
  const Tensor x = to_channels_first(s, s.real_input());
  const Integers size = for_each_axis(s["pool_size"], x.ndim() - 2, 2);
  const PoolOptions options{
      .stride = s["strides"].integers(size),
      .count_include_pad = false,
      .auto_pad = s["padding"] == "same" ? AutoPad::same_upper : AutoPad::none};
  return from_channels_first(s, pool(x, size, options));
}

template <Tensor (*pool)(const Tensor&, const Ints&)>
Tensor pooled_to_size(S s) {
  const Tensor x = to_channels_first(s, s.real_input());
  return from_channels_first(s, pool(x, for_each_axis(s["output_size"], x.ndim() - 2)));
}

template <Tensor (*reduce)(const Tensor&, const Ints&, bool)>
Tensor pooled_globally(S s) {
  return reduce(s.real_input(), spatial_axes(s), s["keepdims"].flag(false));
}

/// Masked steps do not count.
Tensor averaged_over_steps(S s) {
  if (!s.mask().defined()) return pooled_globally<mean>(s);
  const Tensor x = s.real_input();
  const Tensor counts = expand_dims(s.mask(), channel_axis(s));
  const auto total = [&](const Tensor& y) {
    return sum(y, spatial_axes(s), s["keepdims"].flag(false));
  };
  return total(where(counts, x, 0)) / total(astype(counts, x.dtype()));
}

}  // namespace

Rules pooling_rules() {
  constexpr std::string_view window = "pool_size strides padding=valid|same data_format";
  constexpr std::string_view sized = "output_size data_format";
  constexpr std::string_view global = "data_format keepdims";
  return {
      {"MaxPooling1D MaxPooling2D MaxPooling3D ops.MaxPool", window, pooled<max_pool>},
      {"AveragePooling1D AveragePooling2D AveragePooling3D ops.AveragePool", window,
       pooled<avg_pool>},
      {"AdaptiveMaxPooling1D AdaptiveMaxPooling2D AdaptiveMaxPooling3D ops.AdaptiveMaxPool", sized,
       pooled_to_size<adaptive_max_pool>},
      {"AdaptiveAveragePooling1D AdaptiveAveragePooling2D AdaptiveAveragePooling3D "
       "ops.AdaptiveAveragePool",
       sized, pooled_to_size<adaptive_avg_pool>},
      {"GlobalMaxPooling1D GlobalMaxPooling2D GlobalMaxPooling3D", global, pooled_globally<max>},
      {"GlobalAveragePooling2D GlobalAveragePooling3D", global, pooled_globally<mean>},
      {"GlobalAveragePooling1D", global, averaged_over_steps},
  };
}

}  // namespace plait::keras
