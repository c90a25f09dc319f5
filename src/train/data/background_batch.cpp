#include "train/data/background_batch.hpp"

#include <pthread.h>
#include <unistd.h>

#include <shared_mutex>
#include <tuple>

namespace plait {
namespace {

/// Threads hold this lock shared while they make batches, and fork() takes it exclusively. A child
/// process would otherwise inherit locks that those threads hold, such as that of the eager ops'
/// Plans, with no thread to release them.
std::shared_mutex making;
/// A dataset reader that forks must not wait for itself.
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

/// After fork(), the thread belongs to the parent, and the child can neither wait for it nor join
/// it.
void BackgroundBatch::abandon_if_inherited() {
  if (process_ != ::getpid()) std::ignore = result_.release();
}

}  // namespace plait
