#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "plait/tensor.hpp"

namespace plait {

struct LaunchInfo {
  /// What is launched, with all that was fused into it: "convolution+add+relu".
  std::string name;
  /// The name of the model's node that it came from, if any.
  std::string origin;
  /// The shape of its result.
  Shape shape;
  /// Its time, if it was profiled.
  double seconds = 0;
  Device device{};
};

/// What one call does, for one signature.
struct PlanInfo {
  std::vector<LaunchInfo> launches;
  /// The memory for intermediate results, for each concurrent call.
  std::size_t arena_bytes = 0;
  /// Constants, and the folded, packed and cast weights.
  std::size_t weight_bytes = 0;

  /// A table of the launches of a profile, the slowest first.
  [[nodiscard]] std::string table() const;
  /// Writes them end to end, as JSON that Perfetto and chrome://tracing open.
  void save_trace(const std::filesystem::path& path) const;
};

struct CompileOptions {
  /// float16 or bfloat16 gives mixed precision: matmuls and activations take that dtype, while
  /// arguments, results, variables, their updates, all sums, and positions, angles and coordinates
  /// stay float32.
  std::optional<DType> dtype{};
};

/// A function that is traced once for each signature, and from then on runs as one Plan.
///
/// A shape may depend on the elements of a tensor, as that of nonzero() does. The function sees
/// `unknown_dim` for such a size, and gets its value from shape_of(). What follows is then another
/// Plan, which is compiled for each size that occurs.
///
/// The signature holds the arguments' shapes, dtypes and devices, the train and freeze flags that
/// the function looked at, and the options and parts of the modules that it called. Variables are
/// read anew by each call, and assignments to them and to their gradients take effect. Weights
/// that stay unchanged are folded and packed once, frozen ones in a training step too. Everything
/// else that the function captures is a constant, unless it says otherwise with guard_trace().
class CompiledFunction {
 public:
  explicit CompiledFunction(Function function, const CompileOptions& options = {});

  Tensors operator()(const Tensors& arguments) const;
  /// The launches of a call with these arguments. Where a shape depends on data, it runs what is
  /// needed to learn that shape.
  [[nodiscard]] PlanInfo explain(const Tensors& arguments) const;
  /// explain(), with the median time of each launch. It makes `runs` + 1 calls, assignments
  /// included.
  [[nodiscard]] PlanInfo profile(const Tensors& arguments, int runs = 10) const;

 private:
  class State;
  std::shared_ptr<State> state_;
};

inline CompiledFunction compile(Function function, const CompileOptions& options = {}) {
  return CompiledFunction(std::move(function), options);
}

}  // namespace plait
