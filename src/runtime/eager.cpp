// Eager execution: each op is a Plan of its own.
#include "compiler/driver.hpp"
#include "compiler/passes/passes.hpp"
#include "compiler/target.hpp"
#include "ops/recurrent/recurrence.hpp"
#include "plait/autograd.hpp"
#include "plait/manipulation.hpp"
#include "runtime/cache.hpp"
#include "runtime/runner.hpp"

namespace plait {
namespace {

/// Enough for all the distinct ops of a large model's forward and backward pass.
constexpr std::size_t most_eager_plans = 4096;
/// There are too many eager Plans for each to keep a large arena.
constexpr std::size_t most_idle_bytes = 64 << 10;

Cache<Runner>& eager_plans() {
  // Never destroyed, since a device's driver may be gone by then.
  static auto* plans = new Cache<Runner>(most_eager_plans);
  return *plans;
}

/// An operand for a Plan on `device`. Uploading a number takes as long as a launch, so the recent
/// ones stay on a GPU.
Tensor as_operand(const Tensor& x, Device device) {
  constexpr std::size_t most_numbers = 256;
  if (x.ndim() > 0 || x.is_gpu() || !device.is_gpu()) return as_plan_input(x, device);
  static auto* numbers = new Cache<Tensor>(most_numbers);
  Key key;
  key << &device.backend() << x.dtype()
      << std::string_view(static_cast<const char*>(x.data()), byte_size(x.dtype()));
  const std::shared_ptr<Tensor> known = numbers->find(key);
  return *(known ? known
                 : numbers->insert(key, std::make_shared<Tensor>(as_plan_input(x, device))));
}

/// The axes along which `x` runs backwards through memory.
std::vector<std::int64_t> reversed_axes(const Tensor& x) {
  std::vector<std::int64_t> axes;
  for (int axis = 0; axis < x.ndim(); ++axis) {
    if (x.strides()[axis] < 0) axes.push_back(axis);
  }
  return axes;
}

/// Flips `x` along the axes on which `model` is reversed.
Tensor flip_like(const Tensor& x, const Tensor& model) {
  const std::vector<std::int64_t> axes = reversed_axes(model);
  return axes.empty() ? x : flip(x, axes);
}

}  // namespace

void Target::evaluate(const Tensor& node) {
  const UntracedScope outside;
  Node& result = node.node();
  Key key;
  key << this << result.op << result.attributes;
  Tensors inputs;
  PlanOptions options{.device = result.device, .row_major_outputs = false};
  for (const Tensor& x : result.inputs) {
    // A view with negative strides is passed un-reversed, and the Plan reverses it again. Copying
    // it instead would need an eager op on that same view.
    inputs.push_back(as_operand(flip_like(x, x), result.device));
    options.input_strides.push_back(plan_strides(inputs.back()));
    key << x.dtype() << x.shape() << options.input_strides.back() << reversed_axes(x);
  }

  std::shared_ptr<Runner> runner = eager_plans().find(key);
  if (!runner && is_too_long_to_unroll(node, *this)) {
    const NoGrad no_grad;
    result.data = in_chunks(Call(node)).node().data;
    return;
  }
  if (!runner) {
    Dag graph;
    Tensors operands;
    const OriginScope of_any_node(nullptr);
    for (const Tensor& x : result.inputs) {
      graph.inputs.push_back(make_placeholder(x.node().type, result.device));
      operands.push_back(flip_like(graph.inputs.back(), x));
    }
    graph.outputs = {apply(*result.op, operands, result.attributes)};
    runner = eager_plans().insert(
        key, std::make_shared<Runner>(make_plan(graph, *this, options), most_idle_bytes));
  }
  result.data = runner->run(inputs).front().node().data;
}

}  // namespace plait
