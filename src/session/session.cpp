#include "plait/session.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <shared_mutex>

#include "core/support/environment.hpp"
#include "core/tensor/exposure.hpp"
#include "core/tensor/sequence.hpp"
#include "core/tensor/variable.hpp"
#include "ops/elementwise/scalar_row.hpp"
#include "plait/autograd.hpp"
#include "runtime/engine.hpp"
#include "session/freeze.hpp"
#include "session/graph_state.hpp"
#include "session/lowering.hpp"
#include "session/ops.hpp"

namespace plait {
namespace {

/// The capacity of the cache of runs. A program that needs more is making new nodes for each run.
constexpr std::size_t max_cached_runs = 256;

/// A session's storage for a variable.
struct Slot {
  Tensor variable;
  Tensor cell;
  bool has_value = false;

  void require_value() const {
    if (has_value) return;
    fail("the variable \"{}\" has no value yet; run its initializer, or that of all variables",
         name_of(variable));
  }
};

/// A set of fetches and feeds, lowered.
struct Run {
  std::shared_ptr<const Program> program;
  std::vector<const Slot*> read;
  std::vector<Slot*> assigned;
};

Tensor fed_value(const Tensor& node, const TensorLike& given) {
  Tensor value = given.number() ? scalar_tensor(*given.number(), given.number()->dtype())
                                : read_data(given.tensor(), "feeding");
  const Type& type = node.node().type;
  if (type.ranked && !std::ranges::equal(type.shape, value.shape(), sizes_fit)) {
    fail("\"{}\" must be fed the shape {}, but is fed {}", name_of(node), to_string(type.shape),
         to_string(value.shape()));
  }
  if (is_floating(value.dtype()) && !is_floating(type.dtype) &&
      !all(value == astype(value, type.dtype)).item<bool>()) {
    fail("\"{}\" must be fed {}, which cannot hold the numbers that it is fed", name_of(node),
         to_string(type.dtype));
  }
  return given.number() ? scalar_tensor(*given.number(), type.dtype) : astype(value, type.dtype);
}

/// Locks a session, unless this thread already has: a breakpoint may run its own session.
class SessionLock {
 public:
  SessionLock(std::shared_mutex& mutex, bool is_exclusive) {
    if (std::ranges::count(held, &mutex) > 0) return;
    if (is_exclusive) {
      exclusive_ = std::unique_lock(mutex);
    } else {
      shared_ = std::shared_lock(mutex);
    }
    held.push_back(&mutex);
  }
  ~SessionLock() {
    if (exclusive_ || shared_) held.pop_back();
  }
  SessionLock(const SessionLock&) = delete;
  SessionLock& operator=(const SessionLock&) = delete;

 private:
  static inline thread_local std::vector<const std::shared_mutex*> held;

  std::unique_lock<std::shared_mutex> exclusive_;
  std::shared_lock<std::shared_mutex> shared_;
};

/// The resources that Session::close() frees.
class OpenSession {
 public:
  OpenSession(Graph graph, const SessionOptions& options)
      : graph_(std::move(graph)),
        device_(options.device ? *options.device : get_device()),
        logs_(options.log_device_placement),
        engine_({.follows_placement = true}) {}

  Tensors run(const Tensors& fetches, const Feeds& feeds, std::optional<Trace::Mode> mode,
              Engine::Visitor visit, bool assigns) {
    const UntracedScope outside;
    const NoGrad no_grad;
    const std::shared_ptr<const Run> run = run_for(fetches, feeds);
    Tensors values;
    values.reserve(feeds.size());
    for (const auto& [node, value] : feeds) values.push_back(fed_value(node, value));

    const SessionLock locked(values_mutex, !run->assigned.empty());
    for (const Slot* slot : run->read) slot->require_value();
    std::vector<Update> old_values;
    if (!assigns) {
      for (const Slot* slot : run->assigned)
        old_values.push_back({slot->cell, snapshot(slot->cell)});
    }
    values = engine_.run(run->program, std::move(values), {device_, mode, std::move(visit)});
    for (const auto& [cell, value] : old_values) write(cell, value);
    for (Slot* slot : run->assigned) slot->has_value |= assigns;
    return values;
  }

  Slot& slot_of(const Tensor& node) {
    const Tensor variable = variable_behind(checked_node(node), "the session");
    const std::scoped_lock lock(mutex_);
    Slot& slot = slots_[&variable.node()];
    if (slot.variable.defined()) return slot;
    const UntracedScope now;
    const Tensor& backing = symbol_of(variable).backing;
    const Device device = device_of(variable);
    if (!backing.defined()) {
      slot = {variable, variable_over(allocate_tensor(variable.shape(), variable.dtype(), device))};
    } else {
      slot = {variable, backing.is_variable() ? backing : plait::variable(backing.to(device)),
              true};
    }
    return slot;
  }

