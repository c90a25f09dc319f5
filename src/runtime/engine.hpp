// Runs Programs stage by stage, and keeps all that it compiles for them. A Model has one, and so
// has a Session.
#pragma once

#include <atomic>

#include "autograd/recompute.hpp"
#include "ops/control/control.hpp"
#include "runtime/cache.hpp"
#include "runtime/multi_device_plan.hpp"
#include "runtime/stages.hpp"
#include "runtime/weight_cache.hpp"

namespace plait {

class Engine {
 public:
  struct Options {
    Device device;
    /// As in PlanOptions.
    DType precision = DType::float32;
    /// Nodes run where their origins ask to, and no variable goes on the tape. Variables are folded
    /// into Plans only until that has made one stale, since training would then do so again.
    bool for_session = false;
  };

  /// The Plans of one stage, for one signature.
  struct Compiled {
    Compiled(std::shared_ptr<const Stage> source, MultiDevicePlan relay, bool tapes_variables);

    /// Whether a variable was assigned, moved, frozen or thawed since.
    [[nodiscard]] bool is_stale() const;

    std::shared_ptr<const Stage> stage;
    MultiDevicePlan plans;
    Recomputation recomputation;
    /// The Plans are stale once these are, so every call can put the same ones on the tape.
    Tensors readings;
    /// A recomputation would draw other random numbers, so gradients need the ops on the tape.
    bool tapes_op_by_op;
  };

  /// A stage that is due, and the arguments of its front.
  struct Turn {
    const Stage& stage;
    const Tensors& arguments;
    /// Null unless Plans were asked for.
    Compiled* compiled;
  };
  /// Gives the outputs of a stage's front, which are not needed if nothing follows it.
  using RunFront = std::function<Tensors(const Turn&)>;

  /// The usual one, which also puts a Plan on the tape.
  static Tensors run_front(const Turn& turn);

  explicit Engine(const Options& options);

  /// Takes inputs through all stages: as graphs in `mode`, or with none, as Plans.
  Tensors drive(std::shared_ptr<const Program> program, Tensors values,
                std::optional<Trace::Mode> mode, const RunFront& run);
  Plan plan_for(const Dag& graph, Device device);
  /// Forgets all that it has compiled.
  void move_to(Device device);

 private:
  Tensors drive(std::shared_ptr<const Program> program, Tensors values,
                std::optional<Trace::Mode> mode, const RunFront& run, Cache<Compiled>& plans);
  Tensors run_on_host(const Script& script, Tensors inputs, std::optional<Trace::Mode> mode);
  /// The body of a loop that the host drives is a Program too.
  LoopRunner::Iterate iteration_of(const Dag& body, std::optional<Trace::Mode> mode);
  std::shared_ptr<const Stage> specialized(const Program& program, const Tensors& inputs,
                                           Trace::Mode mode);
  std::shared_ptr<Compiled> compiled(const Program& program, const Tensors& inputs,
                                     Cache<Compiled>& plans);

  Options options_;
  std::atomic<bool> folds_{true};
  WeightCache weights_;
  Arenas arenas_;
  Cache<const Stage> stages_;
  Cache<const Program> bodies_;
  Cache<Compiled> plans_;
  /// Apart, since one loop can meet any number of shapes.
  Cache<Compiled> body_plans_;
};

}  // namespace plait
