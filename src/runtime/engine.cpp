#include "runtime/engine.hpp"

#include <algorithm>

#include "compiler/driver.hpp"
#include "core/tensor/sequence.hpp"
#include "plait/autograd.hpp"

namespace plait {
namespace {

/// For one signature: training and evaluation, with and without gradients, and so on.
constexpr std::size_t most_variants = 8;
/// Variables that change one at a time would each cost a compilation. So after this many, no
/// variable is folded any more.
constexpr int most_invalidations = 3;

bool guards_hold(const std::shared_ptr<Engine::Entry>& entry) {
  return std::ranges::all_of(entry->stage->guards,
                             [](const Trace::Guard& guard) { return guard(); });
}

Tensor dense_on(Device device, const Tensor& value) {
  return map_tensors(value, [device](const Tensor& x) { return x.to(device).contiguous(); });
}

void prepare_inputs(const Program& program, Device device, Tensors& values) {
  for (std::size_t i = 0; i < values.size(); ++i) {
    const bool stays =
        program.is_decided_by(i, values[i]) || (is_sequence(values[i]) && !is_listed(values[i]));
    if (!stays) values[i] = dense_on(device, values[i]);
  }
}

Key stage_signature(const Program& program, const Tensors& values, const Engine::Request& request) {
  Key signature = program.signature_of(values);
  signature << request.mode.value_or(Trace::Mode::evaluation) << &request.device.backend();
  return signature;
}

auto specializer(const Program& program, const Tensors& values, const Engine::Request& request) {
  return [&] {
    return std::make_shared<const Stage>(specialize(
        program, values, request.device, request.mode.value_or(Trace::Mode::evaluation)));
  };
}

/// A body's variables are its last inputs. With those left out, its Plans fold them as weights.
std::ptrdiff_t argument_count(const Dag& body) {
  return std::ranges::find_if(body.inputs, [](const Tensor& x) { return x.node().is_reading(); }) -
         body.inputs.begin();
}

/// compile() would specialise what is left in evaluation mode, and so switch off its dropout.
void require_evaluation(std::optional<Trace::Mode> mode) {
  const Trace* trace = Trace::current();
  if (mode != Trace::Mode::training || trace == nullptr || trace->mode() != Trace::Mode::modules)
    return;
  fail(
      "compile: a Model in training mode has a shape that depends on the elements of a tensor. "
      "Call it outside compile(), or in evaluation mode");
}

}  // namespace

Tensors Engine::execute(const Stage& stage, const CompiledStage* plans, const Tensors& inputs) {
  // The backward pass of a Plan runs its graph again, which would draw other random numbers.
  const bool tapes_each_op = is_grad_enabled() && !stage.prefix.effects.empty();
  return plans == nullptr || tapes_each_op ? replay(stage.prefix, inputs) : plans->run(inputs);
}

Engine::Visitor Engine::explainer(PlanInfo& info, std::optional<int> runs) {
  return [&info, runs](const Stage& stage, const CompiledStage* plans, const Tensors& inputs) {
    append(info, runs ? plans->profile(inputs, *runs) : plans->info());
    return stage.host ? plans->run(inputs) : Tensors();
  };
}

Tensors Engine::run(std::shared_ptr<const Program> program, Tensors inputs,
                    const Request& request) {
  const std::optional<GrowingCaches::Match> padded =
      request.growing_caches != nullptr
          ? request.growing_caches->match(*program, inputs, request.device)
          : std::nullopt;
  if (!padded) return run(std::move(program), std::move(inputs), request, stages_);
  try {
    return padded->variant->program->run(
        inputs, padded->length, [&](const auto& part, Tensors values) {
          return run(part, std::move(values), {request.device}, stages_);
        });
  } catch (const Error&) {
    // The original graph either names the cause, with the real sizes, or does what padding cannot.
    Tensors outputs = run(std::move(program), std::move(inputs), request, stages_);
    padded->variant->is_retired = true;
    return outputs;
  }
}

Tensors Engine::run(std::shared_ptr<const Program> program, Tensors values, const Request& request,
                    StageCache& cache) {
  for (NewSizes* new_sizes = request.new_sizes; program; new_sizes = nullptr) {
    prepare_inputs(*program, request.device, values);
    if (request.mode == Trace::Mode::deferred || !program->can_specialize(values)) {
      require_evaluation(request.mode);
      return program->script.run(values);
    }
    const Key signature = stage_signature(*program, values, request);
    std::shared_ptr<Entry> entry = cached_stage(signature, cache);
    std::exception_ptr failure;
    if (const SegmentedProgram* segments =
            !entry && new_sizes != nullptr ? new_sizes->segments_for(signature) : nullptr) {
      try {
        if (auto outputs = run_segments(*segments, values, request.device)) return *outputs;
        new_sizes->give_up();
      } catch (const Error&) {
        // A block's error names a node of its last instance. The whole graph names the right one.
        failure = std::current_exception();
      }
    }
    if (!entry) entry = find_stage(signature, specializer(*program, values, request), cache);
    values = run_stage(*entry, tensors_in(values), request);
    if (failure && !entry->stage->rest) std::rethrow_exception(failure);
    program = entry->stage->rest;
  }
  return values;
}

std::optional<Tensors> Engine::run_segments(const SegmentedProgram& segments, const Tensors& inputs,
                                            Device device) {
  const Request request{device};
  // The instances of a block nearly always have equal shapes.
  Key last_signature;
  std::shared_ptr<const CompiledStage> plans;
  const auto run_call = [&](const std::shared_ptr<const Program>& program, Tensors values,
                            std::size_t instance) -> std::optional<Tensors> {
    if (!program->block) return run(program, std::move(values), request, segment_stages_);
    prepare_inputs(*program, device, values);
    if (Key signature = stage_signature(*program, values, request);
        signature.str() != last_signature.str()) {
      const std::shared_ptr<Entry> entry =
          find_stage(signature, specializer(*program, values, request), segment_stages_);
      // Only a Plan can be given the weights of another instance.
      const Stage& stage = *entry->stage;
      if (stage.host || !stage.prefix.effects.empty() || !stage.prefix.updates.empty())
        return std::nullopt;
      plans = plans_of(*entry);
      last_signature = std::move(signature);
    }
    return plans->run(values, instance);
  };
  return segments.run(inputs, run_call);
}

Tensors Engine::run_stage(Entry& entry, Tensors inputs, const Request& request) {
  const Stage& stage = *entry.stage;
  const std::shared_ptr<const CompiledStage> plans = request.mode ? nullptr : plans_of(entry);
  Tensors values = request.visit(stage, plans.get(), inputs);
  if (!stage.host) return values;

  std::ranges::move(values, std::back_inserter(inputs));
  // As in any graph, constants stay on the CPU until they meet data.
  const DeviceScope constants_on{Device()};
  const LoopRunner loops(
      [&](const Dag& body) { return iteration_of(body, {request.device, request.mode}); },
      [&](const Dag& body, const Tensors& first, std::size_t carried) {
        return chunk_of(body, first, carried, {request.device, request.mode});
      });
  values = stage.host->run(std::move(inputs));
  if (stage.rest) return values;
  for (Tensor& x : values) {
    if (is_concrete(x)) x = dense_on(request.device, x);
    if (!std::ranges::all_of(tensors_in({x}), has_static_shape)) require_evaluation(request.mode);
  }
  return values;
}

/// The body of a loop that the host drives is a Program too, and so is a chunk of its iterations.
std::shared_ptr<const Program> Engine::loop_program(const Dag& body,
                                                    std::optional<std::size_t> carried_by_chunks) {
  Key key;
  key << &body << body.inputs.front().node().id << carried_by_chunks.has_value();
  if (std::shared_ptr<const Program> program = loop_bodies_.find(key)) return program;
  const Dag graph{{body.inputs.begin(), body.inputs.begin() + argument_count(body)}, body.outputs};
  return loop_bodies_.insert(
      key, std::make_shared<const Program>(
               carried_by_chunks ? unrolled_chunk(graph, *carried_by_chunks) : graph));
}

LoopRunner::Iterate Engine::iterate(std::shared_ptr<const Program> program, const Dag& body,
                                    const Request& request) {
  return [this, program = std::move(program), request,
          count = argument_count(body)](const Tensors& inputs) {
    return run(program, {inputs.begin(), inputs.begin() + count}, request, loop_stages_);
  };
}

LoopRunner::Iterate Engine::iteration_of(const Dag& body, Request request) {
  std::shared_ptr<const Program> program = loop_program(body);
  // Where each iteration needs its own Plan, only packed weights make up for compiling it.
  const bool differs = program->is_decided_by(0, scalar_tensor(0, DType::int64)) ||
                       std::ranges::any_of(body.inputs, is_sequence);
  if (!request.mode && differs && argument_count(body) == std::ssize(body.inputs))
    request.mode = Trace::Mode::deferred;
  return iterate(std::move(program), body, request);
}

LoopRunner::Iterate Engine::chunk_of(const Dag& body, const Tensors& inputs, std::size_t carried,
                                     const Request& request) {
  // Starting a Plan is a small part of the time of a larger body.
  constexpr std::size_t most_nodes = 200;
  const Tensors nodes = topological_order(body.outputs);
  const auto needs_the_host = [](const Tensor& x) {
    return is_sequence(x) || (x.node().is_recorded() && x.node().op->on_host);
  };
  if (request.mode || nodes.size() > most_nodes || std::ranges::any_of(nodes, needs_the_host))
    return nullptr;
  const std::shared_ptr<const Program> single = loop_program(body);
  for (std::size_t i = 0; i < 2 + carried; ++i) {
    if (is_sequence(inputs[i]) || single->is_decided_by(i, inputs[i])) return nullptr;
  }
  return iterate(loop_program(body, carried), body, request);
}

std::shared_ptr<Engine::Entry> Engine::find_stage(
    const Key& signature, const std::function<std::shared_ptr<const Stage>()>& make) {
  return find_stage(signature, make, stages_);
}

std::shared_ptr<Engine::Entry> Engine::cached_stage(const Key& signature, StageCache& cache) {
  const std::shared_ptr<const Variants> known = cache.find(signature);
  if (!known) return nullptr;
  const auto found = std::ranges::find_if(*known, guards_hold);
  return found != known->end() ? *found : nullptr;
}

std::shared_ptr<Engine::Entry> Engine::find_stage(
    const Key& signature, const std::function<std::shared_ptr<const Stage>()>& make,
    StageCache& cache) {
  if (std::shared_ptr<Entry> entry = cached_stage(signature, cache)) return entry;
  Variants variants;
  if (const std::shared_ptr<const Variants> known = cache.find(signature))
    variants.assign(known->begin() + (known->size() == most_variants ? 1 : 0), known->end());
  variants.push_back(std::make_shared<Entry>(Entry{make()}));
  return cache.insert(signature, std::make_shared<const Variants>(std::move(variants)))->back();
}

std::shared_ptr<const CompiledStage> Engine::plans_of(Entry& entry) {
  std::unique_lock lock(mutex_);
  if (entry.plans && !entry.plans->is_stale()) return entry.plans;
  // Old weights are freed before new ones are packed. Plans tend to go stale together, so the
  // newest stands for all.
  std::shared_ptr<const CompiledStage> witness = entry.plans ? entry.plans : newest_.lock();
  const bool is_stale = witness && witness->is_stale();
  lock.unlock();
  witness.reset();
  if (is_stale) drop_stale_plans();

  const UntracedScope outside;
  const Stage& stage = *entry.stage;
  const Tensors unfolded = unfolded_variables(stage);
  const auto compile = [&](const Dag& part, Device device) {
    return std::make_unique<Runner>(plan_for(part, device, unfolded, &stage), arenas_on(device));
  };
  auto plans =
      std::make_shared<const CompiledStage>(stage, unfolded, options_.follows_placement, compile);
  lock.lock();
  newest_ = entry.plans = plans;
  return plans;
}

void Engine::drop_stale_plans() {
  const auto drop = [this](const Variants& variants) {
    const std::scoped_lock lock(mutex_);
    for (const std::shared_ptr<Entry>& entry : variants) {
      if (!entry->plans || !entry->plans->is_stale()) continue;
      for (const Tensor& x : entry->plans->changed_variables()) changed_.insert(x.node().id);
      entry->plans.reset();
    }
  };
  stages_.for_each(drop);
  loop_stages_.for_each(drop);
  segment_stages_.for_each(drop);
  const std::scoped_lock lock(mutex_);
  ++invalidations_;
}

Tensors Engine::unfolded_variables(const Stage& stage) {
  Tensors unfolded = stage.changing;
  const std::scoped_lock lock(mutex_);
  if (options_.refolds || invalidations_ == 0) return unfolded;
  for (const Tensor& x : variables_read(stage.prefix)) {
    if (invalidations_ >= most_invalidations || changed_.contains(x.node().id))
      unfolded.push_back(x);
  }
  return unfolded;
}

Arenas& Engine::arenas_on(Device device) {
  const std::scoped_lock lock(mutex_);
  return arenas_[&device.backend()];
}

Plan Engine::plan_for(const Dag& graph, Device device, const Tensors& unfolded,
                      const Stage* stage) {
  return make_plan(graph, target_of(device),
                   {.device = device,
                    .precision = options_.precision,
                    .weights = weights_.get(),
                    .block = stage != nullptr ? stage->block.get() : nullptr,
                    .unfolded = unfolded,
                    .donated = stage != nullptr ? stage->donated : std::vector<std::size_t>()});
}

void Engine::clear() {
  stages_.clear();
  loop_stages_.clear();
  segment_stages_.clear();
  const std::scoped_lock lock(mutex_);
  for (auto& [backend, arenas] : arenas_) arenas.clear();
}

}  // namespace plait
