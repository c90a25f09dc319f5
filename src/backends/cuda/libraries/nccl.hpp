// Exchanges between the GPUs of different ranks, through NCCL.
#pragma once

#include <optional>

#include "backends/cuda/launch.hpp"
#include "compiler/lowering/lowering.hpp"

struct ncclComm;

namespace plait::cuda {

class Nccl {
 public:
  explicit Nccl(Context& context) : context_(context) {}

  /// It is not if two ranks share a GPU, which NCCL refuses. All ranks must make the first call.
  bool is_usable();
  void lower(const Call& call, Lowering& lowering) const;

 private:
  Context& context_;
  /// Never destroyed: that would wait for ranks that may have ended.
  std::optional<ncclComm*> communicator_;
};

/// NCCL wants all ranks to capture a call or none, and to replay the graphs of one capture
/// together. But ranks with batches of different sizes run different Plans. So before each run they
/// compare what they have.
class Captures {
 public:
  enum class Verdict : std::uint8_t { launch, capture, replay };

  Verdict agree(bool wants_graph, bool has_graph);

 private:
  /// Of the runs in which all ranks have captured, the one that this Plan's graph is from.
  std::int64_t round_ = 0;
};

}  // namespace plait::cuda
