// torch.fft, and the short-time Fourier transform.
#include "ops/linalg/fourier.hpp"

#include <cmath>

#include "formats/torch/rules/families.hpp"

namespace plait::torch {
namespace {

enum class Direction : std::uint8_t { forward, inverse };

/// Argument 0 as a signal: its last axis has size 1 if it is real, and 2 if it is complex.
Tensor signal_of(const Node& n) {
  sizes_of(n[0]);
  const auto& declared = n.argument(0).declared;
  return widened(declared && declared->is_complex ? n[0] : expand_dims(as_real(n[0]), -1));
}

/// The transform of `length` points along an axis, times length^-power.
Tensor transformed(const Tensor& x, int axis, std::int64_t length, Direction direction,
                   bool one_sided, double power) {
  if (length < 1 || length > longest_transform) fail("a transform cannot have {} points", length);
  const bool is_inverse = direction == Direction::inverse;
  const std::int64_t used = is_inverse && one_sided ? one_side_of(length) : length;
  const Tensor z = slice(transpose(x, axis, -2), 0, used, {.axes = -2});
  const Tensor y =
      transpose((is_inverse ? signal_of_spectrum : spectrum_of)(z, length, one_sided), axis, -2);
  return power == 0 ? y : y * std::pow(length, -power);
}

/// Only the last of `axes` may be one-sided. A length of -1 is that of the input.
Tensor transformed_along(Tensor z, const Integers& axes, Integers lengths, Direction direction,
                         bool one_sided, double power) {
  if (lengths.empty()) lengths.assign(axes.size(), -1);
  if (axes.empty() || lengths.size() != axes.size()) fail("it needs a length for each axis");
  const bool gives_real = one_sided && direction == Direction::inverse;
  for (std::size_t step = 0; step < axes.size(); ++step) {
    // The axis with the real transform comes first in a forward transform, and last in an inverse
    // one.
    const std::size_t i = direction == Direction::inverse ? step : axes.size() - 1 - step;
    const int axis = normalize_axis(axes[i], z.ndim() - 1);
    const bool is_last = i + 1 == axes.size();
    const std::int64_t usual = is_last && gives_real ? 2 * (z.shape(axis) - 1) : z.shape(axis);
    z = transformed(z, axis, lengths[i] == -1 ? usual : lengths[i], direction, one_sided && is_last,
                    power);
  }
  return gives_real ? squeeze(z, -1) : z;
}

/// By default it transforms the last `count` axes. If `count` is 0, it takes one axis for each
/// given length, or all.
template <Direction direction, bool one_sided, int count>
Tensor fft(const Node& n) {
  const Tensor z = signal_of(n);
  const Integers lengths = n.integers(count == 1 ? "n" : "s");
  const std::int64_t all = lengths.empty() ? z.ndim() - 1 : std::ssize(lengths);
  const std::string_view norm = n.text("norm", "backward");
  const bool divides = (norm == "forward") == (direction == Direction::forward);
  return transformed_along(z, n.integers("dim", axes_between(-(count > 0 ? count : all), 0)),
                           lengths, direction, one_sided,
                           norm == "ortho" ? 0.5 : (divides ? 1 : 0));
}

/// The ops that run_decompositions() leaves. Their normalization codes 0, 1 and 2 are twice the
/// power.
Tensor core_fft(const Node& n) {
  const Integers axes = n.integers("dim");
  Integers lengths(axes.size(), -1);
  const bool gives_real = n.has("last_dim_size");
  if (gives_real && !lengths.empty()) lengths.back() = n.integer("last_dim_size");
  return transformed_along(signal_of(n), axes, lengths,
                           n.flag("forward", !gives_real) ? Direction::forward : Direction::inverse,
                           n.flag("onesided", gives_real), n.real("normalization") / 2);
}

struct Frames {
  explicit Frames(const Node& n)
      : length(n.integer("n_fft")),
        hop(n.integer("hop_length", length / 4)),
        power(n.flag("normalized") ? 0.5 : 0) {
    if (length < 1 || length > longest_transform || hop < 1 || hop > longest_transform)
      fail("it cannot take frames of {} that are {} apart", length, hop);
    window = n.has("window") ? n["window"] : ones(n.integer("win_length", length));
    const std::int64_t spare = length - size_of(window, 0);
    window = pad(window, {spare / 2, spare - (spare / 2)});
  }

