// Random augmentation of training images.
#pragma once

#include "plait/data.hpp"
#include "train/data/data_rng.hpp"

namespace plait {

/// Throws for an option that is out of range.
void check_augmentation(const Augmentation& augmentation);
/// preprocess() of a random augmentation of `image`, which is row-major and has 1 or 3 channels.
Tensor preprocess_augmented(const Tensor& image, const Augmentation& augmentation,
                            PreprocessOptions options, DataRng& rng);

}  // namespace plait
