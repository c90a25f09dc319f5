#include "backends/cuda/libraries.hpp"

#include <algorithm>
#include <limits>

#include "core/environment.hpp"

namespace plait::cuda {
namespace {

/// The fastest algorithm is nearly always among the first few that a library suggests.
constexpr std::size_t candidates = 8;
/// Small kernels are shorter than the call that launches them, so a graph of several is timed.
constexpr int launches_in_a_trial = 4;
constexpr int trials = 3;
/// Timings scatter by about this much, so a later suggestion has to win by more.
constexpr double margin = 0.98;
/// A faster algorithm is not worth more memory than this.
constexpr std::size_t workspace_limit = 256 << 20;
/// Beyond this many routines, those that no Plan uses are forgotten.
constexpr std::size_t routines_kept = 2048;

Key& operator<<(Key& key, const Fusion& fusion) {
  return key << fusion.bias << fusion.residual << fusion.relu;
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
  Routine(Context& context, Algorithm first, std::function<Algorithms(std::size_t)> search)
      : context_(context), algorithm_(std::move(first)), search_(std::move(search)) {}

  [[nodiscard]] const Algorithm& algorithm() const { return algorithm_; }

  /// Only the first call does anything, so a captured graph never sees its algorithm go.
  void tune(const Addresses& tensors, std::size_t result_bytes) {
    if (!search_) return;
    try {
      race(std::exchange(search_, nullptr)(candidates), tensors, result_bytes);
    } catch (const Error& error) {
      // Trials need memory of their own. A call that can run without them must not fail.
      if (debugging()) fmt::print(stderr, "tuning was cut short: {}\n", error.what());
    }
  }

 private:
  void race(Algorithms rivals, Addresses tensors, std::size_t result_bytes) {
    if (rivals.empty()) return;
    const std::shared_ptr<Storage> result = context_.allocate(result_bytes);
    tensors[0] = result->address;
    double best = time_of(context_, algorithm_, tensors);
    for (Algorithm& rival : std::span(rivals).subspan(1)) {
      if (rival.workspace_bytes > workspace_limit) continue;
      if (const double time = time_of(context_, rival, tensors); time < margin * best) {
        best = time;
        algorithm_ = std::move(rival);
      }
    }
  }

  Context& context_;
  Algorithm algorithm_;
  std::function<Algorithms(std::size_t)> search_;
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

std::shared_ptr<Routine> Libraries::find(const Product& problem) {
  Key key;
  key << "product" << problem.dtype << problem.batch << problem.rows << problem.columns
      << problem.depth << problem.fusion;
  for (const Product::Factor& factor : {problem.a, problem.b}) {
    key << factor.column_major << factor.pitch << factor.batch_stride << factor.alignment;
  }
  return find(key,
              [this, problem](std::size_t most) { return loaded(cublas_).search(problem, most); });
}

std::shared_ptr<Routine> Libraries::find(const Convolution& problem) {
  Key key;
  key << "convolution" << problem.dtype << problem.batch << problem.channels << problem.filters
      << problem.groups << problem.fusion;
  for (const WindowAxis& axis : problem.window) {
    key << axis.input << axis.size << axis.stride << axis.dilation << axis.before << axis.after;
  }
  return find(key,
              [this, problem](std::size_t most) { return loaded(cudnn_).search(problem, most); });
}

std::shared_ptr<Routine> Libraries::find(const Attention& problem) {
  Key key;
  key << "attention" << problem.dtype << problem.scale << problem.causal;
  for (const auto& array :
       {problem.result, problem.query, problem.key, problem.value, problem.mask}) {
    key << array.shape << array.strides;
  }
  // cuDNN compiles each candidate, which takes longer than a faster one would save.
  return find(key, [this, problem](std::size_t most) {
    return most == 1 ? loaded(cudnn_).search(problem, most) : Algorithms();
  });
}

std::shared_ptr<Routine> Libraries::find(const Key& key,
                                         std::function<Algorithms(std::size_t most)> search) {
  const auto lock = context_.lock();
  if (const auto found = routines_.find(key.str()); found != routines_.end()) return found->second;

  const Context::Scope scope(context_);
  if (routines_.size() >= routines_kept) {
    std::erase_if(routines_, [](const auto& entry) { return entry.second.use_count() <= 1; });
  }
  Algorithms first = search(1);
  std::shared_ptr<Routine>& routine = routines_[key.str()];
  if (!first.empty())
    routine = std::make_shared<Routine>(context_, std::move(first[0]), std::move(search));
  return routine;
}

std::unique_ptr<StreamLaunch> make_launch(std::shared_ptr<Routine> routine,
                                          std::vector<Operand> operands) {
  return std::make_unique<RoutineLaunch>(std::move(routine), std::move(operands));
}

}  // namespace plait::cuda
