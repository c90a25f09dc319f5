#include "backends/cuda/libraries/libraries.hpp"

#include <algorithm>
#include <bit>
#include <limits>
#include <sstream>

#include "backends/gpu/disk_cache.hpp"
#include "core/support/environment.hpp"

namespace plait::cuda {
namespace {

/// The fastest algorithm is nearly always among the first few that a library suggests.
constexpr std::size_t most_candidates = 8;
/// Small kernels are shorter than the call that launches them, so a graph of several is timed.
constexpr int launches_in_a_trial = 4;
constexpr int trials = 3;
/// Timings scatter by about this much, so a later candidate has to win by more.
constexpr double margin = 0.98;
/// A faster algorithm is not worth more memory than this.
constexpr std::size_t workspace_limit = 256 << 20;
/// Beyond this many routines, those that no Plan uses are evicted.
constexpr std::size_t routines_kept = 2048;

Key& operator<<(Key& key, const Fusion& fusion) {
  return key << fusion.bias << fusion.residual << fusion.relu << fusion.gelu;
}

Key& operator<<(Key& key, const Convolution& problem) {
  key << "convolution" << problem.pass << problem.dtype << problem.batch << problem.channels
      << problem.filters << problem.groups << problem.fusion;
  for (const WindowAxis& axis : problem.window)
    key << axis.input << axis.size << axis.stride << axis.dilation << axis.before << axis.after;
  return key;
}

double time_of(Context& context, const Algorithm& algorithm, const Addresses& tensors) {
  const std::shared_ptr<Storage> workspace = context.allocate(algorithm.workspace_bytes);
  const Owned<CUgraphExec> graph = context.capture([&](CUstream stream) {
    for (int i = 0; i < launches_in_a_trial; ++i)
      algorithm.enqueue(tensors, workspace->address, stream);
  });
  const Owned<CUevent> start = context.make_event();
  const Owned<CUevent> end = context.make_event();
  double best = std::numeric_limits<double>::infinity();
  for (int trial = 0; trial < trials; ++trial) {
    // The first launch keeps the GPU busy while the host sends the timed one.
    PLAIT_CUDA(cuGraphLaunch, graph.get(), main_stream());
    PLAIT_CUDA(cuEventRecord, start.get(), main_stream());
    PLAIT_CUDA(cuGraphLaunch, graph.get(), main_stream());
    PLAIT_CUDA(cuEventRecord, end.get(), main_stream());
    best = std::min(best, seconds_between(start, end));
  }
  return best;
}

}  // namespace

class Routine {
 public:
  Routine(Libraries& libraries, Key key, Key family, Algorithm first, bool is_shared,
          Libraries::Search search)
      : libraries_(libraries),
        key_(std::move(key)),
        family_(std::move(family)),
        algorithm_(std::move(first)),
        is_shared_(is_shared),
        search_(std::move(search)) {}

  [[nodiscard]] const Algorithm& algorithm() const { return algorithm_; }

  /// Replaces a shared algorithm by the heuristic's own choice. Returns whether there was one.
  bool settle() {
    if (!std::exchange(is_shared_, false)) return false;
    for (Algorithm& best : search_(1)) algorithm_ = std::move(best);
    return true;
  }

  /// Only the first call does anything.
  void tune(const Addresses& tensors, std::size_t result_bytes) {
    const std::size_t round = libraries_.context().tuning_round;
    if (std::exchange(is_tuned_, true) ||
        libraries_.tuned_families_.try_emplace(family_.str(), round).first->second != round)
      return;
    try {
      Algorithms candidates = search_(most_candidates);
      const std::string key =
          fmt::format("{} {} {}", libraries_.identity(), candidates.size(), key_.str());
      std::size_t winner = 0;
      std::istringstream(gpu::cached(
          "algorithms", key,
          [&] { return std::to_string(fastest(candidates, tensors, result_bytes)); })) >>
          winner;
      if (winner >= candidates.size()) return;
      algorithm_ = std::move(candidates[winner]);
      is_shared_ = false;
    } catch (const Error& error) {
      // Autotuning needs extra memory. A call that can run without it must not fail.
      if (debugging()) fmt::print(stderr, "tuning was cut short: {}\n", error.what());
    }
  }

 private:
  [[nodiscard]] std::size_t fastest(const Algorithms& candidates, Addresses tensors,
                                    std::size_t result_bytes) const {
    Context& context = libraries_.context();
    const std::shared_ptr<Storage> result = context.allocate(result_bytes);
    tensors[0] = result->address;
    std::size_t winner = 0;
    double best = std::numeric_limits<double>::infinity();
    for (std::size_t i = 0; i < candidates.size(); ++i) {
      if (i > 0 && candidates[i].workspace_bytes > workspace_limit) continue;
      const double time = time_of(context, candidates[i], tensors);
      if (debugging())
        fmt::print(stderr, "algorithm {}: {:.1f} µs\n", i, 1e6 * time / launches_in_a_trial);
      if (time < margin * best) std::tie(winner, best) = std::pair(i, time);
    }
    return winner;
  }

