#include "backends/cpu/threads.hpp"

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <exception>
#include <memory>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

#include "backends/cpu/memory.hpp"
#include "core/support/fail.hpp"
#include "core/support/host.hpp"
#include "core/support/interrupt.hpp"

namespace plait {
namespace cpu {
namespace {

/// Longer than the gaps between the launches of a Plan, or between calls in a loop. Waking a thread
/// that has gone to sleep takes as long as a small layer.
constexpr std::chrono::microseconds spin_time{500};

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

/// Returns whether `ready` became true within the spin time.
template <class Ready>
bool spin_until(const Ready& ready) {
  constexpr int spins_per_clock_read = 64;
  std::optional<std::chrono::steady_clock::time_point> start;
  while (true) {
    for (int i = 0; i < spins_per_clock_read; ++i) {
      if (ready()) return true;
      relax();
    }
    const auto now = std::chrono::steady_clock::now();
    if (!start) start = now;
    if (now - *start > spin_time) return false;
  }
}

/// The remaining tasks of one thread. It takes them from the front, and threads that have run out
/// steal them from the back.
class alignas(cache_line) TaskQueue {
 public:
  void reset(std::int64_t first, std::int64_t last) {
    left_.store({static_cast<std::uint32_t>(first), static_cast<std::uint32_t>(last)},
                std::memory_order_release);
  }

  std::optional<std::int64_t> take(bool from_front) {
    Tasks left = left_.load(std::memory_order_relaxed);
    while (left.first < left.last) {
      const Tasks rest =
          from_front ? Tasks{left.first + 1, left.last} : Tasks{left.first, left.last - 1};
      if (left_.compare_exchange_weak(left, rest, std::memory_order_acquire))
        return from_front ? left.first : rest.last;
    }
    return std::nullopt;
  }

 private:
  struct alignas(std::uint64_t) Tasks {
    std::uint32_t first;
    std::uint32_t last;
  };
  std::atomic<Tasks> left_{};
};

/// A job ends when its tasks are done, and never waits for a thread. A thread that is asleep or
/// preempted just finds that its tasks were stolen.
class Pool {
 public:
  explicit Pool(int threads) : queues_(threads) {
    try {
      for (int i = 1; i < threads; ++i)
        workers_.emplace_back([this, i](const std::stop_token& stop) { serve(i, stop); });
    } catch (const std::exception& error) {
      // The threads that have started are about to be joined.
      stop_workers();
      fail("cannot start {} threads: {}; set PLAIT_NUM_THREADS to fewer", threads, error.what());
    }
  }
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;

  ~Pool() { stop_workers(); }

  [[nodiscard]] int size() const { return static_cast<int>(queues_.size()); }

  void run(std::int64_t count, const TaskRef& task) {
    task_ = &task;
    unfinished_.store(count, std::memory_order_relaxed);
    for (int i = 0; i < size(); ++i)
      queues_[i].reset(ceil_div(count * i, size()), ceil_div(count * (i + 1), size()));
    wake_workers();
    work(0);
    while (!spin_until([this] { return unfinished_.load(std::memory_order_acquire) == 0; }))
      std::this_thread::yield();
    if (failed_.test()) {
      failed_.clear();
      std::rethrow_exception(std::exchange(failure_, nullptr));
    }
  }

 private:
  void wake_workers() {
    ++job_;
    job_.notify_all();
  }

  void stop_workers() {
    for (std::jthread& worker : workers_) worker.request_stop();
    wake_workers();
  }

  void serve(int self, const std::stop_token& stop) {
    for (std::uint32_t seen = job_; !stop.stop_requested(); seen = job_) {
      work(self);
      if (!spin_until([&] { return job_.load(std::memory_order_relaxed) != seen; }))
        job_.wait(seen);
    }
  }

  void work(int self) {
    std::int64_t finished = 0;
    for (int i = 0; i < size(); ++i) {
      TaskQueue& queue = queues_[(self + i) % size()];
      while (const std::optional<std::int64_t> index = queue.take(i == 0)) {
        try {
          if (self == 0) Interruptible::poll();
          if (!failed_.test(std::memory_order_relaxed)) (*task_)(*index);
        } catch (...) {
          if (!failed_.test_and_set()) failure_ = std::current_exception();
        }
        ++finished;
      }
    }
    if (finished > 0) unfinished_.fetch_sub(finished, std::memory_order_release);
  }

  std::vector<TaskQueue> queues_;
  alignas(cache_line) std::atomic<std::uint32_t> job_{0};
  const TaskRef* task_ = nullptr;
  std::atomic_flag failed_;
  alignas(cache_line) std::atomic<std::int64_t> unfinished_{0};
  std::exception_ptr failure_;
  std::vector<std::jthread> workers_;
};

std::atomic<int> chosen_threads{0};
/// Whoever sets this flag may use `pool`, which is not destroyed at exit.
std::atomic_flag pool_is_busy;
Pool* pool = nullptr;

Pool& pool_of(int threads) {
  // The child of a fork has none of the workers, and starts its own.
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, [] {
    pool = nullptr;
    pool_is_busy.clear();
  });
  if (pool != nullptr && pool->size() != threads) delete std::exchange(pool, nullptr);
  if (pool == nullptr) pool = new Pool(threads);
  return *pool;
}

}  // namespace

void parallel_for(std::int64_t count, TaskRef task) {
  const int threads = count > 1 ? get_num_threads() : 1;
  if (threads == 1 || pool_is_busy.test_and_set(std::memory_order_acquire)) {
    for (std::int64_t i = 0; i < count; ++i) {
      Interruptible::poll();
      task(i);
    }
    return;
  }
  const struct Release {
    ~Release() { pool_is_busy.clear(std::memory_order_release); }
  } release;
  pool_of(threads).run(count, task);
}

}  // namespace cpu

int get_num_threads() {
  if (const int chosen = cpu::chosen_threads.load(std::memory_order_relaxed); chosen > 0)
    return chosen;
  static const int fallback = default_threads();
  return fallback;
}

void set_num_threads(int count) {
  if (count < 1 || count > most_threads)
    fail("the number of threads must be from 1 to {}, not {}", most_threads, count);
  cpu::chosen_threads = count;
}

}  // namespace plait
