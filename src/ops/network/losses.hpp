// What the losses share.
#pragma once

#include <optional>

#include "plait/losses.hpp"

namespace plait {

struct Op;

Tensor reduced(const Tensor& losses, Reduction reduction);

// These look at a node of a graph or of the tape, and give nothing for any other op.

/// That of a loss over classes, or `sum` for the sum of another loss.
std::optional<Reduction> reduction_of(const Tensor& x);
/// Of a loss against class indices.
std::optional<std::int64_t> ignored_label(const Tensor& x);
/// What the mean of such a loss divides by: the total weight of the labels that count.
Tensor weight_of_labels(const Tensor& x);

/// (losses): their sum. Unlike sum(), it is known to run over the batch, however small that is.
extern const Op loss_sum_op;

}  // namespace plait
