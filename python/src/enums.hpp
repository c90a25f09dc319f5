// The Python names of the enums that several files of the binding use.
#pragma once

#include "binding.hpp"
#include "plait/elementwise.hpp"
#include "plait/image.hpp"
#include "plait/manipulation.hpp"
#include "plait/recurrent.hpp"
#include "plait/sampling.hpp"

namespace plait::python {

template <>
inline constexpr std::array enum_names<Resampling>{"nearest", "bilinear", "bicubic", "lanczos"};
template <>
inline constexpr std::array enum_names<ImagePreset>{"imagenet", "caffe", "tf", "none"};
template <>
inline constexpr std::array enum_names<ImageLayout>{"nchw", "nhwc"};
template <>
inline constexpr std::array enum_names<GeluApproximation>{"none", "tanh"};
template <>
inline constexpr std::array enum_names<PadMode>{"constant", "reflect", "replicate", "circular"};
template <>
inline constexpr std::array enum_names<Reduction>{"mean", "sum", "none"};
template <>
inline constexpr std::array enum_names<Nonlinearity>{"tanh", "relu"};
template <>
inline constexpr std::array enum_names<Interpolation>{
    "nearest", "nearest-exact", "area", "linear", "cubic", "bilinear", "trilinear", "bicubic"};

}  // namespace plait::python
