// The work that cuBLAS and cuDNN do for one device, and the choice among their algorithms.
#pragma once

#include <optional>
#include <unordered_map>

#include "backends/cuda/launch.hpp"
#include "backends/cuda/libraries/cublas.hpp"
#include "backends/cuda/libraries/cudnn.hpp"
#include "runtime/plan.hpp"

namespace plait::cuda {

/// A problem with its algorithm: at first the library's guess, and after tuning the fastest.
class Routine;

class Libraries {
 public:
  explicit Libraries(Context& context) : context_(context) {}

  [[nodiscard]] Context& context() const { return context_; }

  // Null if the library cannot solve it. Equal problems share a Routine, and so are tuned once.
  /// cuDNN's algorithms for `twin`, if that is the same problem, take part in the tuning.
  std::shared_ptr<Routine> find(const Product& problem,
                                const std::optional<Convolution>& twin = {});
  std::shared_ptr<Routine> find(const Convolution& problem);

 private:
  friend class Routine;
  using Search = std::function<Algorithms(std::size_t most)>;
  std::shared_ptr<Routine> find(const Key& key, const Key& family, Search search);
  /// All that a timing depends on, apart from its problem.
  [[nodiscard]] std::string identity() const;

  Context& context_;
  /// Each is loaded by its first problem.
  std::optional<Cublas> cublas_;
  std::optional<Cudnn> cudnn_;
  std::unordered_map<std::string, std::shared_ptr<Routine>> routines_;
  /// A family holds the problems that may differ only by the length of a sequence. Just those of
  /// one Plan are timed: this has its tuning round.
  std::unordered_map<std::string, std::size_t> tuned_families_;
};

/// `operands` are in the order of the problem's Addresses.
std::unique_ptr<StreamLaunch> make_launch(std::shared_ptr<Routine> routine,
                                          std::vector<Operand> operands);

}  // namespace plait::cuda
