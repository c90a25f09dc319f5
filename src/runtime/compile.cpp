#include "plait/compile.hpp"

#include <algorithm>
#include <atomic>

#include "autograd/recompute.hpp"
#include "compiler/driver.hpp"
#include "compiler/passes/draws.hpp"
#include "compiler/passes/passes.hpp"
#include "core/support/environment.hpp"
#include "core/tensor/exposure.hpp"
#include "core/tensor/variable.hpp"
#include "plait/autograd.hpp"
#include "runtime/cache.hpp"
#include "runtime/runner.hpp"
#include "runtime/weight_cache.hpp"

namespace plait {
namespace {

constexpr std::size_t most_traces = 64;
/// For one signature: training and evaluation, with and without gradients at hand, and so on.
constexpr std::size_t most_variants = 8;

/// Beyond this many, the user is told why the function keeps being compiled.
constexpr int most_quiet_traces = 16;

/// A variable that is passed stays itself, so that the function can assign it and its gradient.
Tensors values_among(Tensors arguments) {
  std::erase_if(arguments, [](const Tensor& x) { return x.is_variable(); });
  return arguments;
}

/// The function as it was traced for one signature, in one state of the world.
struct Variant {
  std::vector<Trace::Guard> guards;
  std::vector<Trace::Requirement> requirements;
  /// If it draws random numbers, their keys are its last input, so that a recomputation gets the
  /// same.
  Dag graph;
  std::size_t draws;
  Recomputation recomputation;
  std::shared_ptr<Runner> runner;

  [[nodiscard]] bool holds() const {
    return std::ranges::all_of(guards, [](const Trace::Guard& guard) { return guard(); });
  }

  /// The graph's inputs for a call: the arguments that are values, checked, and then new keys.
  [[nodiscard]] Tensors inputs_for(const Tensors& arguments) const {
    Tensors values = values_among(arguments);
    for (const auto& [value, check] : requirements) {
      for (std::size_t i = 0; i < values.size(); ++i) {
        if (same_node(graph.inputs[i], value)) check(values[i]);
      }
    }
    if (draws > 0) values.push_back(draw_keys(draws));
    return values;
  }

  [[nodiscard]] Tensors on_device(Tensors inputs) const {
    const NoGrad no_grad;
    for (Tensor& x : inputs) x = x.to(runner->plan().device).contiguous();
    return inputs;
  }
};

using Variants = std::vector<std::shared_ptr<Variant>>;

Key signature_of(const Tensors& arguments) {
  Key key;
  key << is_grad_enabled() << &get_device().backend();
  for (const Tensor& x : arguments) {
    key << x.is_variable();
    if (x.is_variable()) {
      key << x.node().id;
    } else {
      key << x.dtype() << x.shape() << &x.device().backend() << x.requires_grad();
    }
  }
  return key;
}

std::string describe(const Tensors& arguments) {
  std::string text;
  for (const Tensor& x : arguments)
    text += fmt::format(" {}{}", to_string(x.dtype()), to_string(x.shape()));
  return text.empty() ? " no arguments" : text;
}

Device device_for(const Dag& graph) {
  const Tensors nodes = topological_order(graph.roots());
  const auto on_gpu = std::ranges::find_if(nodes, &Tensor::is_gpu);
  return on_gpu == nodes.end() ? Device() : on_gpu->device();
}

/// What an earlier trace left behind would be computed anew, and not have the value that it had.
void require_own_nodes(const Dag& graph, std::uint64_t first_new_id) {
  for (const Tensor& x : topological_order(graph.roots())) {
    const Node& node = x.node();
    if (node.id > first_new_id || node.has_data() || node.type.kind == Type::Kind::sequence)
      continue;
    fail(
        "compile: the function uses a tensor from another trace, whose elements are gone. Keep "
        "what lasts from call to call in a variable, or return it and pass it again");
  }
}

/// In a trace zeros() and its like stay on the CPU, and so would state that is made from them.
void move_new_state(const Dag& graph, std::uint64_t first_new_id) {
  const UntracedScope now;
  const Device device = device_for(graph);
  for (const Update& update : graph.updates) {
    const Tensor& state = update.variable;
    if (state.node().id > first_new_id && !state.is_gpu()) move_variable(state, device);
  }
}

}  // namespace

class CompiledFunction::State {
 public:
  State(Function function, const CompileOptions& options)
      : function_(std::move(function)), precision_(options.dtype.value_or(DType::float32)) {
    require_precision("a compiled function", options.dtype);
  }

