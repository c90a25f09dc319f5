// What the losses share.
#pragma once

#include <optional>

#include "plait/losses.hpp"

namespace plait {

struct Op;

Tensor reduced(const Tensor& losses, Reduction reduction);

// These inspect a node of a graph or of the tape. They return nothing if it is not such a loss.

/// The reduction of a loss over classes, or `sum` for any other summed loss.
std::optional<Reduction> reduction_of(const Tensor& x);
/// The ignore_index of a loss against class indices.
std::optional<std::int64_t> ignored_label(const Tensor& x);
/// The divisor of such a loss's mean: the total weight of the labels that are not ignored.
Tensor weight_of_labels(const Tensor& x);

/// (losses): their sum. Unlike a sum() node, it marks a sum over the batch, even for a batch of
/// one.
extern const Op loss_sum_op;

}  // namespace plait
