// Matmuls and the ops of neural networks, with PyTorch's conventions: images are [batch, channels,
// height, width]. A tensor argument with a default may be left undefined. The forms that end in 1d,
// 2d and 3d have that many spatial axes, and also accept an input without a batch axis.
#pragma once

#include <optional>

#include "plait/losses.hpp"
#include "plait/tensor.hpp"

namespace plait {

/// NumPy's matmul: batch axes broadcast, and a vector counts as a row or a column.
Tensor matmul(const Tensor& a, const Tensor& b);
/// matmul(), for vectors and matrices only.
Tensor dot(const Tensor& a, const Tensor& b);
/// x · weightᵀ + bias, for a weight of [out, in].
Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias = {});

/// Automatic padding, so that each output size is ceil(input size / stride). An odd amount puts its
/// extra element at the end (`same_upper`) or at the start (`same_lower`).
enum class AutoPad : std::uint8_t { none, same_upper, same_lower };

/// Each list has one value for all spatial axes, or one for each. `padding` may also have two for
/// each axis: all the amounts before, followed by all the amounts after.
struct ConvOptions {
  Ints stride = 1;
  Ints padding = 0;
  Ints dilation = 1;
  std::int64_t groups = 1;
  AutoPad auto_pad = AutoPad::none;
};
/// A convolution in any number of spatial axes. `weight` is [out, in / groups, kernel...].
Tensor convolution(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                   const ConvOptions& options = {});
/// convolution() with a fixed number of spatial axes.
Tensor conv1d(const Tensor& x, const Tensor& weight, const Tensor& bias,
              const ConvOptions& options = {});
Tensor conv2d(const Tensor& x, const Tensor& weight, const Tensor& bias,
              const ConvOptions& options = {});
Tensor conv3d(const Tensor& x, const Tensor& weight, const Tensor& bias,
              const ConvOptions& options = {});
Tensor conv1d(const Tensor& x, const Tensor& weight, const ConvOptions& options = {});
Tensor conv2d(const Tensor& x, const Tensor& weight, const ConvOptions& options = {});
Tensor conv3d(const Tensor& x, const Tensor& weight, const ConvOptions& options = {});

/// The lists have the same form as in ConvOptions. `padding` is cropped from the result, and
/// `output_padding` is added at its end. With `auto_pad`, each output size is the input size times
/// the stride.
struct ConvTransposeOptions {
  Ints stride = 1;
  Ints padding = 0;
  Ints output_padding = 0;
  std::int64_t groups = 1;
  Ints dilation = 1;
  AutoPad auto_pad = AutoPad::none;
};
/// Transposed convolution: the adjoint of convolution(). `weight` is [in, out / groups, kernel...].
Tensor conv_transpose(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                      const ConvTransposeOptions& options = {});
Tensor conv_transpose1d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                        const ConvTransposeOptions& options = {});
Tensor conv_transpose2d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                        const ConvTransposeOptions& options = {});
Tensor conv_transpose3d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                        const ConvTransposeOptions& options = {});

/// The lists have the same form as in ConvOptions.
struct PoolOptions {
  /// The default is the kernel size.
  Ints stride{};
  Ints padding = 0;
  Ints dilation = 1;
  /// Keeps a last, partial window, provided that it starts inside the input or its leading padding.
  bool ceil_mode = false;
  /// Whether an average counts the padding. It never counts the overhang of `ceil_mode`.
  bool count_include_pad = true;
  AutoPad auto_pad = AutoPad::none;
};
/// The maximum of each window, over all axes after the first two.
Tensor max_pool(const Tensor& x, const Ints& kernel_size, const PoolOptions& options = {});
Tensor max_pool1d(const Tensor& x, const Ints& kernel_size, const PoolOptions& options = {});
Tensor max_pool2d(const Tensor& x, const Ints& kernel_size, const PoolOptions& options = {});
Tensor max_pool3d(const Tensor& x, const Ints& kernel_size, const PoolOptions& options = {});
/// The mean of each window, over all axes after the first two.
Tensor avg_pool(const Tensor& x, const Ints& kernel_size, const PoolOptions& options = {});
Tensor avg_pool1d(const Tensor& x, const Ints& kernel_size, const PoolOptions& options = {});
Tensor avg_pool2d(const Tensor& x, const Ints& kernel_size, const PoolOptions& options = {});
Tensor avg_pool3d(const Tensor& x, const Ints& kernel_size, const PoolOptions& options = {});

