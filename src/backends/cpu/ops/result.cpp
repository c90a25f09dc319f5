#include "backends/cpu/ops/result.hpp"

namespace plait::cpu {

Result::Result(Lowering& lowering, const Order& order, Epilogue::Abilities able) {
  const Epilogue epilogue = lowering.epilogue(order.back(), able);
  bias_ = read_optional(lowering, epilogue.bias);
  if (epilogue.residual.defined()) residual_ = read_rows(lowering, epilogue.residual, order);
  lowest_ = epilogue.lowest;
  highest_ = epilogue.highest;
  y_ = lowering.write_rows(epilogue.result, real, order);
  step_ = row_step(y_, order).value();
  if (std::optional<Kernel> rest = lowering.take_rest())
    rest_ = std::make_shared<Interpreter>(std::move(*rest));
}

simd::Finish Result::finish(Buffers buffers) const {
  return {floats(bias_, buffers), floats(residual_, buffers), residual_.step, lowest_, highest_};
}

void Result::emit(Lowering& lowering, std::function<void(Buffers)> body,
                  std::vector<Operand> operands) const {
  operands.insert(operands.end(), {bias_, residual_});
  lowering.emit(launch(std::move(body)), operands, {y_});
}

}  // namespace plait::cpu
