// The World over MPI's non-blocking collectives. MPI alone hangs or corrupts memory when ranks
// disagree, and hangs when one exits early. So the ranks compare signatures before each collective,
// and a rank that exits notifies the next one.
#include <mpi.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <chrono>
#include <cstdlib>
#include <limits>
#include <map>
#include <mutex>
#include <thread>

#include "distributed/mpi/plugin.hpp"

#define PLAIT_MPI(name, ...) check(name(__VA_ARGS__), #name)

namespace plait::mpi {
namespace {

using Kind = Exchange::Kind;
using Bytes = std::vector<std::byte>;

void check(int status, const char* function) {
  if (status == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(status, text.data(), &length);
  fail("{} failed: {}", function, text.data());
}

bool is_done(MPI_Request& request) {
  int done = 0;
  PLAIT_MPI(MPI_Test, &request, &done, MPI_STATUS_IGNORE);
  return done != 0;
}

MPI_Datatype type_of(DType dtype) {
  if (dtype == DType::float32) return MPI_FLOAT;
  if (dtype == DType::float64) return MPI_DOUBLE;
  if (dtype == DType::int32) return MPI_INT32_T;
  if (dtype == DType::int64) return MPI_INT64_T;
  const std::array by_width{MPI_UINT8_T, MPI_UINT16_T, MPI_UINT32_T, MPI_UINT64_T};
  return by_width.at(std::countr_zero(byte_size(dtype)));
}

MPI_Op op_of(Reducer reducer) {
  return std::array{MPI_SUM, MPI_PROD, MPI_MAX, MPI_MIN}.at(static_cast<std::size_t>(reducer));
}

/// Two numbers that describe a collective, and then their negatives. The element-wise maximum over
/// the ranks equals a rank's own signature only if all signatures are equal.
using Signature = std::array<std::int64_t, 4>;

Signature signature_of(const Exchange& exchange) {
  std::int64_t code = exchange.source;
  for (const int part : {static_cast<int>(exchange.kind), static_cast<int>(exchange.reducer),
                         static_cast<int>(exchange.dtype)})
    code = (code << 8) + part;
  return {exchange.count, code, -exchange.count, -code};
}

struct Transfer {
  enum class Stage : std::uint8_t { comparing, moving, done };

  Exchange exchange;
  Bytes sent;
  Bytes received;
  Signature own = signature_of(exchange);
  Signature largest{};
  Stage stage = Stage::comparing;
  MPI_Request request = MPI_REQUEST_NULL;
};

// NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker): it knows no MPI_Test
class MpiWorld final : public World {
 public:
  MpiWorld() {
    int was_started = 0;
    int threading = 0;
    PLAIT_MPI(MPI_Initialized, &was_started);
    owns_mpi_ = was_started == 0;
    if (owns_mpi_) PLAIT_MPI(MPI_Init_thread, nullptr, nullptr, MPI_THREAD_SERIALIZED, &threading);
    for (MPI_Comm* own : {&control_, &data_}) {
      PLAIT_MPI(MPI_Comm_dup, MPI_COMM_WORLD, own);
      PLAIT_MPI(MPI_Comm_set_errhandler, *own, MPI_ERRORS_RETURN);
    }
    PLAIT_MPI(MPI_Comm_rank, data_, &rank);
    PLAIT_MPI(MPI_Comm_size, data_, &size);
    MPI_Comm machine = MPI_COMM_NULL;
    PLAIT_MPI(MPI_Comm_split_type, data_, MPI_COMM_TYPE_SHARED, rank, MPI_INFO_NULL, &machine);
    PLAIT_MPI(MPI_Comm_rank, machine, &local_rank);
    PLAIT_MPI(MPI_Comm_size, machine, &local_size);
    PLAIT_MPI(MPI_Comm_free, &machine);
  }

  Ticket start(const Exchange& exchange,
               const std::function<void(std::span<std::byte>)>& fill) override {
    if (exchange.count > std::numeric_limits<int>::max())
      fail("MPI cannot send {} elements at once", exchange.count);
    const std::scoped_lock lock(mutex_);
    require_health();
    const std::size_t bytes = byte_size(exchange.dtype, exchange.count);
    Transfer fresh{exchange, reuse(bytes),
                   reuse(bytes * (exchange.kind == Kind::gather ? size : 1))};
    fill(exchange.kind == Kind::broadcast ? fresh.received : fresh.sent);
    Transfer& transfer = transfers_.emplace(started_, std::move(fresh)).first->second;
    PLAIT_MPI(MPI_Iallreduce, transfer.own.data(), transfer.largest.data(), transfer.own.size(),
              MPI_INT64_T, MPI_MAX, control_, &transfer.request);
    is_busy_ = true;
    return started_++;
  }

  void advance() override {
    if (!is_busy_.load(std::memory_order_relaxed)) return;
    if (const std::unique_lock lock(mutex_, std::try_to_lock); lock) poll();
  }

  void finish(Ticket ticket, const std::function<void(std::span<const std::byte>)>& take) override {
    const std::scoped_lock lock(mutex_);
    for (poll(); transfers_.at(ticket).stage != Transfer::Stage::done; poll()) {
      if (ticket >= first_abandoned()) failure_ = fmt::format("rank {} has ended", previous());
      require_health();
    }
    Transfer transfer = std::move(transfers_.extract(ticket).mapped());
    take(transfer.received);
    for (Bytes* block : {&transfer.sent, &transfer.received}) {
      if (block->capacity() <= most_kept_bytes)
        spare_.emplace(block->capacity(), std::move(*block));
    }
  }

  /// Called at exit. A rank that fails aborts the job, since the others may be waiting on their
  /// GPUs.
  void leave(int status) {
    int has_ended = 0;
    MPI_Finalized(&has_ended);
    if (has_ended != 0 || ::getpid() != process_) return;
    if (status != 0 || !failure_.empty()) {
      static_cast<void>(std::fflush(nullptr));
      MPI_Abort(MPI_COMM_WORLD, std::max(status, 1));
    }
    const Ticket unfinished = transfers_.empty() ? started_ : transfers_.begin()->first;
    MPI_Request sending = MPI_REQUEST_NULL;
    MPI_Isend(&unfinished, 1, MPI_INT64_T, (rank + 1) % size, 0, control_, &sending);
    while (first_abandoned() == never) std::this_thread::sleep_for(std::chrono::milliseconds(1));
    MPI_Wait(&sending, MPI_STATUS_IGNORE);
    if (owns_mpi_) MPI_Finalize();
  }

 private:
  static constexpr Ticket never = std::numeric_limits<Ticket>::max();
  /// Buffers up to this size are reused: gradient buckets recur in each step, and fresh pages are
  /// slow to touch.
  static constexpr std::size_t most_kept_bytes = 256 << 20;

  [[nodiscard]] int previous() const { return (rank + size - 1) % size; }

  void require_health() const {
    if (!failure_.empty()) fail("rank {} cannot exchange data: {}", rank, failure_);
  }

  Bytes reuse(std::size_t bytes) {
    const auto fitting = spare_.lower_bound(bytes);
    // If no buffer is large enough, the largest grows, so that buffers do not pile up as sizes
    // increase.
    const auto chosen = fitting != spare_.end() || spare_.empty() ? fitting : std::prev(fitting);
    Bytes block = chosen == spare_.end() ? Bytes() : std::move(spare_.extract(chosen).mapped());
    block.resize(bytes);
    return block;
  }

  /// The first collective that the previous rank left unfinished when it exited, or `never`.
  Ticket first_abandoned() {
    int has_come = 0;
    MPI_Iprobe(previous(), 0, control_, &has_come, MPI_STATUS_IGNORE);
    if (has_come != 0)
      MPI_Recv(&first_abandoned_, 1, MPI_INT64_T, previous(), 0, control_, MPI_STATUS_IGNORE);
    return first_abandoned_;
  }

  /// Any thread may call this between two launches, so an error is stored for the thread that
  /// waits.
  void poll() {
    bool is_busy = false;
    try {
      for (auto& [ticket, transfer] : transfers_) {
        using enum Transfer::Stage;
        if (transfer.stage == comparing && failure_.empty() && is_done(transfer.request))
          move(transfer);
        if (transfer.stage == moving && is_done(transfer.request)) transfer.stage = done;
        is_busy |= transfer.stage != done;
        // All ranks must start their collectives in one order.
        if (transfer.stage == comparing) break;
      }
    } catch (const Error& error) {
      failure_ = error.what();
    }
    is_busy_ = is_busy && failure_.empty();
  }

  void move(Transfer& transfer) const {
    const auto& [kind, dtype, elements, reducer, source] = transfer.exchange;
    if (transfer.largest[1] != -transfer.largest[3])
      fail("the ranks have made different calls, or have tensors of different dtypes");
    if (transfer.largest[0] != -transfer.largest[2]) {
      fail("the ranks' tensors must have one size, but have from {} to {} elements",
           -transfer.largest[2], transfer.largest[0]);
    }
    const int count = static_cast<int>(elements);
    MPI_Datatype type = type_of(dtype);
    const void* const sent = transfer.sent.data();
    void* const received = transfer.received.data();
    MPI_Request* const request = &transfer.request;
    if (kind == Kind::reduce) {
      // Not in place, for which Open MPI has only its slowest algorithm.
      PLAIT_MPI(MPI_Iallreduce, sent, received, count, type, op_of(reducer), data_, request);
    } else if (kind == Kind::broadcast) {
      PLAIT_MPI(MPI_Ibcast, received, count, type, source, data_, request);
    } else {
      PLAIT_MPI(MPI_Iallgather, sent, count, type, received, count, type, data_, request);
    }
    transfer.stage = Transfer::Stage::moving;
  }

  bool owns_mpi_ = false;
  /// A forked child is not a rank.
  pid_t process_ = ::getpid();
  MPI_Comm control_ = MPI_COMM_NULL;
  MPI_Comm data_ = MPI_COMM_NULL;

  std::mutex mutex_;
  std::atomic<bool> is_busy_ = false;
  Ticket started_ = 0;
  Ticket first_abandoned_ = never;
  std::map<Ticket, Transfer> transfers_;
  std::multimap<std::size_t, Bytes> spare_;
  /// Once the ranks are out of step, they cannot recover.
  std::string failure_;
};
// NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker)

}  // namespace
}  // namespace plait::mpi

extern "C" plait::World* plait_join_world() {
  using plait::mpi::MpiWorld;
  auto* const world = new MpiWorld;
  ::on_exit([](int status, void* self) { static_cast<MpiWorld*>(self)->leave(status); }, world);
  return world;
}