  Tensor value_of(const Tensor& variable) {
    const Slot& slot = slot_of(variable);
    slot.require_value();
    return snapshot(slot.cell);
  }

  void set_breakpoint(const Tensor& node, Breakpoint callback) {
    const std::scoped_lock lock(mutex_);
    if (is_source(checked_node(node).node()))
      fail("set_breakpoint: \"{}\" is given to a run, and is not computed", name_of(node));
    breakpoints_.erase(&node.node());
    if (callback) breakpoints_.emplace(&node.node(), std::move(callback));
    runs_.clear();
  }

  Tensor checked_node(const Tensor& x) const {
    if (x.defined() && x.is_variable()) return graph_.state().admit(x);
    if (!is_node(x)) fail("a session takes the nodes of its graph, but was given a plain tensor");
    if (recorder_of({x}) != &graph_.state())
      fail("\"{}\" is not a node of the session's graph", name_of(x));
    return x;
  }

  [[nodiscard]] Device device() const { return device_; }

  std::shared_mutex values_mutex;

 private:
  [[nodiscard]] Device device_of(const Tensor& node) const {
    const Tensor& backing = symbol_of(node).backing;
    return backing.defined() && backing.is_variable()
               ? backing.device()
               : node.node().origin->device.value_or(device_);
  }

  std::shared_ptr<const Run> run_for(const Tensors& fetches, const Feeds& feeds) {
    Key key;
    key << fetches.size();
    for (const Tensor& x : fetches) key << x.node().id;
    for (const auto& [node, value] : feeds) key << node.node().id;
    if (std::shared_ptr<const Run> known = runs_.find(key)) return known;
    // Lowering looks at the variables, which another thread's run may be moving to new memory.
    const SessionLock locked(values_mutex, false);
    const std::scoped_lock lock(mutex_);
    return runs_.insert(key, std::make_shared<const Run>(lowered(fetches, feeds)));
  }

  Run lowered(Tensors fetches, const Feeds& feeds) {
    for (Tensor& x : fetches)
      x = x.defined() && !is_node(x) ? graph_.state().admit(x) : checked_node(x);
    Trace trace(Trace::Mode::deferred);
    const GradMode differentiable(true);
    const DeviceScope constants_on{Device()};
    LoweringOptions options{.breakpoints = breakpoints_};
    Tensors inputs;
    for (const auto& [given, value] : feeds) {
      const Tensor node = checked_node(given);
      if (!has_value(node) || is_sequence(node) || !symbol_of(node).feedable)
        fail("\"{}\" cannot be fed: it has no value, or other nodes were built for it",
             name_of(node));
      inputs.push_back(make_placeholder(node.node().type));
      if (!options.given.emplace(&node.node(), inputs.back()).second)
        fail("\"{}\" is fed twice", name_of(node));
    }
    if (logs_) log_placement(fetches, options);

    Run run;
    SequentialStore store([&](const Tensor& variable) {
      if (same_node(variable, effects_token())) return dummy_value();
      return read(run.read.emplace_back(&slot_of(variable))->cell);
    });
    Tensors outputs = lower_nodes(fetches, store, options);
    for (const Tensor& variable : store.written()) {
      const Tensor value = store.read(variable, variable);
      if (same_node(variable, effects_token())) {
        outputs.push_back(value);
      } else {
        write(run.assigned.emplace_back(&slot_of(variable))->cell, value);
      }
    }
    // Fetches without a value are not outputs of the Plan.
    for (std::size_t i = fetches.size(); i-- > 0;) {
      if (!has_value(fetches[i])) outputs.erase(outputs.begin() + i);
    }
    run.program = std::make_shared<const Program>(trace.finish(std::move(inputs), outputs));
    return run;
  }

  void log_placement(const Tensors& fetches, const LoweringOptions& options) {
    const auto is_given = [&](const Node& node) { return options.given.contains(&node); };
    for (const Tensor& x : schedule(fetches, is_given, true)) {
      if (is_node(x) && logged_.insert(x.node().id).second)
        fmt::print(stderr, "{}: ({}): {}\n", name_of(x), x.node().origin->kind,
                   device_of(x).name());
    }
  }