/// Average pooling to a given output size, with windows that cover the input evenly.
Tensor adaptive_avg_pool(const Tensor& x, const Ints& output_size);
Tensor adaptive_avg_pool1d(const Tensor& x, const Ints& output_size);
Tensor adaptive_avg_pool2d(const Tensor& x, const Ints& output_size);
Tensor adaptive_avg_pool3d(const Tensor& x, const Ints& output_size);
/// As adaptive_avg_pool(), with the maximum of each window.
Tensor adaptive_max_pool(const Tensor& x, const Ints& output_size);
Tensor adaptive_max_pool1d(const Tensor& x, const Ints& output_size);
Tensor adaptive_max_pool2d(const Tensor& x, const Ints& output_size);
Tensor adaptive_max_pool3d(const Tensor& x, const Ints& output_size);

/// The index of the first maximum of each window, among the row-major elements of its channel.
Tensor max_pool_indices(const Tensor& x, const Ints& kernel_size, const PoolOptions& options = {});
/// As max_pool_indices(), for adaptive_max_pool().
Tensor adaptive_max_pool_indices(const Tensor& x, const Ints& output_size);

/// The rows of `weight` at `indices`, which count from 0. The row `padding_idx` gets no gradient.
Tensor embedding(const Tensor& indices, const Tensor& weight,
                 std::optional<std::int64_t> padding_idx = {});

Tensor softmax(const Tensor& x, int axis = -1);
Tensor log_softmax(const Tensor& x, int axis = -1);

struct NormOptions {
  /// The first of the trailing axes that are normalised together.
  int axis = -1;
  double eps = 1e-5;
};
/// Normalises to zero mean and unit variance over the trailing axes, then scales and shifts.
Tensor layer_norm(const Tensor& x, const Tensor& weight = {}, const Tensor& bias = {},
                  const NormOptions& options = {});
/// Divides by the root mean square over the trailing axes, then scales by `weight`.
Tensor rms_norm(const Tensor& x, const Tensor& weight = {}, const NormOptions& options = {});

struct BatchNormOptions {
  /// Uses the batch's own statistics, and updates the running ones, which must be variables.
  bool training = false;
  double momentum = 0.1;
  double eps = 1e-5;
};
/// Normalises each channel by its mean and variance, then scales and shifts.
Tensor batch_norm(const Tensor& x, const Tensor& running_mean, const Tensor& running_var,
                  const Tensor& weight = {}, const Tensor& bias = {},
                  const BatchNormOptions& options = {});

/// Normalises each of `num_groups` groups of channels of each sample. `weight` and `bias` have one
/// value for each channel.
Tensor group_norm(const Tensor& x, std::int64_t num_groups, const Tensor& weight = {},
                  const Tensor& bias = {}, double eps = 1e-5);

struct InstanceNormOptions {
  /// Uses the input's own statistics, and updates the running ones if there are any.
  bool use_input_stats = true;
  double momentum = 0.1;
  double eps = 1e-5;
};
/// Normalises each channel of each sample, then scales and shifts.
Tensor instance_norm(const Tensor& x, const Tensor& running_mean = {},
                     const Tensor& running_var = {}, const Tensor& weight = {},
                     const Tensor& bias = {}, const InstanceNormOptions& options = {});

struct AttentionOptions {
  /// Bools that are true for the keys to attend to, or floats that are added to the scores.
  Tensor attn_mask{};
  /// Hides the keys after a query's own position.
  bool is_causal = false;
  /// The default is 1 / sqrt(the size of a query).
  std::optional<double> scale{};
  /// The dropout probability of the attention weights. It applies in evaluation mode too.
  double dropout_p = 0;
};
/// softmax(query · keyᵀ · scale + mask) · value. A query whose keys are all masked gives zeros.
Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const AttentionOptions& options = {});

}  // namespace plait
