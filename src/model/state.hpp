// The state that copies of a Model share: its graph, and everything compiled from it.
#pragma once

#include "core/tensor/exposure.hpp"
#include "model/definition.hpp"
#include "model/specs.hpp"
#include "runtime/engine.hpp"

namespace plait {

struct Model::State {
  explicit State(ModelDefinition source);

  [[nodiscard]] Tensors checked(const Tensors& inputs) const {
    return checked_inputs(definition, inputs);
  }
  /// Replaces absent optional outputs by undefined tensors.
  static Tensors presented(Tensors outputs);

  /// Engine::run() of graph_for(). With neither a mode nor a visitor, a new size may run in
  /// segments, or padded.
  Tensors run(Tensors values, std::optional<Trace::Mode> mode, Engine::Visitor visit = {});

  ModelDefinition definition;
  Engine engine;
  TrialTape trial;
  /// The definition's parameters, without their names.
  Tensors parameters;

 private:
  struct Runnable {
    explicit Runnable(const Dag& graph)
        : program(std::make_shared<const Program>(graph)),
          new_sizes(graph),
          growing_caches(graph) {}

    std::shared_ptr<const Program> program;
    NewSizes new_sizes;
    GrowingCaches growing_caches;
  };

  /// For each graph of the definition.
  std::unordered_map<const Dag*, Runnable> graphs_;
};

}  // namespace plait