  std::int64_t length;
  std::int64_t hop;
  double power;
  /// Padded so that it is centred in a frame.
  Tensor window;
};

/// [..., samples] to [..., bins, frames]
Tensor short_time_spectra(const Node& n) {
  const Frames frames(n);
  Tensor z = signal_of(n);
  if (n.overload == "center" && n.flag("center", true)) {
    const std::int64_t half = frames.length / 2;
    z = pad(z, {0, 0, half, half}, {.mode = pad_mode_of(n.text("pad_mode", "reflect"))});
  }
  const bool one_sided = n.flag("onesided", z.shape(-1) == 1);
  z = matrix_transpose(unfold(z, -2, frames.length, frames.hop) * frames.window);
  return transpose(transformed(z, -2, frames.length, Direction::forward, one_sided, frames.power),
                   -3, -2);
}

Tensor signal_of_frames(const Node& n) {
  if (n.flag("return_complex")) fail("a complex result is not supported");
  const Frames frames(n);
  const Tensor spectra = transpose(signal_of(n), -3, -2);
  const bool one_sided = n.flag("onesided", spectra.shape(-2) != frames.length);
  const Tensor pieces =
      take(transformed(spectra, -2, frames.length, Direction::inverse, one_sided, 1 - frames.power),
           int64_tensor(0), -1);
  const std::int64_t count = pieces.shape(-2);
  const std::int64_t total =
      frames.length + element_count({frames.hop, std::max<std::int64_t>(count - 1, 0)});
  const Tensor places = reshape(unfold(arange(total), 0, frames.length, frames.hop), {1, -1});
  const auto overlaid = [&](const Tensor& x) {
    const Tensor rows = reshape(x, {-1, places.size()});
    return scatter_add(zeros({rows.shape(0), total}, {.dtype = x.dtype()}), places, rows);
  };
  const Tensor envelope = overlaid(broadcast_to(square(frames.window), {count, frames.length}));

  const std::int64_t start = n.flag("center", true) ? frames.length / 2 : 0;
  const std::int64_t length =
      std::clamp<std::int64_t>(n.integer("length", total - (2 * start)), 0, longest_transform);
  const auto kept = [&](const Tensor& x) { return part_of(x, 1, start, start + length); };
  const Tensor y = kept(overlaid(pieces * frames.window)) / kept(envelope);
  const Tensor whole = pad(y, {0, length - y.shape(1)});
  return pieces.ndim() == 2 ? squeeze(whole, 0) : whole;
}

}  // namespace

Rules fourier_rules() {
  using enum Direction;
  return {
      {"fft_fft", fft<forward, false, 1>},
      {"fft_ifft", fft<inverse, false, 1>},
      {"fft_rfft", fft<forward, true, 1>},
      {"fft_irfft", fft<inverse, true, 1>},
      {"fft_fft2", fft<forward, false, 2>},
      {"fft_ifft2", fft<inverse, false, 2>},
      {"fft_rfft2", fft<forward, true, 2>},
      {"fft_irfft2", fft<inverse, true, 2>},
      {"fft_fftn", fft<forward, false, 0>},
      {"fft_ifftn", fft<inverse, false, 0>},
      {"fft_rfftn", fft<forward, true, 0>},
      {"fft_irfftn", fft<inverse, true, 0>},
      {"_fft_r2c _fft_c2r _fft_c2c", core_fft},
      {"stft", short_time_spectra},
      {"istft", signal_of_frames},
  };
}

}  // namespace plait::torch
