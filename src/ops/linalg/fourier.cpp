#include "ops/linalg/fourier.hpp"

#include <bit>
#include <cmath>
#include <numbers>

#include "ops/support.hpp"
#include "plait/functional.hpp"

namespace plait {
namespace {

constexpr double two_pi = 2 * std::numbers::pi;

/// Up to this length, one matmul with the full DFT matrix beats two smaller ones and the copies
/// between them.
constexpr std::int64_t longest_unfactored = 512;

/// cos(2π · k / n). Angles are folded in integers, so zeros and symmetries are exact.
double cosine(std::int64_t k, std::int64_t n) {
  const std::int64_t phase = std::abs(k) % n;
  const std::int64_t from_quarter = n - (4 * std::min(phase, n - phase));
  return std::sin(two_pi * static_cast<double>(from_quarter) / static_cast<double>(4 * n));
}

/// exp(2πi · power(row, column) / n) as [rows, columns, 2], in the dtype and on the device of
/// `like`.
Tensor roots_of_unity(std::int64_t n, std::int64_t rows, std::int64_t columns, const Tensor& like,
                      const auto& power) {
  std::vector<double> parts;
  for (std::int64_t row = 0; row < rows; ++row) {
    for (std::int64_t column = 0; column < columns; ++column) {
      const std::int64_t k = power(row, column) % n;
      parts.insert(parts.end(), {cosine(k, n), cosine((4 * k) - n, 4 * n)});
    }
  }
  return tensor(parts, {rows, columns, 2}, {like.dtype(), home_of(like)});
}

Tensor real_part(const Tensor& z) { return slice(z, 0, 1, {.axes = -1}); }
Tensor imaginary_part(const Tensor& z) { return slice(z, 1, 2, {.axes = -1}); }
Tensor times_i(const Tensor& z) { return concat({-imaginary_part(z), real_part(z)}, -1); }

/// The element-wise product of a real or complex signal with a complex one.
Tensor times(const Tensor& z, const Tensor& factors) {
  return z.shape(-1) == 1 ? z * factors
                          : (real_part(z) * factors) + (imaginary_part(z) * times_i(factors));
}

/// The signal, truncated or padded with zeros.
Tensor with_length(const Tensor& z, std::int64_t length) {
  return pad(z, {0, 0, 0, length - z.shape(-2)});
}

/// The sum of z[j] · exp(sign · 2πi · j · k / length) over j, for each k below `bins`.
class Transform {
 public:
  enum Sign : std::int8_t { forward = -1, inverse = 1 };

  Transform(Sign sign, std::int64_t length, std::int64_t bins)
      : sign_(sign), length_(length), bins_(bins) {}
  Transform(Sign sign, std::int64_t length) : Transform(sign, length, length) {}

  /// A signal shorter than `length` is padded with zeros.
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

  /// One real matmul, whose matrix has a row for each real or imaginary part of the signal.
  [[nodiscard]] Tensor by_matrix(const Tensor& z) const {
    const Tensor table = roots(z.shape(-2), bins_, z);
    const Tensor matrix = z.shape(-1) == 1 ? table : stack({table, times_i(table)}, 1);
    const std::int64_t depth = z.shape(-2) * z.shape(-1);
    const Tensor signals = reshape(z, {element_count(batched(z, {})), depth});
    return reshape(matmul(signals, reshape(matrix, {depth, 2 * bins_})), batched(z, {bins_, 2}));
  }

  /// Cooley-Tukey: views the signal as a matrix, and transforms its columns and then its rows.
  [[nodiscard]] Tensor by_factors(const Tensor& z, std::int64_t rows, std::int64_t columns) const {
    const auto transposed = [](const Tensor& table) { return transpose(table, -3, -2); };
    const Tensor table = reshape(with_length(z, length_), batched(z, {rows, columns, z.shape(-1)}));
    const Tensor down = times(Transform(sign_, rows)(transposed(table)), roots(columns, rows, z));
    return flatten(transposed(Transform(sign_, columns)(transposed(down))), -3, -2);
  }

  /// Bluestein's algorithm, for a prime length: 2jk = j² + k² - (k - j)² turns the sum into a
  /// convolution, which transforms of any greater length can compute.
  [[nodiscard]] Tensor by_convolution(const Tensor& z) const {
    const auto size = static_cast<std::int64_t>(std::bit_ceil<std::uint64_t>(2 * length_));
    const auto chirp = [&](int sign, std::int64_t count) {
      const auto power = [&](std::int64_t /*row*/, std::int64_t j) {
        return sign * std::min(j, size - j) * std::min(j, size - j);
      };
      return squeeze(roots_of_unity(2 * length_, 1, count, z, power), 0);
    };
    const Transform forward_transform(forward, size);
    const Tensor spectrum = times(forward_transform(times(z, chirp(sign_, z.shape(-2)))),
                                  forward_transform(chirp(-sign_, size)) / size);
    return times(Transform(inverse, size, length_)(spectrum), chirp(sign_, length_));
  }

  /// The batch axes of z, and then `sizes`.
  static Shape batched(const Tensor& z, const Shape& sizes) {
    return join_shapes({Shape(z.shape().begin(), z.shape().end() - 2), sizes});
  }

  Sign sign_;
  std::int64_t length_;
  std::int64_t bins_;
};

}  // namespace

Tensor spectrum_of(const Tensor& z, std::int64_t length, bool one_sided) {
  return Transform(Transform::forward, length, one_sided ? one_side_of(length) : length)(z);
}

Tensor signal_of_spectrum(const Tensor& z, std::int64_t length, bool one_sided) {
  const Transform back(Transform::inverse, length);
  if (!one_sided) return back(z);
  // A bin and its mirror image add up to twice the real part of either.
  const Tensor bin = positions_along(z, -2);
  return real_part(back(where(logical_or(bin == 0, 2 * bin == length), z, 2 * z)));
}

}  // namespace plait
