// What the copies of a Model share: its graph, and all that was compiled from it.
#pragma once

#include "compiler/engine.hpp"
#include "model/definition.hpp"
#include "model/specs.hpp"

namespace plait {

struct Model::State {
  explicit State(ModelDefinition source);

  /// The inputs, read, if they fit the specs. Throws, naming the first that does not.
  [[nodiscard]] Tensors checked(const Tensors& inputs) const;
  /// The outputs as the user gets them.
  static Tensors presented(Tensors outputs);

  /// Engine::drive() of its graph, for checked inputs.
  Tensors drive(Tensors values, std::optional<Trace::Mode> mode, const Engine::RunFront& run);

  ModelDefinition definition;
  Engine engine;

 private:
  std::shared_ptr<const Program> whole_;
};

}  // namespace plait
