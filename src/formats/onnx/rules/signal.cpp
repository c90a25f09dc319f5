// Fourier transforms, and the windows and filter banks that go with them. As in ONNX, a signal is
// [..., length, 1] if it is real, and [..., length, 2] if it is complex.
#include <bit>
#include <cmath>
#include <numbers>

#include "formats/onnx/rules/families.hpp"

namespace plait::onnx {
namespace {

constexpr double turn = 2 * std::numbers::pi;

/// Up to here, one product with the whole matrix beats two smaller ones and the copies between.
constexpr std::int64_t longest_unfactored = 512;
/// Hours of sound, and a bound on the tables that a length can ask for.
constexpr std::int64_t longest_transform = std::int64_t{1} << 28;

/// cos(turn · k / n). Angles are folded in integers, so zeros and symmetries are exact.
double cosine(std::int64_t k, std::int64_t n) {
  const std::int64_t phase = std::abs(k) % n;
  const std::int64_t from_quarter = n - (4 * std::min(phase, n - phase));
  return std::sin(turn * static_cast<double>(from_quarter) / static_cast<double>(4 * n));
}

/// exp(i · turn · power(row, column) / n) as [rows, columns, 2], to be multiplied with `like`.
Tensor roots_of_unity(std::int64_t n, std::int64_t rows, std::int64_t columns, const Tensor& like,
                      const auto& power) {
  Reals parts;
  for (std::int64_t row = 0; row < rows; ++row) {
    for (std::int64_t column = 0; column < columns; ++column) {
      const std::int64_t k = power(row, column) % n;
      parts.insert(parts.end(), {cosine(k, n), cosine((4 * k) - n, 4 * n)});
    }
  }
  return tensor(parts, {rows, columns, 2}, {like.dtype(), home_of(like)});
}

Tensor real_part(const Tensor& z) { return narrow(z, -1, 0, 1); }
Tensor imaginary_part(const Tensor& z) { return narrow(z, -1, 1, 2); }
Tensor times_i(const Tensor& z) { return concat({-imaginary_part(z), real_part(z)}, -1); }

/// The product of any signal with a complex one.
Tensor times(const Tensor& z, const Tensor& factors) {
  return z.shape(-1) == 1 ? z * factors
                          : (real_part(z) * factors) + (imaginary_part(z) * times_i(factors));
}

/// The signal, cut or extended with zeros.
Tensor with_length(const Tensor& z, std::int64_t length) {
  return pad_axes(z, {-2}, {0, length - z.shape(-2)});
}

/// The sum of z[j] · exp(sign · i · turn · j · k / length) over j, for each k below `bins`.
class Transform {
 public:
  enum Sign : std::int8_t { forward = -1, inverse = 1 };

  Transform(Sign sign, std::int64_t length, std::int64_t bins)
      : sign_(sign), length_(length), bins_(bins) {}
  Transform(Sign sign, std::int64_t length) : Transform(sign, length, length) {}

  /// A signal that is shorter than `length` goes on with zeros.
  Tensor operator()(const Tensor& z) const {
    if (length_ <= longest_unfactored) return by_matrix(z);
    auto factor = static_cast<std::int64_t>(std::sqrt(length_));
    while (length_ % factor != 0) --factor;
    return with_length(factor > 1 ? by_factors(z, factor, length_ / factor) : by_convolution(z),
                       bins_);
  }

 private:
  [[nodiscard]] Tensor roots(std::int64_t rows, std::int64_t columns, const Tensor& like) const {
    return roots_of_unity(length_, rows, columns, like,
                          [this](std::int64_t j, std::int64_t k) { return sign_ * j * k; });
  }

  /// One real product does it, with a row of the matrix for each part of each element.
  [[nodiscard]] Tensor by_matrix(const Tensor& z) const {
    const Tensor table = roots(z.shape(-2), bins_, z);
    const Tensor matrix = z.shape(-1) == 1 ? table : stack({table, times_i(table)}, 1);
    const std::int64_t depth = z.shape(-2) * z.shape(-1);
    const Tensor signals = reshape(z, {size_between(z, 0, z.ndim() - 2), depth});
    return reshape(matmul(signals, reshape(matrix, {depth, 2 * bins_})), batched(z, {bins_, 2}));
  }

  /// Cooley and Tukey: the signal is a table, which is transformed down and then across.
  [[nodiscard]] Tensor by_factors(const Tensor& z, std::int64_t rows, std::int64_t columns) const {
    const auto turned = [](const Tensor& table) { return transpose(table, -3, -2); };
    const Tensor table = reshape(with_length(z, length_), batched(z, {rows, columns, z.shape(-1)}));
    const Tensor down = times(Transform(sign_, rows)(turned(table)), roots(columns, rows, z));
    return flatten(turned(Transform(sign_, columns)(turned(down))), -3, -2);
  }

  /// Bluestein, for a prime length: 2jk = j² + k² - (k - j)² makes the sum a convolution, which
  /// transforms of any greater length can do.
  [[nodiscard]] Tensor by_convolution(const Tensor& z) const {
    const auto size = static_cast<std::int64_t>(std::bit_ceil<std::uint64_t>(2 * length_));
    const auto chirp = [&](int sign, std::int64_t count) {
      const auto power = [&](std::int64_t /*row*/, std::int64_t j) {
        return sign * std::min(j, size - j) * std::min(j, size - j);
      };
      return squeeze(roots_of_unity(2 * length_, 1, count, z, power), 0);
    };
    const Transform there(forward, size);
    const Tensor spectrum =
        times(there(times(z, chirp(sign_, z.shape(-2)))), there(chirp(-sign_, size)) / size);
    return times(Transform(inverse, size, length_)(spectrum), chirp(sign_, length_));
  }

