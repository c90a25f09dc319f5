#include "backends/cuda/ops/claims.hpp"

#include "core/tensor/convert.hpp"

namespace plait::cuda {

gpu::Compile compiler_of(Context& context) {
  return [&context](const gpu::BoundedKernel& kernel) { return make_launch(context, kernel); };
}

gpu::Argument address_of(const Operand& x) {
  if (!x.defined()) return {};
  return {x.buffer, x.layout.offset * static_cast<std::int64_t>(byte_size(x.dtype))};
}

void run_now(gpu::Program program, const Tensors& buffers, Context& context) {
  std::vector<std::byte*> addresses;
  for (const Tensor& x : buffers) addresses.push_back(x.node().region().address());
  const std::unique_ptr<StreamLaunch> launch = make_launch(context, std::move(program));
  const Context::Scope scope(context);
  const auto lock = context.lock();
  launch->enqueue({.buffers = addresses, .stream = main_stream()});
}

Operand copy_of(const Operand& x, DType dtype, const Shape& shape, const Order& order,
                const Shape& before, Lowering& lowering, Context& context) {
  Operand copy = lowering.scratch(shape, dtype);
  copy.layout.strides = dense_strides(shape, order);
  lowering.emit(make_launch(context, gpu::padded_copy(x, copy, before)), {x}, {copy}, "copy");
  return copy;
}

ResultWithSums write_with_sums(DType dtype, const Order& order, Lowering& lowering) {
  const Epilogue epilogue = lowering.epilogue(order.back(), {.relu = false, .clamp = false});
  ResultWithSums operands;
  if (epilogue.bias.defined())
    operands.bias = lowering.read(epilogue.bias, dtype, row_major(epilogue.bias.ndim()));
  if (epilogue.residual.defined())
    operands.residual = lowering.read(epilogue.residual, dtype, order);
  operands.result = lowering.write(epilogue.result, dtype, order);
  return operands;
}

void emit_fused(const FindRoutine& find, const Operand& a, const Operand& b, const Order& order,
                Lowering& lowering, Context& context, std::int64_t copies) {
  const DType dtype = a.dtype;
  // In float64, cuBLAS's relu turns NaN into zero. Its GELU is within 5e-4 of the exact one, which
  // is what rounding the argument to bfloat16 would cost.
  const auto abilities = std::to_array<Epilogue::Abilities>({
      {.relu = dtype != DType::float64,
       .clamp = false,
       .gelu = dtype == DType::bfloat16,
       .gelu_tanh = is_half(dtype)},
      {.residual = false, .relu = false, .clamp = false},
      {.bias = false, .residual = false, .relu = false, .clamp = false},
  });
  for (const Epilogue::Abilities& able : abilities) {
    const Epilogue epilogue = lowering.epilogue(order.back(), able);
    std::shared_ptr<Routine> routine = find({epilogue.bias.defined(), epilogue.residual.defined(),
                                             epilogue.lowest == 0, epilogue.gelu});
    if (!routine) continue;

    Operand bias;
    Operand residual;
    if (epilogue.bias.defined())
      bias = lowering.read(epilogue.bias, dtype, row_major(epilogue.bias.ndim()));
    if (bias.defined() && copies > 1) {
      const Operand repeated{bias.buffer, dtype, {copies, epilogue.bias.size()}, {{0, 1}}};
      bias = copy_of(repeated, dtype, repeated.shape, row_major(2), {0, 0}, lowering, context);
    }
    if (epilogue.residual.defined()) residual = lowering.read(epilogue.residual, dtype, order);
    const Operand result = lowering.write(epilogue.result, dtype, order);
    return lowering.emit(make_launch(std::move(routine), {result, a, b, bias, residual}),
                         {a, b, bias, residual}, {result});
  }
  fail("NVIDIA's libraries have no kernel for {} operands of {} and {}", to_string(dtype),
       to_string(a.shape), to_string(b.shape));
}

}  // namespace plait::cuda
