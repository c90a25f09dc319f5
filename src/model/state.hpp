// What the copies of a Model share: its graph, and all that was compiled from it.
#pragma once

#include "autograd/recompute.hpp"
#include "compiler/cache.hpp"
#include "compiler/runner.hpp"
#include "compiler/stages.hpp"
#include "compiler/weights.hpp"
#include "model/definition.hpp"
#include "model/specs.hpp"
#include "ops/control.hpp"

namespace plait {

struct Model::State {
  /// The folded inference Plan of one stage, for one signature.
  struct Compiled {
    Compiled(std::shared_ptr<const Stage> source, Plan plan, Arenas& arenas);

    /// Whether a variable was assigned, moved, frozen or thawed since.
    [[nodiscard]] bool is_stale() const;

    std::shared_ptr<const Stage> stage;
    Runner runner;
    Recomputation recomputation;
    /// The Plan is stale once these are, so every call can put the same ones on the tape.
    Tensors readings;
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

  explicit State(ModelDefinition source);

  /// The inputs, read, if they fit the specs. Throws, naming the first that does not.
  [[nodiscard]] Tensors checked(const Tensors& inputs) const;
  /// The outputs as the user gets them.
  static Tensors presented(Tensors outputs);

  /// Takes checked inputs through all stages: as graphs in `mode`, or with none, as Plans.
  Tensors drive(Tensors values, std::optional<Trace::Mode> mode, const RunFront& run);
  Plan plan_for(const Graph& graph);
  /// After the variables have moved.
  void forget();

  ModelDefinition definition;

 private:
  Tensors drive(std::shared_ptr<const Program> program, Tensors values,
                std::optional<Trace::Mode> mode, const RunFront& run, Cache<Compiled>& plans);
  Tensors run_on_host(const Script& script, Tensors inputs, std::optional<Trace::Mode> mode);
  /// The body of a loop that the host drives is a Program too.
  LoopRunner::Iterate iteration_of(const Graph& body, std::optional<Trace::Mode> mode);
  std::shared_ptr<const Stage> specialized(const Program& program, const Tensors& inputs,
                                           Trace::Mode mode);
  std::shared_ptr<Compiled> compiled(const Program& program, const Tensors& inputs,
                                     Cache<Compiled>& plans);

  std::shared_ptr<const Program> whole_;
  WeightCache weights_;
  Arenas arenas_;
  Cache<const Stage> stages_;
  Cache<const Program> bodies_;
  Cache<Compiled> plans_;
  /// Apart, since one loop can meet any number of shapes.
  Cache<Compiled> body_plans_;
};

}  // namespace plait
