#include "backends/portable/executor.hpp"

#include <algorithm>
#include <chrono>

namespace plait::portable {
namespace {

using gpu::Argument;

class GeneratedLaunch final : public Launch {
 public:
  struct Variant {
    gpu::Program program;
    void* built = nullptr;
  };

  explicit GeneratedLaunch(Generate generate) : generate_(std::move(generate)) {}

  /// Each variant is generated and compiled when it is first needed.
  const Variant& variant(Context& context, bool is_aligned) const {
    const std::scoped_lock lock(mutex_);
    Variant& variant = variants_[is_aligned ? 1 : 0];
    if (variant.built == nullptr) {
      variant.program = generate_(is_aligned);
      variant.built = context.build(variant.program);
      // Free this copy of the source: the Context has one, and a Model has thousands of launches.
      std::string().swap(variant.program.source);
    }
    return variant;
  }

 private:
  Generate generate_;
  mutable std::mutex mutex_;
  mutable std::array<Variant, 2> variants_;
};

class QueueExecutor final : public Executor {
 public:
  QueueExecutor(Context& context, const Plan& plan) : context_(context), plan_(plan) {}

  void run(std::span<const Region> buffers) override {
    for (std::size_t i = 0; i < plan_.steps.size(); ++i) send(i, buffers);
    // A training step must not wait for the device.
    if (reports_) context_.check(reports_, plan_.assigned.empty());
  }

  void profile(std::span<const Region> buffers, std::span<double> seconds) override {
    context_.synchronize();
    for (std::size_t i = 0; i < plan_.steps.size(); ++i) {
      const auto start = std::chrono::steady_clock::now();
      send(i, buffers);
      context_.synchronize();
      seconds[i] = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    }
  }

 private:
  void send(std::size_t i, std::span<const Region> buffers) {
    const PlanStep& step = plan_.steps[i];
    if (const auto* host = dynamic_cast<const HostLaunch*>(step.launch.get()))
      return host->run(buffers);
    // Only an input of the Plan can be unaligned, and inputs are never written.
    const bool is_aligned = std::ranges::all_of(
        step.reads, [&](int buffer) { return buffers[buffer].offset % gpu::vector_bytes == 0; });
    try {
      const auto& [program, built] =
          static_cast<const GeneratedLaunch&>(*step.launch).variant(context_, is_aligned);
      context_.run(program, built, [&](int buffer) -> BufferRange {
        if (buffer == Argument::bad_index) return {report_of(i), sizeof(gpu::BadIndex)};
        return {buffers[buffer], plan_.buffers[buffer].bytes};
      });
    } catch (const Error& error) {
      fail_at(step.origin.get(), error.what());
    }
  }

  /// Steps get their slots among the reports in the order in which they first ask.
  Region report_of(std::size_t step) {
    if (!reports_) {
      const std::vector<std::byte> none(plan_.steps.size() * sizeof(gpu::BadIndex));
      auto made = std::make_shared<Reports>(Reports{context_.allocate(none.size()), {}});
      context_.upload(none, {made->storage.get()});
      reports_ = std::move(made);
    }
    const auto [place, is_new] = report_places_.try_emplace(step, reports_->bytes());
    if (is_new) reports_->origins.push_back(plan_.steps[step].origin);
    return {reports_->storage.get(), place->second};
  }

  Context& context_;
  const Plan& plan_;
  /// Null unless a step checks indices.
  std::shared_ptr<Reports> reports_;
  std::unordered_map<std::size_t, std::size_t> report_places_;
};

}  // namespace

std::unique_ptr<Launch> make_launch(Generate generate) {
  return std::make_unique<GeneratedLaunch>(std::move(generate));
}

std::unique_ptr<Executor> make_executor(Context& context, const Plan& plan) {
  return std::make_unique<QueueExecutor>(context, plan);
}

}  // namespace plait::portable
