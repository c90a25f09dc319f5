// Collectives between the ranks of a job: the op, and the interface to the transport.
#pragma once

#include <functional>
#include <span>

#include "ops/records.hpp"

namespace plait {

/// One collective, which all ranks call together.
struct Exchange {
  enum class Kind : std::uint8_t { reduce, broadcast, gather };

  Kind kind = Kind::reduce;
  /// A reduction needs a dtype of 32 or 64 bits.
  DType dtype = DType::float32;
  /// The number of elements on each rank.
  std::int64_t count = 0;
  Reducer reducer = Reducer::sum;
  /// The rank that broadcasts.
  int source = 0;
};

/// (x; kind, reducer, source, ranks). A gather adds a first axis of size `ranks`.
extern const Op exchange_op;
Tensor exchange(const Tensor& x, Exchange::Kind kind, Reducer reducer = Reducer::sum,
                int source = 0);
Exchange exchange_of(const Call& call);

/// The transport between the ranks, as seen by one of them. It moves host memory.
class World {
 public:
  using Ticket = std::int64_t;

  World() = default;
  World(const World&) = delete;
  World& operator=(const World&) = delete;
  virtual ~World() = default;

  /// Starts a collective without blocking. `fill` writes the data that this rank sends.
  virtual Ticket start(const Exchange& exchange,
                       const std::function<void(std::span<std::byte>)>& fill) = 0;
  /// Collectives make progress only inside this call or finish(). It is free while none is pending.
  virtual void advance() = 0;
  /// Waits for a collective, and passes the received data to `take`. Throws if the ranks have
  /// started different collectives, or if a rank has exited without starting this one.
  virtual void finish(Ticket ticket,
                      const std::function<void(std::span<const std::byte>)>& take) = 0;

  int rank = 0;
  int size = 1;
  /// The rank and the size among the processes on this machine.
  int local_rank = 0;
  int local_size = 1;
};

/// Null unless a launcher started this process and it has joined the other ranks.
World* joined_world();
void set_joined_world(World& world);
/// Whether other processes wait for this one in each collective.
bool has_other_ranks();

}  // namespace plait
