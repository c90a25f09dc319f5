// Resizing images, and sampling them between pixels.
#include "plait/sampling.hpp"

#include "formats/torch/rules/families.hpp"

namespace plait::torch {
namespace {

template <Interpolation mode, bool antialias = false>
Tensor resized(const Node& n) {
  InterpolateOptions options{
      .mode = mode, .align_corners = n.flag("align_corners"), .antialias = antialias};
  if (n.has("scale_factors")) options.scale_factor = n.reals("scale_factors");
  // The other overloads have a size, and may also have the factor that it came from.
  for (const char* key : {"scales", "scales_d", "scales_h", "scales_w"}) {
    if (n.has(key)) options.scale_factor.push_back(n.real(key));
  }
  if (options.scale_factor.empty()) options.size = n.ints("output_size");
  Tensor y = interpolate(n[0], options);
  if (y.dtype() == n.dtype()) return y;
  return n.dtype() == DType::uint8 ? clip(round(y), 0, 255) : y;
}

template <class Enum>
Enum choice_of(const Node& n, const char* key, Enum last) {
  const std::int64_t code = n.integer(key);
  if (code < 0 || code > static_cast<std::int64_t>(last)) fail("there is no {} {}", key, code);
  return static_cast<Enum>(code);
}

Tensor sampled(const Node& n) {
  return grid_sample(
      n.cast(0), n.cast("grid"),
      {choice_of(n, "interpolation_mode", GridSampling::bicubic),
       choice_of(n, "padding_mode", GridPadding::reflection), n.flag("align_corners")});
}

Tensor deformed(const Node& n) {
  const auto pair = [&](const char* height, const char* width) {
    return Ints{n.integer(height), n.integer(width)};
  };
  return deform_conv2d(
      n[0], n["offset"], n["weight"], n["bias"],
      {pair("stride_h", "stride_w"), pair("pad_h", "pad_w"), pair("dilation_h", "dilation_w"),
       n.flag("use_mask") ? n["mask"] : Tensor()});
}

}  // namespace

Rules sampling_rules() {
  using enum Interpolation;
  return {
      {"upsample_nearest1d upsample_nearest2d upsample_nearest3d", resized<nearest>},
      {"_upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d",
       resized<nearest_exact>},
      {"upsample_linear1d upsample_bilinear2d upsample_trilinear3d", resized<linear>},
      {"upsample_bicubic2d", resized<cubic>},
      {"_upsample_bilinear2d_aa", resized<linear, true>},
      {"_upsample_bicubic2d_aa", resized<cubic, true>},
      {"grid_sampler grid_sampler_2d grid_sampler_3d", sampled},
      {"affine_grid_generator",
       [](N n) { return affine_grid(n[0], n.ints("size"), n.flag("align_corners")); }},
      {"torchvision.deform_conv2d", deformed},
  };
}

}  // namespace plait::torch
