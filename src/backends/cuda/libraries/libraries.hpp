// cuBLAS and cuDNN for one device, with the autotuning that chooses among their algorithms.
#pragma once

#include <optional>
#include <unordered_map>

#include "backends/cuda/launch.hpp"
#include "backends/cuda/libraries/cublas.hpp"
#include "backends/cuda/libraries/cudnn.hpp"
#include "runtime/plan.hpp"

namespace plait::cuda {

/// A problem with its algorithm: at first that of similar problems, or the heuristic's choice, and
/// after autotuning the fastest.
class Routine;

class Libraries {
 public:
  explicit Libraries(Context& context) : context_(context) {}

  [[nodiscard]] Context& context() const { return context_; }

  // Null if the library cannot solve it. Equal problems share a Routine, and so are autotuned once.
  /// `equivalent` may state the problem as a convolution. Then cuDNN's algorithms compete too.
  std::shared_ptr<Routine> find(const Matmul& problem,
                                const std::optional<Convolution>& equivalent = {});
  std::shared_ptr<Routine> find(const Convolution& problem);
  /// For a launch that settles, and so holds the Context's lock. cuDNN need not be installed.
  std::shared_ptr<Routine> find(const Attention& problem);

 private:
  friend class Routine;
  using Search = std::function<Algorithms(std::size_t most)>;
  /// The caller holds the Context's lock.
  std::shared_ptr<Routine> find(const Key& key, const Key& family, Search search,
                                const std::function<Algorithms()>& shared = {});
  /// What a timing depends on, apart from the problem: the GPU and the libraries' versions.
  [[nodiscard]] std::string identity() const;

  Context& context_;
  /// Each library is loaded for its first problem.
  std::optional<Cublas> cublas_;
  std::optional<Cudnn> cudnn_;
  std::unordered_map<std::string, std::shared_ptr<Routine>> routines_;
  /// A family is the problems that differ at most in sequence length. Only the first Plan to meet a
  /// family autotunes it, and the others use the heuristic. The value is that Plan's tuning round.
  std::unordered_map<std::string, std::size_t> tuned_families_;
};

/// `operands` are in the order of the problem's Addresses.
std::unique_ptr<StreamLaunch> make_launch(std::shared_ptr<Routine> routine,
                                          std::vector<Operand> operands);

}  // namespace plait::cuda
