#include "backends/fork.hpp"

#include <pthread.h>

#include "core/support/fail.hpp"

namespace plait {
namespace {

int generation = 0;

class GuardedExecutor final : public Executor {
 public:
  GuardedExecutor(const ForkGuard& guard, std::unique_ptr<Executor> executor)
      : guard_(guard), executor_(std::move(executor)) {}

  void run(std::span<const Region> buffers) override {
    guard_.check();
    executor_->run(buffers);
  }
  void profile(std::span<const Region> buffers, std::span<double> seconds) override {
    guard_.check();
    executor_->profile(buffers, seconds);
  }

 private:
  const ForkGuard& guard_;
  std::unique_ptr<Executor> executor_;
};

}  // namespace

ForkGuard::ForkGuard(std::string device) : device_(std::move(device)), generation_(generation) {
  [[maybe_unused]] static const int registered =
      pthread_atfork(nullptr, nullptr, [] { ++generation; });
}

void ForkGuard::check() const {
  if (generation_ == generation) return;
  fail(
      "{} cannot be used after fork(), since its driver was opened before; use the CPU, or start "
      "the process with \"spawn\"",
      device_);
}

std::unique_ptr<Executor> ForkGuard::guard(std::unique_ptr<Executor> executor) const {
  return std::make_unique<GuardedExecutor>(*this, std::move(executor));
}

}  // namespace plait
