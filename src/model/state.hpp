// What the copies of a Model share: its graph, and all that was compiled from it.
#pragma once

#include "autograd/recompute.hpp"
#include "compiler/cache.hpp"
#include "compiler/runner.hpp"
#include "compiler/weights.hpp"
#include "model/definition.hpp"

namespace plait {

struct Model::State {
  /// The folded inference Plan for one signature.
  struct Compiled {
    Compiled(const Graph& specialized, Plan plan);

    /// Whether a variable was assigned, moved, frozen or thawed since.
    [[nodiscard]] bool is_stale() const;

    Runner runner;
    Recomputation recomputation;
    /// The Plan is stale once these are, so every call can put the same ones on the tape.
    Tensors readings;
  };

  explicit State(ModelDefinition source);

  /// The inputs, read, if they fit the specs. Throws, naming the first that does not.
  [[nodiscard]] Tensors checked(const Tensors& inputs) const;
  /// Checked inputs as a Plan takes them.
  [[nodiscard]] Tensors on_device(const Tensors& inputs) const;
  /// Whether all that decides the graph's shapes is known of the inputs.
  [[nodiscard]] bool can_specialize(const Tensors& inputs) const;

  std::shared_ptr<const Graph> specialized(const Tensors& inputs, Trace::Mode mode);
  std::shared_ptr<Compiled> compiled(const Tensors& inputs);
  Plan plan_for(const Graph& graph);
  /// After the variables have moved.
  void forget();

  ModelDefinition definition;

 private:
  [[nodiscard]] Key signature_of(const Tensors& inputs) const;

  /// For each input, whether some shape depends on its elements.
  std::vector<bool> decides_shapes_;
  WeightCache weights_;
  Cache<const Graph> graphs_;
  Cache<Compiled> plans_;
};

/// For errors: "ids", "mask"
std::string names_of(const std::vector<TensorSpec>& specs);

}  // namespace plait
