// How the arguments of preprocess() are written in Python.
#pragma once

#include "binding.hpp"
#include "plait/image.hpp"

namespace plait::python {

template <>
inline constexpr std::array enum_names<Resampling>{"nearest", "bilinear", "bicubic", "lanczos"};
template <>
inline constexpr std::array enum_names<ImagePreset>{"imagenet", "caffe", "tf", "none"};
template <>
inline constexpr std::array enum_names<ImageLayout>{"nchw", "nhwc"};

/// One value for all channels, or one for each.
struct PerChannel {
  std::vector<double> values;
};
template <>
struct Conversion<PerChannel> {
  static constexpr auto hint = nb::detail::const_name("float | collections.abc.Sequence[float]");
  static PerChannel from(nb::handle value) {
    if (value.is_none()) return {};
    return {copy_tensor(value, {DType::float64, Device()}).to_vector<double>()};
  }
};

}  // namespace plait::python
