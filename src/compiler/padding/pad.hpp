// Turns a decoder's graph into one whose shapes are static, and which serves every length of its
// key-value caches in a range. Growing axes are padded to their size at the top of that range, and
// the length is one more input. Nothing that the padding holds reaches a result.
#pragma once

#include "core/graph/dag.hpp"

namespace plait {

/// The lengths that a padded graph serves, both included.
struct LengthRange {
  std::int64_t lowest = 0;
  std::int64_t highest = 0;
};

/// A size of `slope` · length + `base`.
struct GrowingAxis {
  int axis = 0;
  std::int64_t base = 0;
  std::int64_t slope = 1;

  [[nodiscard]] std::int64_t at(std::int64_t length) const { return (slope * length) + base; }
};

struct PaddedGraph {
  struct Input {
    enum class Form : std::uint8_t {
      /// Input `source` of the original graph, as it is.
      given,
      /// Its elements in row-major order, followed by padding.
      flat,
      /// It, with padding along its growing axis. The graph writes only to that padding.
      cache,
      /// The length, as an int64 of rank 0.
      length,
    };
    Form form = Form::given;
    std::size_t source = 0;
  };
  struct Output {
    std::optional<GrowingAxis> growth;
    /// Whether it is an input of the form `cache`, with something appended.
    bool is_cache = false;
  };

  /// Any outputs beyond `outputs` are there only for their index checks. If one fails, the inputs
  /// are either wrong or need the original graph.
  Dag graph;
  std::vector<Input> inputs;
  std::vector<Output> outputs;
};

/// `inputs` are placeholders, or constants where their elements decide shapes. `growth` has an
/// entry for each. Throws, and says why, unless the graph appends to a cache and padding is sure to
/// change none of its results.
PaddedGraph pad_graph(const Dag& graph, const Tensors& inputs,
                      const std::vector<std::optional<GrowingAxis>>& growth, LengthRange range,
                      Device device);

}  // namespace plait
