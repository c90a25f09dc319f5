// What the copies of a Model share: its graph, and all that was compiled from it.
#pragma once

#include "core/tensor/exposure.hpp"
#include "model/definition.hpp"
#include "model/specs.hpp"
#include "runtime/engine.hpp"

namespace plait {

struct Model::State {
  explicit State(ModelDefinition source);

  /// The inputs, read, if they fit the specs. Throws, naming the first that does not.
  [[nodiscard]] Tensors checked(const Tensors& inputs) const;
  /// The outputs as the user gets them.
  static Tensors presented(Tensors outputs);

  /// The definition's graph or an alternative, for checked inputs.
  [[nodiscard]] const Dag& graph_for(const Tensors& values, bool training = false) const;
  /// Engine::run() of that graph.
  Tensors run(Tensors values, std::optional<Trace::Mode> mode, Engine::Visitor visit);

  ModelDefinition definition;
  Engine engine;
  TrialTape trial;
  /// Those of the definition, without their names.
  Tensors parameters;

 private:
  /// For each graph of the definition.
  std::unordered_map<const Dag*, std::shared_ptr<const Program>> programs_;
};

}  // namespace plait
