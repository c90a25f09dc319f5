// Ops that the layers need and that are not public.
#pragma once

#include "ops/indexing/checks.hpp"
#include "plait/functional.hpp"

namespace plait {

// Like batch_norm_layer(), these follow the Model's mode, not `training`, when traced for a Model.
Tensor instance_norm_layer(const Tensor& x, const Tensor& running_mean, const Tensor& running_var,
                           const Tensor& weight, const Tensor& bias, bool training, double momentum,
                           double eps);
Tensor attention_layer(const Tensor& query, const Tensor& key, const Tensor& value,
                       AttentionOptions options, bool training);
/// Ones in the shape of x, but with size 1 along `shared_axes`.
Tensor one_for_each_slice(const Tensor& x, const Shape& shared_axes);

/// Drops whole slices: all elements along `shared_axes` are kept or dropped together.
Tensor dropout_slices_layer(const Tensor& x, const Shape& shared_axes, double p, bool training);

/// batch_norm_layer() for use while a Model's graph is recorded. The running variance is updated
/// with each batch's variance at this `correction`, as var() takes it: 1 in PyTorch, and 0 in
/// Keras.
Tensor deferred_batch_norm(const Tensor& x, const Tensor& running_mean, const Tensor& running_var,
                           const Tensor& weight, const Tensor& bias, double momentum, double eps,
                           int correction);

/// What scaled_dot_product_attention() multiplies the values by, before any dropout.
Tensor attention_weights(const Tensor& query, const Tensor& key, const Tensor& value,
                         const AttentionOptions& options);

/// Splits `axis` into axes of the given sizes, one of which may be -1. Unlike a reshape() to sizes
/// from shape_of(), it keeps the rank known.
Tensor unflatten(const Tensor& x, int axis, const Shape& sizes);

}  // namespace plait
