// compile(): tracing a function gives the first stage, and the Engine does the rest.
#include "plait/compile.hpp"

#include <algorithm>
#include <atomic>

#include "compiler/driver.hpp"
#include "compiler/passes/draws.hpp"
#include "core/support/environment.hpp"
#include "core/tensor/exposure.hpp"
#include "core/tensor/variable.hpp"
#include "plait/autograd.hpp"
#include "runtime/engine.hpp"

namespace plait {
namespace {

/// Beyond this many, the user is told why the function keeps being compiled.
constexpr int most_quiet_traces = 16;

/// A variable that is passed stays itself, so that the function can assign it and its gradient.
Tensors values_among(Tensors arguments) {
  std::erase_if(arguments, [](const Tensor& x) { return x.is_variable(); });
  return arguments;
}

/// The function as it was traced for one signature, with what a call needs to know of that trace.
struct TracedStage : Stage {
  std::vector<Trace::Requirement> requirements{};
  /// The keys of so many random draws are the last input, so that a backward pass gets the same.
  std::size_t draws = 0;
  std::vector<Device> output_devices{};
  /// Whether a call goes on the tape, and the variables that its gradients may reach.
  bool is_differentiable = false;
  Tensors variables{};

  /// The graph's inputs for a call: the arguments that are values, checked, and then new keys.
  [[nodiscard]] Tensors inputs_for(const Tensors& arguments) const {
    Tensors values = values_among(arguments);
    for (const auto& [value, check] : requirements) {
      for (std::size_t i = 0; i < values.size(); ++i) {
        if (same_node(prefix.inputs[i], value)) check(values[i]);
      }
    }
    if (draws > 0) values.push_back(draw_keys(draws));
    return values;
  }
};

const TracedStage& traced_stage(const Engine::Entry& entry) {
  return static_cast<const TracedStage&>(*entry.stage);
}

Key signature_of_call(const Tensors& arguments) {
  Key key;
  // No Program has this id.
  key << ~std::uint64_t{0} << is_grad_enabled() << &get_device().backend();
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

void warn_of_retracing(const Tensors& arguments) {
  std::string types;
  for (const Tensor& x : arguments) types += fmt::format(" {}", to_string(x.node().type));
  fmt::print(stderr,
             "plait: a function has been compiled {} times, last for{}. Each new shape or dtype of "
             "an argument, each variable that is passed, and each change of mode takes a new Plan; "
             "pad the inputs to a few sizes.\n",
             most_quiet_traces, types.empty() ? " no arguments" : types);
}

Device device_for(const Tensors& nodes) {
  const auto on_gpu = std::ranges::find_if(nodes, &Tensor::is_gpu);
  return on_gpu == nodes.end() ? Device() : on_gpu->device();
}

/// A node left over from an earlier trace would be recomputed, and not have the value that it had.
void require_own_nodes(const Tensors& nodes, std::uint64_t first_new_id) {
  for (const Tensor& x : nodes) {
    const Node& node = x.node();
    if (node.id > first_new_id || node.has_data() || node.type.kind == Type::Kind::sequence)
      continue;
    fail(
        "compile: the function uses a tensor from another trace, whose elements are gone. Keep "
        "what lasts from call to call in a variable, or return it and pass it again");
  }
}

/// In a trace zeros() and its like stay on the CPU, and so would state that is made from them.
void move_new_state(const Dag& graph, std::uint64_t first_new_id, Device device) {
  const UntracedScope now;
  for (const Update& update : graph.updates) {
    const Tensor& state = update.variable;
    if (state.node().id > first_new_id && !state.is_gpu()) move_variable(state, device);
  }
}

std::shared_ptr<const Stage> trace_call(const Function& function, Tensors arguments) {
  const std::uint64_t first_new_id = Node().id;
  Trace trace(Trace::Mode::modules);
  for (Tensor& x : arguments) {
    if (x.is_variable()) continue;
    const bool requires_grad = x.requires_grad();
    x = make_placeholder(x.node().type, x.device());
    x.node().requires_grad = requires_grad;
  }
  Dag graph = trace.finish(values_among(arguments), function(arguments));
  const Tensors nodes = topological_order(graph.roots());
  const Device device = device_for(nodes);
  require_own_nodes(nodes, first_new_id);
  move_new_state(graph, first_new_id, device);
  const std::size_t draws = hoist_draws(graph);

  TracedStage stage{first_stage(graph, trace, device), trace.requirements(), draws};
  std::ranges::copy_if(arguments, std::back_inserter(stage.changing), &Tensor::is_variable);
  std::ranges::transform(graph.outputs, std::back_inserter(stage.output_devices), &Tensor::device);
  stage.is_differentiable =
      can_recompute(graph) && std::ranges::any_of(graph.outputs, &Tensor::requires_grad);
  if (stage.is_differentiable) stage.variables = variables_read(graph);
  return std::make_shared<const TracedStage>(std::move(stage));
}

}  // namespace

class CompiledFunction::State {
 public:
  State(Function source, const CompileOptions& options)
      : function(std::move(source)),
        engine_({.precision = options.dtype.value_or(DType::float32)}) {
    require_precision("a compiled function", options.dtype);
  }

  Tensors call(const Tensors& arguments) {
    const std::shared_ptr<Engine::Entry> entry = entry_for(arguments);
    const TracedStage& stage = traced_stage(*entry);
    const Tensors inputs = stage.inputs_for(arguments);
    const auto call = [&] {
      Tensors outputs = run(*entry, inputs, {stage.device});
      for (std::size_t i = 0; i < outputs.size(); ++i)
        outputs[i] = outputs[i].to(stage.output_devices[i]);
      return outputs;
    };
    const GradMode mode(is_grad_enabled() && stage.is_differentiable);
    return trial_.run(inputs, stage.variables, std::ref(call));
  }

  PlanInfo explain(const Tensors& arguments, std::optional<int> runs) {
    const std::shared_ptr<Engine::Entry> entry = entry_for(arguments);
    const TracedStage& stage = traced_stage(*entry);
    const NoGrad no_grad;
    PlanInfo info;
    // Unless something has to run, no random number is drawn.
    run(*entry, runs || stage.host ? stage.inputs_for(arguments) : Tensors(),
        {.device = stage.device, .visit = Engine::explainer(info, runs)});
    return info;
  }

  const Function function;

 private:
  std::shared_ptr<Engine::Entry> entry_for(const Tensors& arguments) {
    return engine_.find_stage(signature_of_call(arguments), [&] {
      std::shared_ptr<const Stage> stage = trace_call(function, arguments);
      if (++traces_ == most_quiet_traces) warn_of_retracing(arguments);
      return stage;
    });
  }

  Tensors run(Engine::Entry& first, const Tensors& inputs, const Engine::Request& request) {
    return engine_.run(first.stage->rest, engine_.run_stage(first, inputs, request), request);
  }

  Engine engine_;
  TrialTape trial_;
  std::atomic<int> traces_{0};
};

CompiledFunction::CompiledFunction(Function function, const CompileOptions& options)
    : state_(std::make_shared<State>(std::move(function), options)) {}

Tensors CompiledFunction::operator()(const Tensors& arguments) const {
  if (Trace::current() != nullptr || recorder_of(arguments) != nullptr || compilation_is_off())
    return state_->function(arguments);
  return state_->call(arguments);
}

PlanInfo CompiledFunction::explain(const Tensors& arguments) const {
  return state_->explain(arguments, {});
}

PlanInfo CompiledFunction::profile(const Tensors& arguments, int runs) const {
  return state_->explain(arguments, runs);
}

}  // namespace plait
