// The way from a Dag to a Plan: the passes, in order.
#pragma once

#include <memory>
#include <optional>

#include "core/graph/dag.hpp"
#include "runtime/plan.hpp"

namespace plait {

class WeightCache;
struct BlockWeights;

/// Throws unless `dtype` can be a Plan's precision. `subject` is what was to run in it.
void require_precision(std::string_view subject, std::optional<DType> dtype);

/// `graph`, after printing it if PLAIT_DEBUG is set.
Dag shown(std::string_view stage, Dag graph);

struct PlanOptions {
  Device device{};
  /// The dtype in which float32 activations are stored.
  DType precision = DType::float32;
  /// If set, variables are folded as constants, and what is derived from them is cached here.
  WeightCache* weights = nullptr;
  /// Set for a repeated block. All of its variables must be folded.
  const BlockWeights* block = nullptr;
  /// Variables that are read at run time even so, as are those that the graph assigns.
  Tensors unfolded{};
  /// The inputs that a write to a slice or at indices may overwrite. Its result then shares their
  /// memory, even as an output.
  std::vector<std::size_t> donated{};
  /// The strides of each input; the default is row-major.
  std::vector<Strides> input_strides{};
  /// If false, an output keeps the axis order that its launch prefers.
  bool row_major_outputs = true;
};

/// Compiles a graph whose shapes are all known.
Plan make_plan(Dag graph, Target& target, const PlanOptions& options);

}  // namespace plait
