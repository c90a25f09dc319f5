// Convolution and max pooling, with the channels last. A 1×1 convolution is a matrix product,
// depthwise ones and pooling are printed, and the rest goes to cuDNN.
#include <algorithm>
#include <limits>

#include "backends/cuda/claims.hpp"
#include "backends/gpu/schedule.hpp"
#include "backends/gpu/windows.hpp"
#include "core/convert.hpp"
#include "plait/elementwise.hpp"
#include "plait/manipulation.hpp"

namespace plait::cuda {
namespace {

/// Many of cuDNN's engines index with 32 bits.
constexpr std::int64_t most_elements = std::numeric_limits<std::int32_t>::max();
constexpr int most_window_axes = 3;

bool is_pointwise(const Call& call) {
  return call.attr<std::int64_t>("groups") == 1 &&
         std::ranges::all_of(window_of(call), [](const WindowAxis& axis) {
           return axis.size == 1 && axis.stride == 1 && axis.output == axis.input;
         });
}

gpu::Compile compiler_of(Context& context) {
  return [&context](const gpu::BoundedKernel& kernel) { return make_launch(context, kernel); };
}

void lower_pointwise(const Call& call, Lowering& lowering, Libraries& libraries) {
  const DType dtype = lowering.storage_dtype(call.output());
  const Order order = channels_last(call.shape(0).size());
  const std::int64_t channels = call.shape(0)[1];
  const Operand x = lowering.read(call.input(0), dtype, order);
  const Operand weight = lowering.read(call.input(1), dtype, order);
  const auto find = [&](Fusion fusion) {
    return libraries.find(
        Product{.dtype = dtype,
                .rows = call.input(0).size() / channels,
                .columns = weight.shape[0],
                .depth = channels,
                .a = {.pitch = channels, .alignment = gpu::vector_bytes},
                .b = {.column_major = true, .pitch = channels, .alignment = gpu::vector_bytes},
                .fusion = fusion});
  };
  emit_fused(find, x, weight, order, lowering);
}

/// Tensor cores read channels in eights, or as the four of a padded RGB pixel.
std::int64_t padded_channels(std::int64_t channels) {
  return channels <= 4 ? 4 : round_up(channels, 8);
}

Operand read_weight(const Tensor& weight, DType dtype, std::int64_t channels, Lowering& lowering) {
  const Order order = channels_last(weight.ndim());
  if (channels == weight.shape(1)) return lowering.read(weight, dtype, order);
  const auto pack = [&](const Tensor& value) {
    const Tensor filters = permute_dims(value, Shape(order.begin(), order.end()));
    return astype(pad(filters, {0, channels - weight.shape(1)}), dtype).contiguous();
  };
  return lowering.read_packed(weight, fmt::format("padded channels, {}", to_string(dtype)), pack);
}

void lower_with_cudnn(const Call& call, Lowering& lowering, Libraries& libraries) {
  const DType dtype = lowering.storage_dtype(call.output());
  const Shape& given = call.shape(0);
  const Order order = channels_last(given.size());
  Convolution problem{
      dtype,          given[0], given[1], call.shape(1)[0], call.attr<std::int64_t>("groups"),
      window_of(call)};
  if (is_half(dtype) && problem.groups == 1 && lowering.is_fixed(call.input(1))) {
    problem.channels = padded_channels(problem.channels);
  }

  // Most engines pad both ends alike, so what one end has more of goes into a copy.
  Shape shape{problem.batch, problem.channels};
  Shape before(2);
  for (WindowAxis& axis : problem.window) {
    const std::int64_t both = std::min(axis.before, axis.after);
    before.push_back(axis.before - both);
    shape.push_back(axis.input += axis.before + axis.after - (2 * both));
    axis.before = axis.after = both;
  }
  if (problem.window.size() == 1) problem.window.insert(problem.window.begin(), WindowAxis{});

  // The copy converts too, so it can take an argument of the Plan as it comes.
  const Tensor& input = call.input(0);
  const DType stored = input.node().op == nullptr ? input.dtype() : dtype;
  const Operand x = shape == given ? lowering.read(input, dtype, order)
                                   : copy_of(lowering.read(input, stored), dtype, shape, order,
                                             before, lowering, libraries.context());
  const Operand weight =
      read_weight(call.input(1), dtype, problem.channels / problem.groups, lowering);
  const auto find = [&](Fusion fusion) {
    problem.fusion = fusion;
    return libraries.find(problem);
  };
  emit_fused(find, x, weight, order, lowering);
}

}  // namespace

bool claims_convolution(const Call& call, DType dtype) {
  if (!is_floating(dtype)) return false;
  if (gpu::is_depthwise(call)) return true;
  if (std::max(call.input(0).size(), call.output().size()) > most_elements) return false;
  return is_pointwise(call) ||
         (dtype != DType::float64 && call.input(0).ndim() <= 2 + most_window_axes);
}

void lower_convolution(const Call& call, Lowering& lowering, Libraries& libraries) {
  if (gpu::is_depthwise(call))
    return gpu::lower_depthwise(call, lowering, compiler_of(libraries.context()));
  if (is_pointwise(call)) return lower_pointwise(call, lowering, libraries);
  lower_with_cudnn(call, lowering, libraries);
}

void lower_max_pool(const Call& call, Lowering& lowering, Libraries& libraries) {
  gpu::lower_max_pool(call, lowering, compiler_of(libraries.context()));
}

}  // namespace plait::cuda
