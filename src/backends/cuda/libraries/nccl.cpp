#include "backends/cuda/libraries/nccl.hpp"

#include <algorithm>
#include <cstring>

#include "ops/control/exchange.hpp"

#if __has_include(<nccl.h>)
#include <nccl.h>
#endif

namespace plait::cuda {
namespace {

using Kind = Exchange::Kind;

/// All-gathers a value through the host.
template <class T>
std::vector<T> from_all_ranks(const T& own) {
  World& world = *joined_world();
  std::vector<T> all(world.size);
  const auto fill = [&](auto bytes) { std::memcpy(bytes.data(), &own, sizeof own); };
  world.finish(world.start({Kind::gather, DType::uint8, sizeof own}, fill),
               [&](auto bytes) { std::memcpy(all.data(), bytes.data(), bytes.size()); });
  return all;
}

bool ranks_share_a_gpu(CUdevice device) {
  CUuuid own{};
  PLAIT_CUDA(cuDeviceGetUuid, &own, device);
  auto all = from_all_ranks(std::to_array(own.bytes));
  std::ranges::sort(all);
  return std::ranges::adjacent_find(all) != all.end();
}

#ifdef NCCL_MAJOR
#define PLAIT_NCCL(name, ...) check_nccl(PLAIT_FUNCTION(nccl, name)(__VA_ARGS__), #name)

void check_nccl(ncclResult_t status, const char* function) {
  if (status == ncclSuccess) return;
  fail("{} failed: {}", function, PLAIT_FUNCTION(nccl, ncclGetErrorString)(status));
}

ncclComm* connect() {
  const World& world = *joined_world();
  ncclUniqueId id{};
  if (world.rank == 0) PLAIT_NCCL(ncclGetUniqueId, &id);
  ncclComm* communicator = nullptr;
  PLAIT_NCCL(ncclCommInitRank, &communicator, world.size, from_all_ranks(id)[0], world.rank);
  return communicator;
}

ncclDataType_t nccl_type(DType dtype) {
  const bool is_long = byte_size(dtype) == sizeof(std::int64_t);
  if (is_floating(dtype)) return is_long ? ncclFloat64 : ncclFloat32;
  if (dtype == DType::int32 || dtype == DType::int64) return is_long ? ncclInt64 : ncclInt32;
  return is_long ? ncclUint64 : ncclUint32;
}

void send(const Exchange& exchange, const void* sent, void* received, ncclComm* communicator,
          CUstream stream) {
  const auto& [kind, dtype, count, reducer, source] = exchange;
  const std::size_t bytes = byte_size(dtype, count);
  if (kind == Kind::reduce) {
    const ncclRedOp_t op =
        std::array{ncclSum, ncclProd, ncclMax, ncclMin}.at(static_cast<std::size_t>(reducer));
    PLAIT_NCCL(ncclAllReduce, sent, received, count, nccl_type(dtype), op, communicator, stream);
  } else if (kind == Kind::broadcast) {
    PLAIT_NCCL(ncclBroadcast, sent, received, bytes, ncclUint8, source, communicator, stream);
  } else {
    PLAIT_NCCL(ncclAllGather, sent, received, bytes, ncclUint8, communicator, stream);
  }
}
#else
ncclComm* connect() { fail("plait was built without nccl.h, which GPUs need to exchange data"); }
void send(const Exchange&, const void*, void*, ncclComm*, CUstream) {}
#endif

class NcclLaunch : public StreamLaunch {
 public:
  NcclLaunch(const Exchange& exchange, int sent, int received, ncclComm* communicator)
      : exchange_(exchange), sent_(sent), received_(received), communicator_(communicator) {}

  [[nodiscard]] Participant participant() const override { return Participant::other_ranks; }
  void enqueue(const Frame& frame) const override {
    send(exchange_, frame.buffers[sent_], frame.buffers[received_], communicator_, frame.stream);
  }

 private:
  Exchange exchange_;
  int sent_;
  int received_;
  ncclComm* communicator_;
};

}  // namespace

bool Nccl::is_usable() {
  const Context::Scope scope(context_);
  if (!communicator_) communicator_ = ranks_share_a_gpu(context_.device()) ? nullptr : connect();
  return *communicator_ != nullptr;
}

void Nccl::lower(const Call& call, Lowering& lowering) const {
  const Tensor &x = call.input(0), &y = call.output();
  const Operand sent = lowering.read(x, x.dtype(), row_major(x.ndim()));
  const Operand received = lowering.write(y, y.dtype(), row_major(y.ndim()));
  lowering.emit(std::make_unique<NcclLaunch>(exchange_of(call), sent.buffer, received.buffer,
                                             communicator_.value_or(nullptr)),
                {sent}, {received}, "nccl");
}

Captures::Verdict Captures::agree(bool wants_graph, bool has_graph) {
  constexpr std::int64_t unwilling = -1;
  constexpr std::int64_t willing = 0;
  static std::int64_t rounds = 0;
  if (!has_graph) round_ = willing;
  const auto [least, most] = std::ranges::minmax(from_all_ranks(wants_graph ? round_ : unwilling));
  if (least == unwilling) return Verdict::launch;
  if (least == most && least != willing) return Verdict::replay;
  round_ = ++rounds;
  return Verdict::capture;
}

}  // namespace plait::cuda
