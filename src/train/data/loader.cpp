// DataLoader. An epoch depends only on its key, not on the number of threads or on their timing.
#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <deque>
#include <future>
#include <shared_mutex>
#include <tuple>

#include "core/support/fail.hpp"
#include "plait/data.hpp"
#include "plait/distributed.hpp"
#include "plait/random.hpp"
#include "train/data/data_rng.hpp"
#include "train/parallel/process_group.hpp"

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

/// A batch that another thread makes, and that survives fork(). Its destructor waits for the
/// thread.
class BackgroundBatch {
 public:
  /// With std::launch::deferred, get() calls `make`.
  BackgroundBatch(std::function<Tensors()> make, std::launch policy) : make_(std::move(make)) {
    make_fork_wait();
    start(policy);
  }
  BackgroundBatch(const BackgroundBatch&) = delete;
  BackgroundBatch& operator=(const BackgroundBatch&) = delete;
  ~BackgroundBatch() { abandon_if_inherited(); }

  /// Waits for the batch. Rethrows any exception from `make`.
  const Tensors& get() {
    abandon_if_inherited();
    if (!result_) start(std::launch::deferred);
    return result_->get();
  }

 private:
  void start(std::launch policy) {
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
  void abandon_if_inherited() {
    if (process_ != ::getpid()) std::ignore = result_.release();
  }

  std::function<Tensors()> make_;
  std::unique_ptr<std::shared_future<Tensors>> result_;
  pid_t process_ = 0;
};

}  // namespace

struct DataLoader::Iterator::State {
  DataLoader loader;
  std::optional<std::uint64_t> key;
  std::vector<std::int64_t> order;
  /// The index of the current batch.
  std::int64_t position;
  /// The current and the prefetched batches. Declared last, since its destructor waits for threads
  /// that use the other members.
  std::deque<BackgroundBatch> prefetched{};

  [[nodiscard]] ProcessGroup group() const { return ProcessGroup(loader.on_share_ != nullptr); }

  [[nodiscard]] Dataset::Indices examples_of(std::int64_t batch) const {
    const auto rest = Dataset::Indices(order).subspan(batch * loader.options_.batch_size);
    return rest.first(std::min(std::ssize(rest), loader.options_.batch_size));
  }

  void start_batches() {
    const DataLoaderOptions& options = loader.options_;
    const std::int64_t stop = std::min(position + 1 + options.prefetch, loader.size());
    for (std::int64_t batch = position + std::ssize(prefetched); batch < stop; ++batch) {
      Dataset::Indices indices = group().part_of(examples_of(batch));
      // A rank with no examples must still take the step, to join its collectives.
      if (indices.empty()) indices = examples_of(batch).first(1);
      prefetched.emplace_back([this, indices] { return loader.dataset_.read(indices, key); },
                              options.prefetch > 0 ? std::launch::async : std::launch::deferred);
    }
  }
};

const Tensors& DataLoader::Iterator::operator*() const {
  if (*this == end()) fail("DataLoader: the epoch has no more batches");
  if (const auto& on_share = state_->loader.on_share_) {
    const std::int64_t all = std::ssize(state_->examples_of(state_->position));
    on_share(static_cast<double>(state_->group().part_of(all)) / static_cast<double>(all));
  }
  return state_->prefetched.front().get();
}

DataLoader::Iterator& DataLoader::Iterator::operator++() {
  if (*this == end()) return *this;
  state_->prefetched.pop_front();
  ++state_->position;
  state_->start_batches();
  return *this;
}

bool DataLoader::Iterator::operator==(std::default_sentinel_t /*end*/) const {
  return !state_ || state_->prefetched.empty();
}

DataLoader::DataLoader(Dataset dataset, const DataLoaderOptions& options)
    : dataset_(std::move(dataset)), options_(options) {
  if (options.batch_size < 1) fail("batch_size must be at least 1, not {}", options.batch_size);
  if (options.prefetch < 0) fail("prefetch must be at least 0, not {}", options.prefetch);
}

std::int64_t DataLoader::size() const {
  const bool partial = !options_.drop_last && dataset_.size() % options_.batch_size != 0;
  return dataset_.size() / options_.batch_size + (partial ? 1 : 0);
}

std::uint64_t DataLoader::draw_key() const {
  if (!options_.shuffle && !options_.augment) return 0;
  const Tensor key = randint(0, std::int64_t{1} << 62, Shape{}, {.device = Device()});
  return (on_share_ ? distributed::broadcast(key) : key).item<std::uint64_t>();
}

DataLoader::Iterator DataLoader::epoch(std::uint64_t key, std::int64_t first) const {
  if (first < 0 || first > size()) fail("an epoch of {} batches has no batch {}", size(), first);
  Iterator batches;
  batches.state_ = std::make_shared<Iterator::State>(Iterator::State{
      *this, options_.augment ? std::optional(key) : std::nullopt,
      options_.shuffle ? shuffled(dataset_.size(), key) : in_order(dataset_.size()), first});
  batches.state_->start_batches();
  return batches;
}

}  // namespace plait
