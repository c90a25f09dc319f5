#include "backends/gpu/user_kernel.hpp"

#include <algorithm>

namespace plait::gpu {

void lower_user_kernel(const Call& call, Lowering& lowering,
                       const std::function<std::unique_ptr<Launch>(const Program&)>& load,
                       const Compile& compile) {
  std::vector<Operand> inputs;
  for (const Tensor& x : call.inputs()) {
    Operand& operand = inputs.emplace_back(lowering.read(x, x.dtype(), row_major(x.ndim())));
    if (lowering.buffer(operand).kind != Buffer::Kind::input) continue;
    // An input of the Plan may be unaligned.
    const Operand flat{operand.buffer, x.dtype(), {x.size()}, {{1}}};
    operand = lowering.scratch(flat.shape, flat.dtype);
    lowering.emit(compile(padded_copy(flat, operand, {0})), {flat}, {operand}, "copy");
  }
  const Tensor& y = call.output();
  const Operand result = lowering.write(y, y.dtype(), row_major(y.ndim()));

  Program program{.source = call.attr<std::string>(".source"),
                  .dispatches = {{}},
                  .entry = call.attr<std::string>("entry")};
  auto& [blocks, threads, arguments, is_cooperative, cluster] = program.dispatches.front();
  std::ranges::copy(call.ints("blocks"), blocks.begin());
  std::ranges::copy(call.ints("threads"), threads.begin());
  for (const Operand& x : inputs) arguments.push_back({x.buffer});
  arguments.push_back({result.buffer});
  lowering.emit(load(program), inputs, {result});
}

}  // namespace plait::gpu
