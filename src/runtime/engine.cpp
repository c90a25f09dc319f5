#include "runtime/engine.hpp"

#include <algorithm>

#include "compiler/driver.hpp"
#include "core/tensor/sequence.hpp"
#include "plait/autograd.hpp"

namespace plait {
namespace {

/// Enough for the lengths of most sentences. Plans share weights and arenas, so each is small.
constexpr std::size_t most_signatures = 128;

}  // namespace

Engine::Compiled::Compiled(std::shared_ptr<const Stage> source, MultiDevicePlan relay,
                           bool tapes_variables)
    : stage(std::move(source)),
      plans(std::move(relay)),
      recomputation(stage->front),
      tapes_op_by_op(tapes_variables && !stage->front.effects.empty()) {
  const GradMode linked(tapes_variables);
  readings = recomputation.read_variables();
}

bool Engine::Compiled::is_stale() const {
  return plans.is_stale() || (!readings.empty() && !recomputation.are_current(readings));
}

Engine::Engine(const Options& options)
    : options_(options),
      stages_(most_signatures),
      bodies_(most_signatures),
      plans_(most_signatures),
      body_plans_(most_signatures) {}

Tensors Engine::run_front(const Turn& turn) {
  if (turn.compiled == nullptr || (turn.compiled->tapes_op_by_op && is_grad_enabled()))
    return replay(turn.stage.front, turn.arguments);
  Tensors results = turn.compiled->plans.run(turn.arguments);
  turn.compiled->recomputation.record(turn.arguments, turn.compiled->readings, results);
  return results;
}

Tensors Engine::drive(std::shared_ptr<const Program> program, Tensors values,
                      std::optional<Trace::Mode> mode, const RunFront& run) {
  return drive(std::move(program), std::move(values), mode, run, plans_);
}

Tensors Engine::drive(std::shared_ptr<const Program> program, Tensors values,
                      std::optional<Trace::Mode> mode, const RunFront& run,
                      Cache<Compiled>& plans) {
  const auto on_device = [this](const Tensor& x) { return x.to(options_.device).contiguous(); };
  while (program) {
    for (std::size_t i = 0; i < values.size(); ++i) {
      const bool stays =
          program->is_decided_by(i, values[i]) || (is_sequence(values[i]) && !is_listed(values[i]));
      if (!stays) values[i] = map_tensors(values[i], on_device);
    }
    if (mode == Trace::Mode::deferred || !program->can_specialize(values))
      return program->script.run(values);
    const std::shared_ptr<Compiled> plan = mode ? nullptr : compiled(*program, values, plans);
    const std::shared_ptr<const Stage> stage =
        mode ? specialized(*program, values, *mode) : plan->stage;

    Tensors arguments = tensors_in(values);
    values = run({*stage, arguments, plan.get()});
    if (stage->host) {
      std::ranges::move(values, std::back_inserter(arguments));
      values = run_on_host(*stage->host, std::move(arguments), mode);
    }
    program = stage->rest;
    if (stage->host && !program) {
      for (Tensor& x : values) {
        if (is_at_hand(x)) x = map_tensors(x, on_device);
      }
    }
  }
  return values;
}

Tensors Engine::run_on_host(const Script& script, Tensors inputs, std::optional<Trace::Mode> mode) {
  // As in any graph, constants stay on the CPU until they meet data.
  const DeviceScope constants_on{Device()};
  const LoopRunner loops([this, mode](const Dag& body) { return iteration_of(body, mode); });
  return script.run(std::move(inputs));
}

LoopRunner::Iterate Engine::iteration_of(const Dag& body, std::optional<Trace::Mode> mode) {
  // Its variables are the last inputs. Without those, its Plans read them as weights.
  const auto own =
      std::ranges::find_if(body.inputs, [](const Tensor& x) { return x.node().is_reading(); });
  Key key;
  key << &body << body.inputs.front().node().id;
  std::shared_ptr<const Program> program = bodies_.find(key);
  if (!program)
    program = bodies_.insert(
        key, std::make_shared<const Program>(Dag{{body.inputs.begin(), own}, body.outputs}));

  // Where each iteration takes a Plan of its own, only packed weights make up for compiling it.
  const bool differs = program->is_decided_by(0, scalar_tensor(0, DType::int64)) ||
                       std::ranges::any_of(body.inputs, is_sequence);
  if (!mode && differs && own == body.inputs.end()) mode = Trace::Mode::deferred;
  return [this, program, mode, count = own - body.inputs.begin()](const Tensors& inputs) {
    return drive(program, {inputs.begin(), inputs.begin() + count}, mode, run_front, body_plans_);
  };
}

std::shared_ptr<const Stage> Engine::specialized(const Program& program, const Tensors& inputs,
                                                 Trace::Mode mode) {
  Key key = program.signature_of(inputs);
  key << mode;
  if (std::shared_ptr<const Stage> known = stages_.find(key)) return known;
  return stages_.insert(
      key, std::make_shared<const Stage>(specialize(program, inputs, options_.device, mode)));
}

Plan Engine::plan_for(const Dag& graph, Device device) {
  return make_plan(
      graph, target_of(device),
      {.device = device, .precision = options_.precision, .weights = folds_ ? &weights_ : nullptr});
}

std::shared_ptr<Engine::Compiled> Engine::compiled(const Program& program, const Tensors& inputs,
                                                   Cache<Compiled>& plans) {
  const Key key = program.signature_of(inputs);
  if (const std::shared_ptr<Compiled> known = plans.find(key)) {
    if (!known->is_stale()) return known;
    if (options_.for_session) folds_ = false;
  }
  // Old weights go before new ones are packed. Plans turn stale together, so one shows it.
  if (const std::shared_ptr<Compiled> latest = plans.latest(); latest && latest->is_stale()) {
    plans.erase_if([](const Compiled& plan) { return plan.is_stale(); });
  }
  const UntracedScope outside;
  auto stage = std::make_shared<const Stage>(
      specialize(program, inputs, options_.device, Trace::Mode::evaluation));
  MultiDevicePlan relay(
      stage->front, options_.device, options_.for_session, [this](const Dag& part, Device device) {
        Plan plan = plan_for(part, device);
        return device == options_.device ? std::make_unique<Runner>(std::move(plan), arenas_)
                                         : std::make_unique<Runner>(std::move(plan));
      });
  return plans.insert(key,
                      std::make_shared<Compiled>(stage, std::move(relay), !options_.for_session));
}

void Engine::move_to(Device device) {
  options_.device = device;
  stages_.erase_if([](const Stage&) { return true; });
  for (Cache<Compiled>* plans : {&plans_, &body_plans_})
    plans->erase_if([](const Compiled&) { return true; });
  arenas_.clear();
}

}  // namespace plait
