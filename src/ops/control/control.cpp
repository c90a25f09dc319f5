#include "ops/control/control.hpp"

#include <span>

#include "core/graph/script.hpp"
#include "core/support/interrupt.hpp"
#include "core/tensor/sequence.hpp"
#include "core/tensor/variable.hpp"
#include "ops/control/exchange.hpp"
#include "ops/records.hpp"
#include "ops/support.hpp"

namespace plait {
namespace {

using Body = std::shared_ptr<const Dag>;

/// A Model unrolls a loop of at most this many trips into its Plan. The host drives a longer loop,
/// since compiling it would take longer than many runs.
constexpr std::int64_t most_unrolled_trips = 64;

thread_local const LoopRunner* loop_runner = nullptr;

Tensor take_branch(const Call& call) {
  const bool holds = call.inputs().back().item<bool>();
  const Body yes = call.attr<Body>("then_branch");
  const Body taken = holds ? yes : call.attr<Body>("else_branch");
  const auto first = call.inputs().begin() + (holds ? 0 : std::ssize(yes->inputs));
  return as_sequence(replay(*taken, {first, first + std::ssize(taken->inputs)}));
}

/// The result of stacking zero iterations. A trial trace of the body supplies its shape.
Tensor empty_stack(const Dag& body, Tensors inputs, std::size_t output) {
  const Trace trial(Trace::Mode::deferred);
  for (Tensor& input : inputs) {
    input = map_tensors(input, [](const Tensor& x) { return make_placeholder(x.node().type); });
  }
  const Type type = replay(body, inputs)[output].node().type;
  Shape shape{0};
  for (const std::int64_t size : type.shape) shape.push_back(std::max<std::int64_t>(size, 0));
  return allocate_tensor(shape, type.dtype);
}

Tensor run_loop(const Call& call) {
  if (records_a_model() || !call.input(0).node().has_data()) return {};
  const auto trips = call.input(0).item<std::int64_t>();
  // Under compile(), a backward pass can only go through a loop that is unrolled.
  const bool must_unroll = Trace::current() != nullptr &&
                           Trace::current()->mode() == Trace::Mode::modules &&
                           trips < std::numeric_limits<int>::max();
  if (trips > most_unrolled_trips && !must_unroll &&
      !std::ranges::all_of(call.inputs(), is_concrete))
    return {};

  const Body body = call.attr<Body>("body");
  const auto carried = call.attr<std::int64_t>("carried");
  const LoopRunner::Iterate iterate = LoopRunner::for_body(*body);
  Tensors state = call.inputs();
  std::vector<Tensors> further(body->outputs.size() - 1 - carried);
  const Interruptible span(!has_other_ranks());
  for (std::int64_t trip = 0; trip < trips; ++trip) {
    Interruptible::poll();
    if (!state[1].node().has_data()) return {};
    if (!state[1].item<bool>()) break;
    state[0] = scalar_tensor(trip, DType::int64);
    const Tensors results = iterate(state);
    std::copy_n(results.begin(), 1 + carried, state.begin() + 1);
    for (std::size_t i = 0; i < further.size(); ++i) further[i].push_back(results[1 + carried + i]);
  }
  Tensors results(state.begin() + 2, state.begin() + 2 + carried);
  for (Tensors& items : further) {
    results.push_back(items.empty() ? empty_stack(*body, state, 1 + results.size())
                                    : stack(on_one_device(std::move(items))));
  }
  return as_sequence(results);
}

/// (trips, condition, carried..., captures...; body, carried)
const Op loop_op{.name = "loop",
                 .expand = run_loop,
                 .operands = Operands::anything,
                 .kind = gives_sequence,
                 .on_host = true};

Tensors unpack(const Tensor& results, std::span<const Tensor> models) {
  Tensors items;
  for (const Tensor& model : models)
    items.push_back(item_of(results, items.size(), model.node().type));
  return items;
}

void append(Tensors& list, const Tensors& more) {
  list.insert(list.end(), more.begin(), more.end());
}

Tensor unshaped_like(const Tensor& x) {
  return make_placeholder({.dtype = x.dtype(), .ranked = false, .kind = x.node().type.kind});
}

}  // namespace

const Op if_op{.name = "if",
               .expand = take_branch,
               .value_inputs = 1,
               .operands = Operands::anything,
               .kind = gives_sequence};

LoopRunner::LoopRunner(Prepare prepare)
    : prepare_(std::move(prepare)), outer_(std::exchange(loop_runner, this)) {}

LoopRunner::~LoopRunner() { loop_runner = outer_; }

LoopRunner::Iterate LoopRunner::for_body(const Dag& body) {
  if (loop_runner != nullptr && Trace::current() == nullptr) return loop_runner->prepare_(body);
  return [script = Script(body)](const Tensors& inputs) { return script.run(inputs); };
}

Tensor ClosureBuilder::parameter(const Tensor& like) {
  return parameters_.emplace_back(unshaped_like(like));
}

Tensor ClosureBuilder::capture(const Tensor& outer) {
  captures_.push_back(read(outer));
  return placeholders_.emplace_back(unshaped_like(outer));
}

Closure ClosureBuilder::finish(const Tensors& outputs) && {
  Dag graph{std::move(parameters_), {}};
  append(graph.inputs, placeholders_);
  for (const Tensor& x : outputs) graph.outputs.push_back(read(x));
  for (const Tensor& x : topological_order(graph.outputs)) {
    if (!x.node().is_reading()) continue;
    graph.inputs.push_back(x);
    captures_.push_back(x);
  }
  return {std::make_shared<const Dag>(std::move(graph)), std::move(captures_)};
}

Tensors branch(const Tensor& condition, const Closure& yes, const Closure& no) {
  if (!std::ranges::equal(yes.graph->outputs, no.graph->outputs, {}, &Tensor::dtype,
                          &Tensor::dtype)) {
    fail("the branches do not agree on the number and the dtypes of their outputs");
  }
  Tensors inputs = yes.captures;
  append(inputs, no.captures);
  inputs.push_back(condition);
  const Tensor results =
      apply(if_op, std::move(inputs), {{"then_branch", yes.graph}, {"else_branch", no.graph}});
  return unpack(results, yes.graph->outputs);
}

Tensors loop(const Tensor& trips, const Tensor& condition, const Tensors& carried,
             const Closure& body) {
  Tensors inputs{trips, condition};
  append(inputs, carried);
  append(inputs, body.captures);
  const std::span outputs = body.graph->outputs;
  if (body.graph->inputs.size() != inputs.size() || outputs.size() < 1 + carried.size() ||
      !std::ranges::equal(outputs.subspan(1, carried.size()), carried, {}, &Tensor::dtype,
                          &Tensor::dtype)) {
    fail("the body does not take and give the {} values that are carried", carried.size());
  }
  return unpack(
      apply(loop_op, std::move(inputs), {{"body", body.graph}, {"carried", carried.size()}}),
      outputs.subspan(1));
}

}  // namespace plait