  [[nodiscard]] const Function& function() const { return function_; }
  TrialTape& trial() { return trial_; }

  std::shared_ptr<Variant> variant_for(const Tensors& arguments) {
    const Key key = signature_of(arguments);
    const std::shared_ptr<const Variants> known = variants_.find(key);
    Variants variants = known ? *known : Variants();
    const auto found = std::ranges::find_if(variants, &Variant::holds);
    if (found != variants.end() && !(*found)->runner->plan().is_stale()) return *found;

    // Folding pays for weights that stay as they are. One that changed is likely to change again.
    const bool went_stale = found != variants.end();
    const std::shared_ptr<Variant> variant =
        went_stale ? std::make_shared<Variant>(**found) : record(arguments);
    const bool fold = !went_stale && variant->graph.updates.empty() &&
                      std::ranges::none_of(arguments, &Tensor::is_variable);
    const Device device = device_for(variant->graph);
    variant->runner = std::make_shared<Runner>(make_plan(
        variant->graph, target_of(device),
        {.device = device, .precision = precision_, .weights = fold ? &weights_ : nullptr}));

    if (went_stale || variants.size() == most_variants)
      variants.erase(went_stale ? found : variants.begin());
    variants.push_back(variant);
    variants_.insert(key, std::make_shared<const Variants>(std::move(variants)));
    return variant;
  }

 private:
  [[nodiscard]] std::shared_ptr<Variant> record(Tensors arguments) {
    const std::uint64_t first_new_id = Node().id;
    Trace trace(Trace::Mode::modules);
    for (Tensor& x : arguments) {
      if (x.is_variable()) continue;
      const bool requires_grad = x.requires_grad();
      x = make_placeholder(x.node().type, x.device());
      x.node().requires_grad = requires_grad;
    }
    const Dag traced = trace.finish(values_among(arguments), function_(arguments));
    require_own_nodes(traced, first_new_id);
    require_static(traced);
    move_new_state(traced, first_new_id);
    Dag graph = raise_patterns(traced);
    const std::size_t draws = hoist_draws(graph);
    if (++traces_ == most_quiet_traces) {
      fmt::print(stderr,
                 "plait: a function has been compiled {} times, last for{}. Each new shape or "
                 "dtype of an argument, each variable that is passed, and each change of mode "
                 "takes a new Plan; pad the inputs to a few sizes.\n",
                 most_quiet_traces, describe(arguments));
    }
    return std::make_shared<Variant>(
        Variant{trace.guards(), trace.requirements(), graph, draws, Recomputation(graph), nullptr});
  }

  Function function_;
  DType precision_;
  std::atomic<int> traces_{0};
  TrialTape trial_;
  WeightCache weights_;
  Cache<const Variants> variants_{most_traces};
};

CompiledFunction::CompiledFunction(Function function, const CompileOptions& options)
    : state_(std::make_shared<State>(std::move(function), options)) {}

Tensors CompiledFunction::operator()(const Tensors& arguments) const {
  if (Trace::current() != nullptr || recorder_of(arguments) != nullptr || compilation_is_off())
    return state_->function()(arguments);
  const std::shared_ptr<Variant> variant = state_->variant_for(arguments);
  const Tensors values = variant->inputs_for(arguments);
  const bool differentiable = std::ranges::any_of(variant->graph.outputs, &Tensor::requires_grad);
  const Tensors readings = differentiable ? variant->recomputation.read_variables() : Tensors();
  Tensors outputs = variant->runner->run(variant->on_device(values));
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    outputs[i] = outputs[i].to(variant->graph.outputs[i].device());
  }
  if (!differentiable) return outputs;
  Tensors operands = values;
  std::ranges::copy(readings, std::back_inserter(operands));
  return state_->trial().run(operands, [&] {
    variant->recomputation.record(values, readings, outputs);
    return outputs;
  });
}

PlanInfo CompiledFunction::explain(const Tensors& arguments) const {
  return state_->variant_for(arguments)->runner->plan().info();
}

PlanInfo CompiledFunction::profile(const Tensors& arguments, int runs) const {
  const std::shared_ptr<Variant> variant = state_->variant_for(arguments);
  return variant->runner->profile(variant->on_device(variant->inputs_for(arguments)), runs);
}

}  // namespace plait
