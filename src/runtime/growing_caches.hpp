// Notices that a Model is being decoded with, and keeps the padded Programs that then serve it.
//
// Calls whose inputs differ only in one length form a family. For the first family, and for any
// that has been seen a few times, the graph is padded for a range of lengths, so that a new token
// compiles nothing.
#pragma once

#include <atomic>

#include "runtime/cache.hpp"
#include "runtime/padded_program.hpp"

namespace plait {

class GrowingCaches {
 public:
  /// The Program for one range of a family.
  struct Variant {
    LengthRange range;
    /// Null if the graph cannot be padded.
    std::unique_ptr<PaddedProgram> program;
    /// Set once it has failed on inputs that the original graph accepts.
    std::atomic<bool> is_retired{false};
  };
  struct Match {
    std::shared_ptr<Variant> variant;
    std::int64_t length;
  };

  explicit GrowingCaches(Dag graph);

  /// Counts a call of `program`, which has this graph. Empty if no padded Program should serve it.
  std::optional<Match> match(const Program& program, const Tensors& inputs, Device device);

 private:
  using Growth = std::vector<std::optional<GrowingAxis>>;
  struct Family {
    int calls = 0;
    std::vector<std::shared_ptr<Variant>> variants;
  };
  static constexpr std::size_t most_families = 32;

  bool follow(const Tensors& inputs);
  [[nodiscard]] std::shared_ptr<Variant> make_variant(const Tensors& placeholders,
                                                      const Growth& growth, std::int64_t length,
                                                      Device device) const;

  Dag graph_;
  /// A decoder has open sizes, and returns its caches as well as a result.
  bool may_decode_;

  std::mutex mutex_;
  std::vector<Shape> last_shapes_;
  /// For each input, the axis that last changed in step with the others. Until some have, it is a
  /// guess, which may be empty. Wrong axes cost an attempt at padding, and change no result.
  std::vector<std::optional<int>> axes_;
  bool has_seen_growth_ = false;
  bool has_tried_padding_ = false;
  Cache<Family> families_{most_families};
};

}  // namespace plait
