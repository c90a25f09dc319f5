#include "model/state.hpp"

#include <algorithm>

#include "compiler/driver.hpp"
#include "core/sequence.hpp"
#include "core/variable.hpp"
#include "ops/support.hpp"
#include "plait/autograd.hpp"

namespace plait {
namespace {

/// Enough for the lengths of most sentences. Plans share weights and arenas, so each is small.
constexpr std::size_t most_signatures = 128;

Tensor checked_tensor(const Tensor& x, const TensorSpec& spec) {
  const Type& type = x.node().type;
  if (is_sequence(x)) fail("the input \"{}\" has a sequence in the place of a tensor", spec.name);
  if (type.dtype != spec.dtype) {
    fail("the input \"{}\" must be {}, but is {}", spec.name, to_string(spec.dtype),
         to_string(type.dtype));
  }
  if (spec.shape && type.ranked && !std::ranges::equal(*spec.shape, type.shape, sizes_fit)) {
    fail("the input \"{}\" must have the shape {}, but has {}", spec.name, to_string(*spec.shape),
         to_string(type.shape));
  }
  return read(x);
}

Tensor adapted(Tensor x, const TensorSpec& spec) {
  if (!x.defined() || is_sequence(x)) return x;
  if (spec.shape && x.node().type.ranked) {
    const std::int64_t extra = x.ndim() - std::ssize(*spec.shape);
    if (extra == 1 && x.shape(-1) == 1) x = squeeze(x, -1);
    if (extra == -1 && spec.shape->back() == 1) x = expand_dims(x, -1);
  }
  return astype(x, spec.dtype);
}

Tensor checked_value(const Tensor& x, const TensorSpec& spec) {
  if (!x.defined() && spec.is_optional) return no_value(spec.dtype);
  if (!x.defined()) fail("the input \"{}\" is undefined", spec.name);
  if (!spec.is_sequence) return checked_tensor(x, spec);
  if (!is_sequence(x)) fail("the input \"{}\" must be a sequence of tensors", spec.name);
  if (!is_listed(x)) return x;
  Tensors items;
  for (const Tensor& item : items_of(x)) items.push_back(checked_tensor(item, spec));
  return make_sequence(std::move(items), spec.dtype);
}

}  // namespace

Model::State::Compiled::Compiled(std::shared_ptr<const Stage> source, Plan plan, Arenas& arenas)
    : stage(std::move(source)), runner(std::move(plan), arenas), recomputation(stage->front) {
  const GradMode linked(true);
  readings = recomputation.read_variables();
}

bool Model::State::Compiled::is_stale() const {
  return runner.plan().is_stale() || !recomputation.are_current(readings);
}

Model::State::State(ModelDefinition source)
    : definition(std::move(source)),
      whole_(std::make_shared<const Program>(definition.graph)),
      stages_(most_signatures),
      bodies_(most_signatures),
      plans_(most_signatures),
      body_plans_(most_signatures) {}

Tensors Model::State::checked(const Tensors& inputs) const {
  if (inputs.size() != definition.inputs.size()) {
    fail("the model takes {} input{} ({}), but was given {}", definition.inputs.size(),
         definition.inputs.size() == 1 ? "" : "s", names_of(definition.inputs), inputs.size());
  }
  Tensors values;
  for (const TensorSpec& spec : definition.inputs) {
    const Tensor& x = inputs[values.size()];
    values.push_back(checked_value(definition.adapts_inputs ? adapted(x, spec) : x, spec));
  }
  return values;
}

Tensors Model::State::presented(Tensors outputs) {
  std::ranges::replace_if(outputs, is_absent, Tensor());
  return outputs;
}

Tensors Model::State::run_front(const Turn& turn) {
  if (turn.compiled == nullptr) return replay(turn.stage.front, turn.arguments);
  Tensors results = turn.compiled->runner.run(turn.arguments);
  turn.compiled->recomputation.record(turn.arguments, turn.compiled->readings, results);
  return results;
}

Tensors Model::State::drive(Tensors values, std::optional<Trace::Mode> mode, const RunFront& run) {
  return drive(whole_, std::move(values), mode, run, plans_);
}

Tensors Model::State::drive(std::shared_ptr<const Program> program, Tensors values,
                            std::optional<Trace::Mode> mode, const RunFront& run,
                            Cache<Compiled>& plans) {
  const auto on_device = [this](const Tensor& x) { return x.to(definition.device).contiguous(); };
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

Tensors Model::State::run_on_host(const Script& script, Tensors inputs,
                                  std::optional<Trace::Mode> mode) {
  // As in any graph, constants stay on the CPU until they meet data.
  const DeviceScope constants_on{Device()};
  const LoopRunner loops([this, mode](const Graph& body) { return iteration_of(body, mode); });
  return script.run(std::move(inputs));
}

LoopRunner::Iterate Model::State::iteration_of(const Graph& body, std::optional<Trace::Mode> mode) {
  // Its variables are the last inputs. Without those, its Plans read them as weights.
  const auto own =
      std::ranges::find_if(body.inputs, [](const Tensor& x) { return x.node().is_reading(); });
  Key key;
  key << &body;
  std::shared_ptr<const Program> program = bodies_.find(key);
  if (!program)
    program = bodies_.insert(
        key, std::make_shared<const Program>(Graph{{body.inputs.begin(), own}, body.outputs}));

  // Where each iteration takes a Plan of its own, only packed weights make up for compiling it.
  const bool differs = program->is_decided_by(0, scalar_tensor(0, DType::int64)) ||
                       std::ranges::any_of(body.inputs, is_sequence);
  if (!mode && differs && own == body.inputs.end()) mode = Trace::Mode::deferred;
  return [this, program, mode, count = own - body.inputs.begin()](const Tensors& inputs) {
    return drive(program, {inputs.begin(), inputs.begin() + count}, mode, run_front, body_plans_);
  };
}

std::shared_ptr<const Stage> Model::State::specialized(const Program& program,
                                                       const Tensors& inputs, Trace::Mode mode) {
  Key key = program.signature_of(inputs);
  key << mode;
  if (std::shared_ptr<const Stage> known = stages_.find(key)) return known;
  return stages_.insert(
      key, std::make_shared<const Stage>(specialize(program, inputs, definition.device, mode)));
}

Plan Model::State::plan_for(const Graph& graph) {
  return make_plan(graph, target_of(definition.device),
                   {.device = definition.device,
                    .precision = definition.dtype.value_or(DType::float32),
                    .weights = &weights_});
}

std::shared_ptr<Model::State::Compiled> Model::State::compiled(const Program& program,
                                                               const Tensors& inputs,
                                                               Cache<Compiled>& plans) {
  const Key key = program.signature_of(inputs);
  if (std::shared_ptr<Compiled> known = plans.find(key); known && !known->is_stale()) return known;
  // Old weights go before new ones are packed. Plans turn stale together, so one shows it.
  if (const std::shared_ptr<Compiled> latest = plans.latest(); latest && latest->is_stale()) {
    plans.erase_if([](const Compiled& plan) { return plan.is_stale(); });
  }
  const UntracedScope outside;
  auto stage = std::make_shared<const Stage>(
      specialize(program, inputs, definition.device, Trace::Mode::evaluation));
  return plans.insert(key, std::make_shared<Compiled>(stage, plan_for(stage->front), arenas_));
}

void Model::State::forget() {
  stages_.erase_if([](const Stage&) { return true; });
  for (Cache<Compiled>* plans : {&plans_, &body_plans_})
    plans->erase_if([](const Compiled&) { return true; });
  arenas_.clear();
}

}  // namespace plait