  /// The batch axes of z, and then `sizes`.
  static Shape batched(const Tensor& z, Shape sizes) {
    sizes.insert(sizes.begin(), z.shape().begin(), z.shape().end() - 2);
    return sizes;
  }

  Sign sign_;
  std::int64_t length_;
  std::int64_t bins_;
};

Tensor signal_of(const Node& n) {
  const Tensor x = at_least(2, n.input(0));
  if (x.shape(-1) != 1 && x.shape(-1) != 2) {
    fail("the signal {} must end in an axis of 1, or of 2 if it is complex", to_string(x.shape()));
  }
  return widened(as_real(x));
}

std::int64_t length_of(const Node& n, std::size_t input, std::int64_t fallback) {
  const auto length = n.has_input(input) ? n.input(input).item<std::int64_t>() : fallback;
  if (length < 1 || length > longest_transform) fail("a transform cannot have {} points", length);
  return length;
}

/// The bins from 0 to the highest frequency. In the spectrum of a real signal, the rest mirror
/// them.
std::int64_t one_side_of(std::int64_t length) { return (length / 2) + 1; }

Tensor spectrum_of(const Tensor& z, std::int64_t length, bool one_sided) {
  return Transform(Transform::forward, length, one_sided ? one_side_of(length) : length)(z);
}

/// A bin and its mirror image add up to twice the real part of either.
Tensor real_signal_of(const Tensor& side, std::int64_t length) {
  const Tensor bin = positions_along(side, -2);
  const Tensor both = where(logical_or(bin == 0, 2 * bin == length), side, 2 * side);
  return real_part(Transform(Transform::inverse, length)(both));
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
  const std::int64_t length = length_of(n, 1, gives_real ? 2 * (x.shape(axis) - 1) : x.shape(axis));
  const Tensor z = narrow(transpose(x, axis, -2), -2, 0, gives_real ? one_side_of(length) : length);
  const auto result = [&](const Tensor& y) {
    return astype(transpose(y, axis, -2), n.input(0).dtype());
  };
  if (!inverse) return result(spectrum_of(z, length, one_sided));
  return result((one_sided ? real_signal_of(z, length) : Transform(Transform::inverse, length)(z)) /
                length);
}

Tensor short_time_transform(const Node& n) {
  // ONNX Runtime takes [batch, length] for a real signal, and PyTorch exports that.
  const Tensor x = n.input(0).ndim() == 2 ? expand_dims(widened(n.input(0)), -1) : signal_of(n);
  const Tensor window = n.optional_input(2);
  const std::int64_t length = length_of(n, 3, window.defined() ? window.size() : x.shape(-2));
  if (window.defined() && window.shape() != Shape{length}) {
    fail("the window {} does not fit frames of {}", to_string(window.shape()), length);
  }
  Tensor frames = matrix_transpose(unfold(x, -2, length, n.input(1).item<std::int64_t>()));
  if (window.defined()) frames = frames * expand_dims(window, -1);
  return astype(spectrum_of(frames, length, n.attr("onesided", true)), n.input(0).dtype());
}

/// weights[0] + weights[1] · cos(angle) + weights[2] · cos(2 · angle) + ..., over one turn.
Tensor cosine_window(const Node& n, const Reals& weights) {
  const DType dtype = n.attr("output_datatype", DType::float32);
  const Tensor size =
      astype(reshape(n.input(0), Shape{}), dtype == DType::float64 ? dtype : DType::float32);
  const Tensor angles = arange(size) * (turn / (n.attr("periodic", true) ? size : size - 1));
  Tensor window = weights[1] * cos(angles);
  for (int k = 2; k < std::ssize(weights); ++k) window = window + (weights[k] * cos(k * angles));
  return astype(window + weights[0], dtype);
}

Tensor hamming_window(const Node& n) {
  if (n.opset() < 29) return cosine_window(n, {25.0 / 46, -21.0 / 46});
  return cosine_window(n, {n.attr("alpha", 0.54), -n.attr("beta", 0.46)});
}

/// Triangles whose corners are whole bins, evenly spaced in mels.
Tensor mel_filters(const Node& n) {
  constexpr double mels_in_a_decade = 2595;
  constexpr double knee = 700;
  const auto bands = n.input(0).item<std::int64_t>();
  const std::int64_t length = length_of(n, 1, 0);
  const auto rate = n.input(2).item<double>();
  const auto low = n.input(3).item<double>();
  const auto high = n.input(4).item<double>();
  if (const bool valid = bands >= 0 && bands <= longest_transform && rate > 0 && low >= 0 &&
                         low <= high && high <= rate;
      !valid) {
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
  return astype(where(offset == 0, 1, relu(1 - abs(offset / reach))),
                n.attr("output_datatype", DType::float32));
}

Type as_asked(const Node& n, std::size_t /*output*/) {
  return {n.attr("output_datatype", DType::float32)};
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
        .type = as_asked},
       mel_filters},
  };
}

}  // namespace plait::onnx
