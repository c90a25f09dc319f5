// Convolution and its two gradients, with the channels last. A 1×1 convolution is a matmul,
// depthwise ones get generated kernels, and the rest goes to cuDNN.
#include <algorithm>
#include <array>

#include "backends/cuda/ops/claims.hpp"
#include "backends/cuda/ops/folding.hpp"
#include "backends/gpu/schedule.hpp"
#include "core/tensor/convert.hpp"
#include "ops/records.hpp"

namespace plait::cuda {
namespace {

using Pass = Convolution::Pass;

constexpr std::size_t most_window_axes = 3;

Convolution problem_of(const Call& call, DType dtype) {
  const Op* const op = call.output().node().op;
  const Pass pass = op == &convolution_op                  ? Pass::forward
                    : op == &convolution_input_gradient_op ? Pass::input_gradient
                                                           : Pass::weight_gradient;
  const Shape& x = pass == Pass::input_gradient ? call.output().shape() : call.shape(0);
  const Shape& weight = pass == Pass::weight_gradient ? call.output().shape() : call.shape(1);
  Window window = pass == Pass::forward ? window_of(call) : window_of_adjoint(call);
  // A stride may skip the end of the padding. Symmetric padding then gives the same result.
  for (WindowAxis& axis : window) {
    const std::int64_t slack = axis.input + (2 * axis.before) - axis.span();
    if (slack >= 0 && (slack / axis.stride) + 1 == axis.output) axis.after = axis.before;
  }
  return {pass, dtype, x[0], x[1], weight[0], call.attr<std::int64_t>("groups"), window};
}

/// The same problem for cuBLAS, with the same Addresses.
Matmul as_matmul(const Convolution& problem) {
  const std::int64_t pixels = element_count(windowed_shape(problem.batch, 1, problem.window));
  const auto matrix = [](std::int64_t pitch, bool column_major) {
    return Matmul::Matrix{column_major, pitch, 0, gpu::vector_bytes};
  };
  const std::int64_t in = problem.channels;
  const std::int64_t out = problem.filters;
  if (problem.pass == Pass::forward)
    return {problem.dtype, 1, pixels, out, in, matrix(in, false), matrix(in, true), problem.fusion};
  if (problem.pass == Pass::input_gradient)
    return {problem.dtype, 1, pixels, in, out, matrix(out, false), matrix(in, false),
            problem.fusion};
  return {problem.dtype, 1, out, in, pixels, matrix(out, true), matrix(in, false), problem.fusion};
}

FindRoutine finder_of(const Convolution& problem, Libraries& libraries) {
  return [problem = problem, &libraries](Fusion fusion) mutable {
    problem.fusion = fusion;
    return problem.is_pointwise() ? libraries.find(as_matmul(problem), problem)
                                  : libraries.find(problem);
  };
}

/// A copy converts too, so it can read an input of the Plan, or a variable, in its own dtype.
Operand read_for_copy(const Tensor& x, DType dtype, Lowering& lowering) {
  const bool is_given = x.node().op == nullptr || x.node().is_reading();
  return lowering.read(x, is_given ? x.dtype() : dtype);
}

Operand read_image(const Tensor& x, const Folding& folding, Lowering& lowering, Context& context) {
  const DType dtype = folding.problem.dtype;
  const Order order = channels_last(x.ndim());
  if (folding.image == x.shape() && folding.before == Shape(x.ndim()))
    return lowering.read(x, dtype, order);
  return copy_of(read_for_copy(x, dtype, lowering), dtype, folding.image, order, folding.before,
                 lowering, context);
}

/// Runs spread() at compile time. It loads no vectors of the weight, which may thus be unaligned.
Tensor spread_eagerly(const Tensor& weight, const Folding& folding, Context& context) {
  const DType dtype = folding.problem.dtype;
  Tensor filters = allocate_tensor(folding.filters, dtype, weight.device());
  const gpu::BoundedKernel kernel =
      folding.spread({0, weight.dtype(), weight.shape(), {weight.strides()}}, {1, dtype});
  // Another image size may need the filters spread in another way.
  run_now(gpu::generate(kernel, dialect, {context.multiprocessors()}, gpu::Fit::universal),
          {weight, filters}, context);
  return filters;
}

Operand read_filters(const Tensor& x, const Folding& folding, Lowering& lowering,
                     Context& context) {
  const DType dtype = folding.problem.dtype;
  if (!folding.changes_filters) return lowering.read(x, dtype, channels_last(x.ndim()));
  if (lowering.is_fixed(x)) {
    const std::string recipe = fmt::format("{} {} for a stride of {}", to_string(dtype),
                                           to_string(folding.filters), folding.stride);
    return lowering.read_packed(
        x, recipe, [&](const Tensor& value) { return spread_eagerly(value, folding, context); });
  }
  const Operand weight = read_for_copy(x, dtype, lowering);
  Operand filters = lowering.scratch(folding.filters, dtype);
  lowering.emit(make_launch(context, folding.spread(weight, filters)), {weight}, {filters}, "copy");
  return filters;
}

void lower_weight_gradient(const Call& call, const Folding& folding, Lowering& lowering,
                           Libraries& libraries) {
  const DType dtype = folding.problem.dtype;
  const Order order = channels_last(call.shape(0).size());
  const Operand x = read_image(call.input(0), folding, lowering, libraries.context());
  const Operand dy = lowering.read(call.input(1), dtype, order);
  const Operand weight = lowering.write(call.output(), dtype, order);
  const Operand filters =
      folding.changes_filters ? lowering.scratch(folding.filters, dtype) : weight;
  lowering.emit(make_launch(finder_of(folding.problem, libraries)({}), {filters, dy, x}), {dy, x},
                {filters});
  if (folding.changes_filters)
    lowering.emit(make_launch(libraries.context(), folding.collect(filters, weight)), {filters},
                  {weight}, "copy");
}

}  // namespace

bool is_generated(const Call& convolution) {
  return is_depthwise(convolution) || gpu::is_tiny_product(convolution);
}

bool claims_convolution(const Call& call, DType dtype, Libraries& libraries) {
  if (!is_floating(dtype)) return false;
  const Convolution problem = problem_of(call, dtype);
  const bool is_forward = problem.pass == Pass::forward;
  if (is_forward && is_depthwise(call)) return true;
  const auto fits = [](const Tensor& x) { return x.size() <= most_elements; };
  if (!fits(call.output()) || !std::ranges::all_of(call.inputs(), fits)) return false;
  if (problem.is_pointwise()) return true;
  if (dtype == DType::float64 || problem.window.size() > most_window_axes) return false;
  if (is_forward) return true;

  // Gradients that fail these tests are decomposed. Depthwise ones then get generated kernels.
  const auto is_even = [](const WindowAxis& axis) {
    return axis.before >= 0 && axis.before == axis.after &&
           ((axis.input + (2 * axis.before) - axis.span()) / axis.stride) + 1 == axis.output;
  };
  // cuDNN is slow to give an image of a few channels. Its phases together have more.
  constexpr std::int64_t fewest_channels = 8;
  if (problem.pass == Pass::input_gradient && is_half(dtype) && problem.channels < fewest_channels)
    return false;
  return std::ranges::all_of(problem.window, is_even) &&
         (problem.groups == 1 || problem.groups < problem.channels) &&
         finder_of(Folding(problem).problem, libraries)({}) != nullptr;
}

void lower_convolution(const Call& call, Lowering& lowering, Libraries& libraries) {
  const DType dtype = lowering.storage_dtype(call.output());
  const Folding folding(problem_of(call, dtype));
  const Pass pass = folding.problem.pass;
  Context& context = libraries.context();
  if (pass == Pass::forward && is_depthwise(call))
    return gpu::lower_depthwise(call, lowering, compiler_of(context));
  if (pass == Pass::forward && gpu::is_tiny_product(call))
    return gpu::lower_tiny_product(call, lowering, compiler_of(context));
  if (pass == Pass::weight_gradient)
    return lower_weight_gradient(call, folding, lowering, libraries);
  const Order order = channels_last(call.shape(0).size());
  const FindRoutine find = finder_of(folding.problem, libraries);
  if (pass == Pass::forward) {
    const Operand filters = read_filters(call.input(1), folding, lowering, context);
    const Operand x = read_image(call.input(0), folding, lowering, context);
    return emit_fused(find, x, filters, order, lowering, context, folding.copies);
  }
  const Operand dy = lowering.read(call.input(0), dtype, order);
  const Operand weight = lowering.read(call.input(1), dtype, order);
  emit_fused(find, dy, weight, order, lowering, context);
}

}  // namespace plait::cuda
