// Fourier transforms, and the windows and filter banks that go with them. As in ONNX, a signal is
// [..., length, 1] if it is real, and [..., length, 2] if it is complex.
#include <cmath>
#include <numbers>

#include "formats/onnx/rules/families.hpp"
#include "ops/linalg/fourier.hpp"

namespace plait::onnx {
namespace {

constexpr double two_pi = 2 * std::numbers::pi;

Tensor signal_of(const Node& n) {
  const Tensor x = at_least(2, n.input(0));
  if (x.shape(-1) != 1 && x.shape(-1) != 2) {
    fail("the signal {} must end in an axis of 1, or of 2 if it is complex", to_string(x.shape()));
  }
  return widened(as_real(x));
}

std::int64_t length_input(const Node& n, std::size_t input, std::int64_t fallback) {
  const auto length = n.has_input(input) ? n.input(input).item<std::int64_t>() : fallback;
  if (length < 1 || length > longest_transform) fail("a transform cannot have {} points", length);
  return length;
}

Tensor fourier_transform(const Node& n) {
  const Tensor x = signal_of(n);
  const int given =
      n.has_input(2) ? n.input(2).item<int>() : n.attr("axis", n.opset() < 20 ? 1 : -2);
  const int axis = normalize_axis(given, x.ndim());
  if (axis == x.ndim() - 1) fail("axis {} of {} holds no signal", given, to_string(x.shape()));
  const bool inverse = n.attr("inverse", false);
  const bool one_sided = n.attr("onesided", false);
  const bool gives_real = inverse && one_sided;
  const std::int64_t length =
      length_input(n, 1, gives_real ? 2 * (x.shape(axis) - 1) : x.shape(axis));
  const Tensor z = narrow(transpose(x, axis, -2), -2, 0, gives_real ? one_side_of(length) : length);
  const auto result = [&](const Tensor& y) {
    return astype(transpose(y, axis, -2), n.input(0).dtype());
  };
  if (!inverse) return result(spectrum_of(z, length, one_sided));
  return result(signal_of_spectrum(z, length, one_sided) / length);
}

Tensor short_time_transform(const Node& n) {
  // ONNX Runtime takes [batch, length] for a real signal, and PyTorch exports that.
  const Tensor x = n.input(0).ndim() == 2 ? expand_dims(widened(n.input(0)), -1) : signal_of(n);
  const Tensor window = n.optional_input(2);
  const std::int64_t length = length_input(n, 3, window.defined() ? window.size() : x.shape(-2));
  if (window.defined() && window.shape() != Shape{length}) {
    fail("the window {} does not fit frames of {}", to_string(window.shape()), length);
  }
  Tensor frames = matrix_transpose(unfold(x, -2, length, n.input(1).item<std::int64_t>()));
  if (window.defined()) frames = frames * expand_dims(window, -1);
  return astype(spectrum_of(frames, length, n.attr("onesided", true)), n.input(0).dtype());
}

Type output_datatype_of(const Node& n, std::size_t /*output*/ = 0) {
  return {n.attr("output_datatype", DType::float32)};
}

/// weights[0] + weights[1] · cos(angle) + weights[2] · cos(2 · angle) + ..., over one period.
Tensor cosine_window(const Node& n, const Reals& weights) {
  const DType dtype = output_datatype_of(n).dtype;
  const Tensor size =
      astype(reshape(n.input(0), Shape{}), dtype == DType::float64 ? dtype : DType::float32);
  const Tensor angles = arange(size) * (two_pi / (n.attr("periodic", true) ? size : size - 1));
  Tensor window = weights[1] * cos(angles);
  for (int k = 2; k < std::ssize(weights); ++k) window = window + (weights[k] * cos(k * angles));
  return astype(window + weights[0], dtype);
}

Tensor hamming_window(const Node& n) {
  if (n.opset() < 29) return cosine_window(n, {25.0 / 46, -21.0 / 46});
  return cosine_window(n, {n.attr("alpha", 0.54), -n.attr("beta", 0.46)});
}

/// Triangular filters whose corners lie on whole bins, evenly spaced in mels.
Tensor mel_filters(const Node& n) {
  constexpr double mels_in_a_decade = 2595;
  constexpr double knee = 700;
  const std::int64_t bands = checked_count("num_mel_bins", n.input(0).item<std::int64_t>());
  const std::int64_t length = length_input(n, 1, 0);
  const auto rate = n.input(2).item<double>();
  const auto low = n.input(3).item<double>();
  const auto high = n.input(4).item<double>();
  if (const bool valid = rate > 0 && low >= 0 && low <= high && high <= rate; !valid) {
    fail("{} bands from {} to {} Hz do not fit a sample rate of {}", bands, low, high, rate);
  }

  const auto mels = [](double hertz) { return mels_in_a_decade * std::log10(1 + (hertz / knee)); };
  // The standard's steps stop one short of the upper edge.
  const double step = (mels(high) - mels(low)) / static_cast<double>(bands + 2);
  Reals corners(bands + 2);
  for (int i = 0; i < std::ssize(corners); ++i) {
    const double hertz = knee * (std::pow(10, (mels(low) + (i * step)) / mels_in_a_decade) - 1);
    corners[i] = std::floor(static_cast<double>(length + 1) * hertz / rate);
  }
  const auto corner = [&](int i) { return narrow(tensor(corners), 0, i, i + bands); };
  const Tensor offset = expand_dims(arange(one_side_of(length)), -1) - corner(1);
  const Tensor reach = where(offset < 0, corner(0), corner(2)) - corner(1);
  return astype(where(offset == 0, 1, relu(1 - abs(offset / reach))), output_datatype_of(n).dtype);
}

}  // namespace

Rules signal_rules() {
  constexpr Traits window{.attributes = "periodic output_datatype", .settings = all_inputs};
  return {
      {"DFT", {"axis inverse onesided", Needs::values}, fourier_transform},
      {"STFT", {"onesided", Needs::values}, short_time_transform},
      {"HannWindow", window, [](const Node& n) { return cosine_window(n, {0.5, -0.5}); }},
      {"BlackmanWindow", window,
       [](const Node& n) { return cosine_window(n, {0.42, -0.5, 0.08}); }},
      {"HammingWindow",
       {.attributes = "periodic output_datatype alpha beta", .settings = all_inputs},
       hamming_window},
      {"MelWeightMatrix",
       {.attributes = "output_datatype",
        .needs = Needs::values,
        .settings = all_inputs,
        .type = output_datatype_of},
       mel_filters},
  };
}

}  // namespace plait::onnx
