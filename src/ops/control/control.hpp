// Branches and loops. Their bodies are graphs that get all that they read as inputs.
//
// Neither needs a kernel or a gradient: it is replaced by the branch that is taken, or by the
// iterations that are run, as soon as those are known.
#pragma once

#include <functional>
#include <memory>

#include "core/graph/dag.hpp"

namespace plait {

struct Closure {
  std::shared_ptr<const Dag> graph;
  /// For the last inputs of the graph.
  Tensors captures;
};

/// Records a Closure. Its graph sees no shapes: those of a loop may change, and a branch need not
/// fit the shapes for which it is not taken.
class ClosureBuilder {
 public:
  ClosureBuilder() = default;
  /// For a closure within that of `outer`, through which it then captures.
  explicit ClosureBuilder(ClosureBuilder* outer) : outer_(outer) {}

  /// Its next input, of the dtype and the kind of `like`.
  Tensor parameter(const Tensor& like);
  /// What stands for a value of the graph around it. Constants and variables need none.
  Tensor capture(const Tensor& outer);
  /// The same, for a value from beyond all the closures that this one lies in.
  Tensor capture_from_outside(const Tensor& x) {
    return capture(outer_ != nullptr ? outer_->capture_from_outside(x) : x);
  }
  Closure finish(const Tensors& outputs) &&;

 private:
  ClosureBuilder* outer_ = nullptr;
  Tensors parameters_;
  Tensors stand_ins_;
  Tensors captures_;
};

/// While one lives, it runs the iterations of this thread's eager loops.
class LoopRunner {
 public:
  /// Gives the body's outputs for its inputs. It serves one run of one loop.
  using Iterate = std::function<Tensors(const Tensors&)>;
  using Prepare = std::function<Iterate(const Dag& body)>;

  explicit LoopRunner(Prepare prepare);
  ~LoopRunner();
  LoopRunner(const LoopRunner&) = delete;
  LoopRunner& operator=(const LoopRunner&) = delete;

  /// With none, or in a trace, an iteration is a replay.
  static Iterate for_body(const Dag& body);

 private:
  Prepare prepare_;
  const LoopRunner* outer_;
};

/// The outputs of one of two graphs that have no inputs but their captures.
Tensors branch(const Tensor& condition, const Closure& yes, const Closure& no);

/// Runs `body` while `condition` holds, up to `trips` times. It takes (iteration, condition,
/// carried...), and gives (condition, carried..., further...). The results are the last carried
/// values, and each further one stacked over the iterations.
Tensors loop(const Tensor& trips, const Tensor& condition, const Tensors& carried,
             const Closure& body);

}  // namespace plait
