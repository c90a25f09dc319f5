#include "ops/control/control.hpp"

#include <span>

#include "core/graph/script.hpp"
#include "core/support/interrupt.hpp"
#include "core/tensor/sequence.hpp"
#include "core/tensor/variable.hpp"
#include "ops/control/exchange.hpp"
#include "ops/records.hpp"
#include "ops/support.hpp"
#include "plait/autograd.hpp"

namespace plait {
namespace {

using Body = std::shared_ptr<const Dag>;

/// A Model unrolls a loop of at most this many trips into its Plan. The host drives a longer loop,
/// since compiling it would take longer than many runs.
constexpr std::int64_t most_unrolled_trips = 64;

/// From this many trips on, a Plan for a whole chunk of them repays its compilation.
constexpr std::int64_t fewest_chunked_trips = 256;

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
  state[0] = scalar_tensor(0, DType::int64);
  const LoopRunner::Iterate iterate_chunk =
      trips >= fewest_chunked_trips ? LoopRunner::for_chunks(*body, state, carried) : nullptr;
  for (std::int64_t trip = 0; trip < trips;) {
    Interruptible::poll();
    if (!state[1].node().has_data()) return {};
    if (!state[1].item<bool>()) break;
    state[0] = scalar_tensor(trip, DType::int64);
    const bool is_chunk = iterate_chunk && trips - trip >= LoopRunner::chunk_trips;
    const Tensors results = (is_chunk ? iterate_chunk : iterate)(state);
    trip += is_chunk ? LoopRunner::chunk_trips : 1;
    std::copy_n(results.begin(), 1 + carried, state.begin() + 1);
    for (std::size_t i = 0; i < further.size(); ++i) {
      const Tensor& item = results[1 + carried + i];
      further[i].push_back(is_chunk ? item : expand_dims(item, 0));
    }
  }
  Tensors results(state.begin() + 2, state.begin() + 2 + carried);
  for (Tensors& items : further) {
    results.push_back(items.empty() ? empty_stack(*body, state, 1 + results.size())
                                    : concat(on_one_device(std::move(items))));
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

LoopRunner::LoopRunner(Prepare prepare, PrepareChunks prepare_chunks)
    : prepare_(std::move(prepare)),
      prepare_chunks_(std::move(prepare_chunks)),
      outer_(std::exchange(loop_runner, this)) {}

LoopRunner::~LoopRunner() { loop_runner = outer_; }

LoopRunner::Iterate LoopRunner::for_body(const Dag& body) {
  if (loop_runner != nullptr && Trace::current() == nullptr) return loop_runner->prepare_(body);
  return [script = Script(body)](const Tensors& inputs) { return script.run(inputs); };
}

LoopRunner::Iterate LoopRunner::for_chunks(const Dag& body, const Tensors& inputs,
                                           std::size_t carried) {
  Tensor goes_on = body.outputs.front();
  while (is_op(goes_on, identity_op) || is_op(goes_on, reshape_op))
    goes_on = Tensor(goes_on.node().inputs.front());
  const std::optional<Scalar> constant = uniform_value(goes_on);
  if (loop_runner == nullptr || Trace::current() != nullptr ||
      !(constant ? constant->as<bool>() : same_node(goes_on, body.inputs[1])))
    return nullptr;
  return loop_runner->prepare_chunks_(body, inputs, carried);
}

Dag unrolled_chunk(const Dag& body, std::size_t carried) {
  Trace trace(Trace::Mode::deferred);
  const GradMode recording(true);
  Tensors inputs;
  std::ranges::transform(body.inputs, std::back_inserter(inputs), unshaped_like);
  Tensors state = inputs;
  Tensors outputs;
  std::vector<Tensors> further(body.outputs.size() - 1 - carried);
  for (std::int64_t trip = 0; trip < LoopRunner::chunk_trips; ++trip) {
    state[0] = inputs[0] + trip;
    outputs = replay(body, state);
    std::copy_n(outputs.begin() + 1, carried, state.begin() + 2);
    for (std::size_t i = 0; i < further.size(); ++i) further[i].push_back(outputs[1 + carried + i]);
  }
  for (std::size_t i = 0; i < further.size(); ++i) outputs[1 + carried + i] = stack(further[i]);
  outputs.front() = scalar_tensor(true, DType::bool_);
  return trace.finish(std::move(inputs), outputs);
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
