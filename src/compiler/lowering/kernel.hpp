// The kernel IR: a straight-line program that is run at each point of an index space. It says
// nothing of threads or vectors. The CPU interprets it over tiles, and GPUs get generated source.
#pragma once

#include <array>
#include <vector>

#include "core/graph/op.hpp"

namespace plait {

/// How a kernel sees one of its Plan's buffers.
struct Access {
  int buffer = 0;
  /// The dtype in memory. Loads and stores convert, so it may differ from the instruction's.
  DType dtype = DType::float32;
  std::int64_t offset = 0;
  /// One for each axis of the kernel's extent, in elements. They may be zero or negative.
  Strides strides;
};

/// Each instruction defines the register that has its own index. A float16 or bfloat16 register
/// holds a float32, and is rounded only by `cast` and `store`.
struct Instruction {
  enum class Kind : std::uint8_t {
    /// `value`.
    constant,
    /// The element of `access`.
    load,
    /// The element of `access`, offset by `index`.
    gather,
    /// `op`, an entry of the scalar table, applied to `operands`.
    scalar,
    /// Operand 0 as `dtype`.
    cast,
    /// Operand 0 combined by `op` over the reduced axes, starting from `value`.
    reduce,
    /// Writes operand 0 to `access`.
    store,
    /// Adds operand 0 to the element of `access`, offset by `index`. Several points may collide.
    scatter,
    /// Writes operand 0 there instead, or nowhere if the index is out of range.
    put,
  };

  /// An integer that is loaded from `access`. It must be in [0, `size`), and offsets an address by
  /// its value times `stride` elements.
  struct Index {
    int access = -1;
    std::int64_t size = 0;
    std::int64_t stride = 0;
    /// Whether a negative index counts from the end, by having `size` added.
    bool wraps = true;
    /// Whether it is known to be in range, so that a GPU need not report back.
    bool is_safe = false;
  };

  Kind kind = Kind::constant;
  DType dtype = DType::float32;
  const Op* op = nullptr;
  /// Registers; -1 where there is none.
  std::array<int, 3> operands{-1, -1, -1};
  int access = -1;
  Index index{};
  Scalar value{};
  /// Whether it changes along the reduced axes. If not, it is computed, or stored, once per row.
  bool varies = false;

  [[nodiscard]] bool is_write() const { return kind >= Kind::store; }
};

struct Kernel {
  enum class Schedule : std::uint8_t {
    /// No axis is reduced.
    map,
    /// The largest input is contiguous along the last reduced axis.
    rows,
    /// The largest input is contiguous along the last kept axis.
    columns,
  };

  Schedule schedule = Schedule::map;
  /// The kept axes, then the reduced ones; each group has the outermost in memory first. There is
  /// at least one kept axis, and at least one reduced axis unless the schedule is `map`.
  /// Only a reduced axis may have size 0.
  Shape extent;
  std::size_t kept_axes = 0;
  std::vector<Access> accesses;
  /// Operands come before their users. A store may overwrite what the same point loads.
  std::vector<Instruction> code;

  /// The number of points of the kept axes, and of the reduced axes.
  [[nodiscard]] std::int64_t row_count() const;
  [[nodiscard]] std::int64_t row_length() const;
  /// The body of the loop for `target`: the other varying instructions that it needs, in order.
  [[nodiscard]] std::vector<int> loop_body(int target) const;
};

/// Takes a kernel that still has a tensor's logical axes. Sorts them into memory order, moves
/// `reduced` behind the rest, merges axes where it can, and fills in the schedule and `varies`.
void arrange(Kernel& kernel, const Order& order, const std::vector<std::int64_t>& reduced);

std::string to_string(const Kernel& kernel);

}  // namespace plait
