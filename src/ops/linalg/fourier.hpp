// Fourier transforms, as matmuls. A signal is [..., length, 1] if it is real, and [..., length, 2]
// if it is complex. Its sizes are known, and it is no longer than the transform.
#pragma once

#include "plait/tensor.hpp"

namespace plait {

/// Enough for hours of audio. It bounds the size of the tables that a transform needs.
inline constexpr std::int64_t longest_transform = std::int64_t{1} << 28;

/// The number of bins from 0 to the Nyquist frequency. In a real signal's spectrum, the rest mirror
/// them.
inline std::int64_t one_side_of(std::int64_t length) { return (length / 2) + 1; }

/// The transform of `length` points. A shorter signal is padded with zeros.
Tensor spectrum_of(const Tensor& z, std::int64_t length, bool one_sided);
/// The inverse of spectrum_of(), times `length`. A one-sided spectrum gives a real signal.
Tensor signal_of_spectrum(const Tensor& z, std::int64_t length, bool one_sided);

}  // namespace plait
