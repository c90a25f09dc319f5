// Tensors that pass between the ranks of a job: the op, and the interface to what carries them.
#pragma once

#include <functional>
#include <span>

#include "ops/records.hpp"

namespace plait {

/// What all ranks do at once.
struct Exchange {
  enum class Kind : std::uint8_t { reduce, broadcast, gather };

  Kind kind = Kind::reduce;
  /// To be reduced, its elements must take 32 or 64 bits.
  DType dtype = DType::float32;
  /// The elements of one rank.
  std::int64_t count = 0;
  Reducer reducer = Reducer::sum;
  /// The rank that broadcasts.
  int source = 0;
};

/// (x; kind, reducer, source, ranks). What is gathered gets a new first axis, of size `ranks`.
extern const Op exchange_op;
Tensor exchange(const Tensor& x, Exchange::Kind kind, Reducer reducer = Reducer::sum,
                int source = 0);
Exchange exchange_of(const Call& call);

/// The ranks, as one of them sees them. It moves host memory.
class World {
 public:
  using Ticket = std::int64_t;

  World() = default;
  World(const World&) = delete;
  World& operator=(const World&) = delete;
  virtual ~World() = default;

  /// Returns at once. `fill` writes what this rank sends.
  virtual Ticket start(const Exchange& exchange,
                       const std::function<void(std::span<std::byte>)>& fill) = 0;
  /// Exchanges move on only during this or finish(). It costs nothing while there is none.
  virtual void advance() = 0;
  /// Waits, and shows `take` what has arrived. Throws if the ranks have started different
  /// exchanges, or if one has ended without starting this one.
  virtual void finish(Ticket ticket,
                      const std::function<void(std::span<const std::byte>)>& take) = 0;

  int rank = 0;
  int size = 1;
  /// The same, among those on this machine.
  int local_rank = 0;
  int local_size = 1;
};

/// Null unless a launcher has started this process, and it has joined the others.
World* joined_world();
void set_joined_world(World& world);
/// Whether other processes count on each exchange of this one.
bool has_other_ranks();

}  // namespace plait
