// The `if` and `loop` ops. Their bodies are graphs that take everything they read as inputs.
//
// Neither op needs a kernel or a gradient: each is replaced by the branch taken, or by the
// iterations run, as soon as those are known.
#pragma once

#include <functional>
#include <memory>

#include "core/graph/dag.hpp"

namespace plait {

struct Closure {
  std::shared_ptr<const Dag> graph;
  /// The values to pass as the graph's last inputs.
  Tensors captures;
};

/// Records a Closure. Its graph has no shapes, because shapes may change between a loop's
/// iterations, and a branch need not be valid for shapes on which it is not taken.
class ClosureBuilder {
 public:
  ClosureBuilder() = default;
  /// Builds a closure nested in that of `outer`, through which its captures pass.
  explicit ClosureBuilder(ClosureBuilder* outer) : outer_(outer) {}

  /// Adds an input with the dtype and the kind of `like`.
  Tensor parameter(const Tensor& like);
  /// A placeholder for a value of the enclosing graph. Constants and variables need none.
  Tensor capture(const Tensor& outer);
  /// Like capture(), for a value defined outside all the enclosing closures.
  Tensor capture_from_outside(const Tensor& x) {
    return capture(outer_ != nullptr ? outer_->capture_from_outside(x) : x);
  }
  Closure finish(const Tensors& outputs) &&;

 private:
  ClosureBuilder* outer_ = nullptr;
  Tensors parameters_;
  Tensors placeholders_;
  Tensors captures_;
};

/// While a LoopRunner exists, it runs the iterations of this thread's eager loops.
class LoopRunner {
 public:
  /// Maps the body's inputs to its outputs. Each Iterate serves one run of one loop.
  using Iterate = std::function<Tensors(const Tensors&)>;
  using Prepare = std::function<Iterate(const Dag& body)>;
  /// The same for `chunk_trips` iterations at once, whose further outputs are stacked. Null if that
  /// would not pay. `inputs` are those of the first iteration.
  using PrepareChunks =
      std::function<Iterate(const Dag& body, const Tensors& inputs, std::size_t carried)>;
  static constexpr std::int64_t chunk_trips = 32;

  LoopRunner(Prepare prepare, PrepareChunks prepare_chunks);
  ~LoopRunner();
  LoopRunner(const LoopRunner&) = delete;
  LoopRunner& operator=(const LoopRunner&) = delete;

  /// Without a LoopRunner, or in a trace, each iteration replays the body.
  static Iterate for_body(const Dag& body);
  /// Null there, and for a body that may end its loop.
  static Iterate for_chunks(const Dag& body, const Tensors& inputs, std::size_t carried);

 private:
  Prepare prepare_;
  PrepareChunks prepare_chunks_;
  const LoopRunner* outer_;
};

/// `LoopRunner::chunk_trips` iterations of a body as one graph, with its inputs. Its variables must
/// not be among those.
Dag unrolled_chunk(const Dag& body, std::size_t carried);

/// The outputs of `yes` or of `no`. Neither graph has inputs other than its captures.
Tensors branch(const Tensor& condition, const Closure& yes, const Closure& no);

/// Runs `body` while `condition` holds, at most `trips` times. The body takes (iteration,
/// condition, carried...) and returns (condition, carried..., further...). The results are the
/// final carried values, and then each further output stacked over the iterations.
Tensors loop(const Tensor& trips, const Tensor& condition, const Tensors& carried,
             const Closure& body);

}  // namespace plait