  Graph graph_;
  Device device_;
  bool logs_;
  Engine engine_;
  Cache<const Run> runs_{max_cached_runs};
  /// Guards the members below. It is locked after `values_mutex`.
  std::recursive_mutex mutex_;
  NodeMap<Slot> slots_;
  NodeMap<Breakpoint> breakpoints_;
  std::unordered_set<std::uint64_t> logged_;
};

}  // namespace

class Session::State {
 public:
  explicit State(const SessionOptions& options)
      : graph(options.graph.value_or(get_default_graph())),
        open_(std::make_shared<OpenSession>(graph, options)) {}

  std::shared_ptr<OpenSession> open() {
    const std::scoped_lock lock(mutex_);
    if (!open_) fail("the session is closed");
    return open_;
  }

  std::shared_ptr<OpenSession> close() {
    const std::scoped_lock lock(mutex_);
    return std::move(open_);
  }

  [[nodiscard]] Tensors or_all(const Tensors& variables) const {
    return variables.empty() ? graph.get_collection(all_variables_key) : variables;
  }

  const Graph graph;

 private:
  std::mutex mutex_;
  std::shared_ptr<OpenSession> open_;
};

Session::Session(const SessionOptions& options) : state_(std::make_shared<State>(options)) {}

const Graph& Session::graph() const { return state_->graph; }

Tensors Session::run(const Tensors& fetches, const Feeds& feeds) const {
  const auto mode = compilation_is_off() ? std::optional(Trace::Mode::evaluation) : std::nullopt;
  Tensors values = state_->open()->run(fetches, feeds, mode, Engine::execute, true);
  for (std::size_t i = 0; i < fetches.size(); ++i) {
    if (!has_value(fetches[i])) values.emplace(values.begin() + i);
  }
  values.resize(fetches.size());
  return values;
}

Tensor Session::run(const Tensor& fetch, const Feeds& feeds) const {
  return run(Tensors{fetch}, feeds).front();
}

PlanInfo Session::profile(const Tensors& fetches, const Feeds& feeds, int runs) const {
  PlanInfo info;
  state_->open()->run(fetches, feeds, {}, Engine::explainer(info, runs), false);
  return info;
}

void Session::set_breakpoint(const Tensor& node, Breakpoint callback) const {
  state_->open()->set_breakpoint(node, std::move(callback));
}

TensorMap Session::values_by_name(const Tensors& variables) const {
  const std::shared_ptr<OpenSession> session = state_->open();
  const SessionLock locked(session->values_mutex, false);
  TensorMap values;
  for (const Tensor& x : state_->or_all(variables))
    values.emplace(name_of(session->checked_node(x)), session->value_of(x));
  return values;
}

void Session::assign_saved(const TensorMap& saved, const Tensors& variables, bool by_keys) const {
  const std::shared_ptr<OpenSession> session = state_->open();
  const auto places =
      graph().state().with_index([](auto& index) { return index.checkpoint_entries; });

  std::vector<std::pair<Slot*, Tensor>> found;
  for (const Tensor& x : state_->or_all(variables)) {
    Slot& slot = session->slot_of(x);
    const std::string& name = name_of(slot.variable);
    const CheckpointEntry place =
        by_keys && places.contains(name) ? places.at(name) : CheckpointEntry{name};
    const auto entry = saved.find(place.key);
    if (entry == saved.end()) fail("it has no \"{}\"", place.key);
    const Tensor value = place.part_of(entry->second, x.shape());
    if (value.shape() != x.shape() || is_floating(value.dtype()) != is_floating(x.dtype())) {
      fail("\"{}\" is {} {} in the graph, but {} {} in the file", name, to_string(x.dtype()),
           to_string(x.shape()), to_string(value.dtype()), to_string(value.shape()));
    }
    found.emplace_back(&slot, value);
  }
  const UntracedScope now;
  const SessionLock locked(session->values_mutex, true);
  for (const auto& [slot, value] : found) {
    write(slot->cell, value);
    slot->has_value = true;
  }
}

Model Session::freeze(const Tensors& outputs, const Tensors& inputs) const {
  const std::shared_ptr<OpenSession> session = state_->open();
  for (const Tensors* nodes : {&outputs, &inputs}) {
    for (const Tensor& x : *nodes) session->checked_node(x);
  }
  const SessionLock locked(session->values_mutex, false);
  ModelDefinition model =
      frozen({.inputs = named(inputs), .outputs = named(outputs), .value_of = [&](const Tensor& x) {
                return session->value_of(x);
              }});
  model.device = session->device();
  for (const auto& [name, parameter] : model.parameters) hide(parameter);
  return Model(std::move(model));
}

void Session::close() const { state_->close(); }

}  // namespace plait
