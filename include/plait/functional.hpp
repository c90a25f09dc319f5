// Matrix products and the ops of neural networks, with PyTorch's conventions: images are
// [batch, channels, height, width]. A tensor argument with a default may be left undefined. The
// forms that end in 1d, 2d and 3d have that many spatial axes, and take an input with no batch axis
// too.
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

/// Pads so that each output size is ceil(input size / stride). An odd amount has its extra element
/// at the end (upper) or at the start (lower).
enum class AutoPad : std::uint8_t { none, same_upper, same_lower };

/// Each list has one value for all spatial axes, or one for each. `padding` may also have two for
/// each: all the amounts before, then all the amounts after.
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
Tensor conv1d(const Tensor& x, const Tensor& weight, const Tensor& bias,
              const ConvOptions& options = {});
Tensor conv2d(const Tensor& x, const Tensor& weight, const Tensor& bias,
              const ConvOptions& options = {});
Tensor conv3d(const Tensor& x, const Tensor& weight, const Tensor& bias,
              const ConvOptions& options = {});
Tensor conv1d(const Tensor& x, const Tensor& weight, const ConvOptions& options = {});
Tensor conv2d(const Tensor& x, const Tensor& weight, const ConvOptions& options = {});
Tensor conv3d(const Tensor& x, const Tensor& weight, const ConvOptions& options = {});

/// The lists are read as those of ConvOptions. `padding` is cut from the result, and
/// `output_padding` is added at its end. With `auto_pad`, each size of the result is the input's
/// times the stride.
struct ConvTransposeOptions {
  Ints stride = 1;
  Ints padding = 0;
  Ints output_padding = 0;
  std::int64_t groups = 1;
  Ints dilation = 1;
  AutoPad auto_pad = AutoPad::none;
};
/// The adjoint of convolution(). `weight` is [in, out / groups, kernel...].
Tensor conv_transpose(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                      const ConvTransposeOptions& options = {});
Tensor conv_transpose1d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                        const ConvTransposeOptions& options = {});
Tensor conv_transpose2d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                        const ConvTransposeOptions& options = {});
Tensor conv_transpose3d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                        const ConvTransposeOptions& options = {});

/// The lists are read as those of ConvOptions.
struct PoolOptions {
  /// The default is the kernel size.
  Ints stride{};
  Ints padding = 0;
  Ints dilation = 1;
  /// Keeps a last, partial window, provided that it starts inside the input or its front padding.
  bool ceil_mode = false;
  /// Whether an average counts the padding. It never counts the overhang of `ceil_mode`.
  bool count_include_pad = true;
  AutoPad auto_pad = AutoPad::none;
};
/// Pooling over all the axes after the first two.
Tensor max_pool(const Tensor& x, const Ints& kernel_size, const PoolOptions& options = {});
Tensor max_pool1d(const Tensor& x, const Ints& kernel_size, const PoolOptions& options = {});
Tensor max_pool2d(const Tensor& x, const Ints& kernel_size, const PoolOptions& options = {});
Tensor max_pool3d(const Tensor& x, const Ints& kernel_size, const PoolOptions& options = {});
Tensor avg_pool(const Tensor& x, const Ints& kernel_size, const PoolOptions& options = {});
Tensor avg_pool1d(const Tensor& x, const Ints& kernel_size, const PoolOptions& options = {});
Tensor avg_pool2d(const Tensor& x, const Ints& kernel_size, const PoolOptions& options = {});
Tensor avg_pool3d(const Tensor& x, const Ints& kernel_size, const PoolOptions& options = {});

/// Pooling to a given size, with windows that cover the input evenly.
Tensor adaptive_avg_pool(const Tensor& x, const Ints& output_size);
Tensor adaptive_avg_pool1d(const Tensor& x, const Ints& output_size);
Tensor adaptive_avg_pool2d(const Tensor& x, const Ints& output_size);
Tensor adaptive_avg_pool3d(const Tensor& x, const Ints& output_size);
Tensor adaptive_max_pool(const Tensor& x, const Ints& output_size);
Tensor adaptive_max_pool1d(const Tensor& x, const Ints& output_size);
Tensor adaptive_max_pool2d(const Tensor& x, const Ints& output_size);
Tensor adaptive_max_pool3d(const Tensor& x, const Ints& output_size);

/// Where the first maximum of each window lies among the row-major elements of its channel.
Tensor max_pool_indices(const Tensor& x, const Ints& kernel_size, const PoolOptions& options = {});
Tensor adaptive_max_pool_indices(const Tensor& x, const Ints& output_size);

/// The rows of `weight` that `indices` name, from 0 on. The row `padding_idx` gets no gradient.
Tensor embedding(const Tensor& indices, const Tensor& weight,
                 std::optional<std::int64_t> padding_idx = {});

Tensor softmax(const Tensor& x, int axis = -1);
Tensor log_softmax(const Tensor& x, int axis = -1);

struct NormOptions {
  /// The first of the trailing axes that are normalised together.
  int axis = -1;
  double eps = 1e-5;
};
Tensor layer_norm(const Tensor& x, const Tensor& weight = {}, const Tensor& bias = {},
                  const NormOptions& options = {});
Tensor rms_norm(const Tensor& x, const Tensor& weight = {}, const NormOptions& options = {});

struct BatchNormOptions {
  /// Normalises by the batch's own statistics, and assigns the running ones, which are variables.
  bool training = false;
  double momentum = 0.1;
  double eps = 1e-5;
};
Tensor batch_norm(const Tensor& x, const Tensor& running_mean, const Tensor& running_var,
                  const Tensor& weight = {}, const Tensor& bias = {},
                  const BatchNormOptions& options = {});

/// Normalises each of `num_groups` sets of channels of each sample. `weight` and `bias` have one
/// value for each channel.
Tensor group_norm(const Tensor& x, std::int64_t num_groups, const Tensor& weight = {},
                  const Tensor& bias = {}, double eps = 1e-5);

struct InstanceNormOptions {
  /// Normalises each channel of each sample by its own statistics, and assigns any running ones.
  bool use_input_stats = true;
  double momentum = 0.1;
  double eps = 1e-5;
};
Tensor instance_norm(const Tensor& x, const Tensor& running_mean = {},
                     const Tensor& running_var = {}, const Tensor& weight = {},
                     const Tensor& bias = {}, const InstanceNormOptions& options = {});

struct AttentionOptions {
  /// Bools that say which keys take part, or floats that are added to the scores.
  Tensor attn_mask{};
  bool is_causal = false;
  /// The default is 1 / sqrt(the size of a query).
  std::optional<double> scale{};
  /// The dropout of the weights, which is applied whatever the mode.
  double dropout_p = 0;
};
/// softmax(query · keyᵀ · scale + mask) · value. A query whose keys are all masked gives zeros.
Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const AttentionOptions& options = {});

}  // namespace plait