  Libraries& libraries_;
  Key key_;
  Key family_;
  Algorithm algorithm_;
  bool is_shared_;
  bool is_tuned_ = false;
  Libraries::Search search_;
};

namespace {

class RoutineLaunch : public StreamLaunch {
 public:
  RoutineLaunch(std::shared_ptr<Routine> routine, std::vector<Operand> operands)
      : routine_(std::move(routine)), operands_(std::move(operands)) {}

  [[nodiscard]] std::size_t workspace_bytes() const override {
    return routine_->algorithm().workspace_bytes;
  }
  void tune(std::span<std::byte* const> buffers) const override {
    const Operand& result = operands_[0];
    routine_->tune(addresses(buffers), byte_size(result.dtype, element_count(result.shape)));
  }
  [[nodiscard]] bool settle() const override { return routine_->settle(); }
  void enqueue(const Frame& frame) const override {
    routine_->algorithm().enqueue(addresses(frame.buffers), frame.workspace, frame.stream);
  }

 private:
  [[nodiscard]] Addresses addresses(std::span<std::byte* const> buffers) const {
    Addresses tensors{};
    std::ranges::transform(operands_, tensors.begin(), [&](const Operand& x) {
      return x.defined() ? buffers[x.buffer] + byte_size(x.dtype, x.layout.offset) : nullptr;
    });
    return tensors;
  }

  std::shared_ptr<Routine> routine_;
  std::vector<Operand> operands_;
};

template <class Library>
Library& loaded(std::optional<Library>& library) {
  return library ? *library : library.emplace();
}

}  // namespace

std::shared_ptr<Routine> Libraries::find(const Matmul& problem,
                                         const std::optional<Convolution>& equivalent) {
  Key key;
  key << "product" << problem.dtype << problem.fusion << equivalent.has_value()
      << problem.a.column_major << problem.b.column_major;
  Key family = key;
  key << problem.batch << problem.rows << problem.columns << problem.depth;
  for (const Matmul::Matrix& matrix : {problem.a, problem.b})
    key << matrix.pitch << matrix.batch_stride << matrix.alignment;
  // The sequence length determines a layer's rows, its gradient's depth, and any size in attention,
  // so the family leaves those out. The size of an image does the same.
  family << std::bit_ceil<std::uint64_t>(equivalent ? equivalent->batch : problem.samples);
  if (problem.batch == 1)
    family << problem.columns << (problem.a.column_major ? problem.rows : problem.depth);
  const auto lock = context_.lock();
  return find(
      key, family,
      [this, problem, equivalent](std::size_t most) {
        Algorithms found = loaded(cublas_).search(problem, most);
        if (most > 1 && equivalent && equivalent->dtype != DType::float64 && cudnn_ &&
            equivalent->window.size() <= 3)
          std::ranges::move(cudnn_->search(*equivalent, most / 2), std::back_inserter(found));
        return found;
      },
      [&] { return loaded(cublas_).search_shared(problem); });
}

std::shared_ptr<Routine> Libraries::find(const Convolution& problem) {
  Key key;
  key << problem;
  Convolution any_size = problem;
  any_size.batch = static_cast<std::int64_t>(std::bit_ceil<std::uint64_t>(problem.batch));
  for (WindowAxis& axis : any_size.window) axis.input = axis.before = axis.after = 0;
  Key family;
  family << any_size;
  const auto lock = context_.lock();
  return find(key, family,
              [this, problem](std::size_t most) { return loaded(cudnn_).search(problem, most); });
}

std::shared_ptr<Routine> Libraries::find(const Attention& problem) {
  Key key;
  key << "attention" << problem.result.dtype << problem.scale << problem.causal;
  for (const Operand* x : {&problem.query, &problem.key, &problem.value})
    key << x->shape << x->layout.strides;
  return find(key, key, [this, problem](std::size_t /*most*/) {
    try {
      return loaded(cudnn_).search(problem);
    } catch (const Error& error) {
      if (debugging()) fmt::print(stderr, "attention without cuDNN: {}\n", error.what());
      return Algorithms();
    }
  });
}

std::string Libraries::identity() const {
  return fmt::format("{} cuBLAS {} cuDNN {}", name_of(context_.device()),
                     cublas_ ? Cublas::version() : 0, cudnn_ ? Cudnn::version() : 0);
}

std::shared_ptr<Routine> Libraries::find(const Key& key, const Key& family, Search search,
                                         const std::function<Algorithms()>& shared) {
  if (const auto found = routines_.find(key.str()); found != routines_.end()) return found->second;

  const Context::Scope scope(context_);
  if (routines_.size() >= routines_kept) {
    std::erase_if(routines_, [](const auto& entry) { return entry.second.use_count() <= 1; });
  }
  Algorithms first = shared ? shared() : Algorithms();
  const bool is_shared = !first.empty();
  if (!is_shared) first = search(1);
  std::shared_ptr<Routine>& routine = routines_[key.str()];
  if (!first.empty())
    routine = std::make_shared<Routine>(*this, key, family, std::move(first[0]), is_shared,
                                        std::move(search));
  return routine;
}

std::unique_ptr<StreamLaunch> make_launch(std::shared_ptr<Routine> routine,
                                          std::vector<Operand> operands) {
  return std::make_unique<RoutineLaunch>(std::move(routine), std::move(operands));
}

}  // namespace plait::cuda
