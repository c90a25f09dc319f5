#include "backends/cuda/claims.hpp"

#include "backends/gpu/windows.hpp"

namespace plait::cuda {

Operand copy_of(const Operand& x, DType dtype, const Shape& shape, const Order& order,
                const Shape& before, Lowering& lowering, Context& context) {
  Operand copy = lowering.scratch(shape, dtype);
  copy.layout.strides = dense_strides(shape, order);
  lowering.emit(make_launch(context, gpu::padded_copy(x, copy, before)), {x}, {copy}, "copy");
  return copy;
}

void emit_fused(const std::function<std::shared_ptr<Routine>(Fusion)>& find, const Operand& a,
                const Operand& b, const Order& order, Lowering& lowering) {
  const DType dtype = a.dtype;
  // In float64, cuBLAS's relu turns NaN into zero.
  for (const Fusion able :
       {Fusion{true, true, dtype != DType::float64}, Fusion{.bias = true}, Fusion{}}) {
    const Epilogue epilogue =
        lowering.epilogue(order.back(), {able.bias, able.residual, able.relu, /*clamp=*/false});
    std::shared_ptr<Routine> routine =
        find({epilogue.bias.defined(), epilogue.residual.defined(), epilogue.lowest == 0});
    if (!routine) continue;

    Operand bias;
    Operand residual;
    if (epilogue.bias.defined())
      bias = lowering.read(epilogue.bias, dtype, row_major(epilogue.bias.ndim()));
    if (epilogue.residual.defined()) residual = lowering.read(epilogue.residual, dtype, order);
    const Operand result = lowering.write(epilogue.result, dtype, order);
    return lowering.emit(make_launch(std::move(routine), {result, a, b, bias, residual}),
                         {a, b, bias, residual}, {result});
  }
  fail("NVIDIA's libraries have no kernel for {} operands of {} and {}", to_string(dtype),
       to_string(a.shape), to_string(b.shape));
}

}  // namespace plait::cuda
