// Collectives between the GPUs of different ranks, through NCCL.
#pragma once

#include <optional>

#include "backends/cuda/launch.hpp"
#include "compiler/lowering/lowering.hpp"

struct ncclComm;

namespace plait::cuda {

class Nccl {
 public:
  explicit Nccl(Context& context) : context_(context) {}

  /// False if two ranks share a GPU, which NCCL refuses. All ranks must make the first call.
  bool is_usable();
  void lower(const Call& call, Lowering& lowering) const;

 private:
  Context& context_;
  /// Never destroyed: that would wait for ranks that may have ended.
  std::optional<ncclComm*> communicator_;
};

/// NCCL requires that either all ranks capture a call or none does, and that they replay the graphs
/// of one capture together. But ranks with different batch sizes run different Plans. So before
/// each run, the ranks agree on what to do.
class Captures {
 public:
  enum class Verdict : std::uint8_t { launch, capture, replay };

  Verdict agree(bool wants_graph, bool has_graph);

 private:
  /// The number of the joint capture that this Plan's graph comes from.
  std::int64_t round_ = 0;
};

}  // namespace plait::cuda
