// Fourier transforms, as matrix products. A signal is [..., length, 1] if it is real, and
// [..., length, 2] if it is complex. Its sizes are known, and it is no longer than the transform.
#pragma once

#include "plait/tensor.hpp"

namespace plait {

/// Hours of sound, and a bound on the tables that a length can ask for.
inline constexpr std::int64_t longest_transform = std::int64_t{1} << 28;

/// The bins from 0 to the highest frequency. In the spectrum of a real signal, the rest mirror
/// them.
inline std::int64_t one_side_of(std::int64_t length) { return (length / 2) + 1; }

/// The transform of `length` points. A shorter signal goes on with zeros.
Tensor spectrum_of(const Tensor& z, std::int64_t length, bool one_sided);
/// `length` times the inverse of that. One side of a spectrum gives a real signal.
Tensor signal_of_spectrum(const Tensor& z, std::int64_t length, bool one_sided);

}  // namespace plait
