// The input and the output of GPU code generation.
#pragma once

#include <fmt/format.h>

#include <array>
#include <bit>
#include <cstdint>
#include <string>
#include <vector>

#include "backends/gpu/dialect.hpp"
#include "compiler/lowering/kernel.hpp"

namespace plait::gpu {

/// Padding without a copy. Where the position `start` + `steps` · point is not in [0, size), a load
/// of `access` gives its instruction's `value`.
struct Bound {
  int access = -1;
  Strides steps;
  std::int64_t start = 0;
  std::int64_t size = 0;
};

struct BoundedKernel : Kernel {
  std::vector<Bound> bounds{};
};

/// Where a program reports an index that is out of range. It continues as if the element were zero.
struct BadIndex {
  std::int64_t index = 0;
  /// The size of the indexed axis. It stays zero while there is no error.
  std::int64_t size = 0;

  /// Throws without rechecking the two values, since they may come from different threads.
  [[noreturn]] void raise(const Origin* origin) const {
    fail_at(origin, fmt::format("index {} is out of range for size {}", index, size));
  }
};

/// A number, or an address in a buffer.
struct Argument {
  static constexpr int number = -1;
  static constexpr int scratch = -2;
  static constexpr int bad_index = -3;
  /// On CUDA: 1 if the launch is part of a captured graph, and else 0.
  static constexpr int in_graph = -4;

  /// One of the Plan's buffers, or one of the above.
  int buffer = number;
  /// The bits of the number, in the low bytes; or the offset into the buffer, in bytes.
  std::int64_t value = 0;
};

/// The `value` of an Argument that is a number.
inline std::int64_t bits_of(Scalar value, DType dtype) {
  if (dtype == DType::float64) return std::bit_cast<std::int64_t>(value.as<double>());
  if (is_floating(dtype)) return std::bit_cast<std::uint32_t>(value.as<float>());
  return dtype == DType::bool_ ? value.as<bool>() : value.as<std::int64_t>();
}

/// One launch of a program.
struct Dispatch {
  std::array<unsigned, 3> blocks{1, 1, 1};
  std::array<unsigned, 3> threads{1, 1, 1};
  /// One for each parameter.
  std::vector<Argument> arguments{};
  /// Whether its blocks wait for one another, and so must all run at once. Only CUDA allows that.
  bool is_cooperative = false;
  /// On CUDA: this many neighbouring blocks run at once, and see each other's shared memory.
  unsigned cluster = 0;
};

struct Program {
  /// The source holds only the kernel's structure: its ops, dtypes and rank, and which strides are
  /// zero or one. Sizes, other strides and constants are arguments.
  std::string source;
  std::vector<Parameter> parameters{};
  /// To be run in order.
  std::vector<Dispatch> dispatches{};
  /// The memory in which one dispatch leaves partial results for the next.
  std::size_t scratch_bytes = 0;
  std::string entry = "plait_kernel";
};

}  // namespace plait::gpu
