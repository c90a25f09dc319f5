#include "train/data/background_batch.hpp"

#include <pthread.h>
#include <unistd.h>

#include <shared_mutex>
#include <tuple>

namespace plait {
namespace {

/// Threads share it while they make batches, and fork() waits for it. A child would otherwise
/// inherit the locks that they hold, such as that of the Plans of eager ops, with nobody to free
/// them.
std::shared_mutex making;
/// A reader that forks cannot wait for itself.
thread_local bool is_making = false;

void make_fork_wait() {
  [[maybe_unused]] static const int registered = pthread_atfork(
      [] {
        if (!is_making) making.lock();
      },
      [] {
        if (!is_making) making.unlock();
      },
      [] { std::construct_at(&making); });
}

}  // namespace

BackgroundBatch::BackgroundBatch(std::function<Tensors()> make, std::launch policy)
    : make_(std::move(make)) {
  make_fork_wait();
  start(policy);
}

BackgroundBatch::~BackgroundBatch() { abandon_if_inherited(); }

const Tensors& BackgroundBatch::get() {
  abandon_if_inherited();
  if (!result_) start(std::launch::deferred);
  return result_->get();
}

void BackgroundBatch::start(std::launch policy) {
  const auto on_thread = [this] {
    const std::shared_lock lock(making);
    is_making = true;
    return make_();
  };
  process_ = ::getpid();
  result_ = std::make_unique<std::shared_future<Tensors>>(
      policy == std::launch::async ? std::async(policy, on_thread) : std::async(policy, make_));
}

/// The thread is the parent's, and the child of a fork can neither wait for it nor join it.
void BackgroundBatch::abandon_if_inherited() {
  if (process_ != ::getpid()) std::ignore = result_.release();
}

}  // namespace plait
