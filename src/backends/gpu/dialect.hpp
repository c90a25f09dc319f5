// What differs between the languages that a kernel may be generated in. The generator writes the
// rest: blocks, `if`, `for`, assignments, index arithmetic, and pick(condition, yes, no) on
// indices.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "core/graph/op.hpp"

namespace plait::gpu {

/// The dtype of the registers that hold elements of `dtype`.
inline DType compute_dtype(DType dtype) {
  return is_floating(dtype) && bit_width(dtype) < 32 ? DType::float32 : dtype;
}

struct Parameter {
  enum class Use : std::uint8_t {
    number,
    read,
    /// It may be read too.
    written,
    /// By atomic additions.
    summed,
    /// It is a BadIndex.
    report,
  };

  std::string name;
  DType dtype = DType::float32;
  Use use = Use::number;
  /// The vector width: how many adjacent elements each access moves.
  int width = 1;
};

/// Memory that the threads of a block share.
struct SharedArray {
  std::string name;
  DType dtype = DType::float32;
  int length = 0;
  /// Each element is a vector of four.
  bool has_quads = false;
  /// It holds int32, and is touched only by shared_atomic().
  bool is_atomic = false;
};

/// A kernel's source while it is being generated.
struct Source {
  std::vector<Parameter> parameters;
  std::vector<SharedArray> shared;
  std::string body;
  /// The threads in a block: Machine::block, unless the kernel has a size of its own.
  int threads = 0;
};

/// An all-reduce among the threads of a row: each has a partial result, and each gets the total.
struct Combination {
  /// Names a variable if the threads lie along the block's x axis, or else an array of `width`.
  std::string name;
  DType dtype = DType::float32;
  const Op* op = nullptr;
  int axis = 0;
  int width = 1;
};

/// `at` counts elements. What is loaded or stored is in the compute_dtype() of its buffer.
class Dialect {
 public:
  using Text = const std::string&;

  /// Expressions for the x and y axes of a launch.
  struct Place {
    std::array<std::string_view, 2> thread;
    std::array<std::string_view, 2> threads;
    std::array<std::string_view, 2> block;
    std::string_view blocks_down;
  };

  Dialect() = default;
  Dialect(const Dialect&) = delete;
  Dialect& operator=(const Dialect&) = delete;
  virtual ~Dialect() = default;

  [[nodiscard]] virtual std::string program(const Source& source) const = 0;
  [[nodiscard]] virtual Place place() const = 0;
  /// Goes before the first access to memory.
  [[nodiscard]] virtual std::string await_inputs() const { return {}; }

  // Declarations, with no semicolon.
  [[nodiscard]] virtual std::string variable(DType dtype, std::string_view name,
                                             std::string_view value) const = 0;
  [[nodiscard]] virtual std::string array(DType dtype, std::string_view name, int width) const = 0;
  /// `statements` for each `v` below `width`, unrolled.
  [[nodiscard]] virtual std::string each(int width, Text statements) const = 0;
  /// These go before a loop over a row.
  [[nodiscard]] virtual std::string unroll_partly() const { return {}; }
  [[nodiscard]] virtual std::string unroll_fully() const { return {}; }

  // Expressions.
  /// The function that gives the upper half of the product of two uint32, if there is one.
  [[nodiscard]] virtual std::string high_product() const { return {}; }
  /// `from` is the dtype of a register. Converting to half precision rounds.
  [[nodiscard]] virtual std::string convert(Text value, DType from, DType to) const = 0;
  [[nodiscard]] virtual std::string op_expression(
      const Op& op, DType operands, DType result,
      const std::array<std::string, 3>& values) const = 0;
  /// Converts an int64 to the index dtype. A value that was out of range stays out of range.
  [[nodiscard]] virtual std::string as_index(Text value, DType index) const = 0;
  [[nodiscard]] virtual std::string load(const Parameter& buffer, Text at) const = 0;
  /// Adds to an element of a SharedArray, or else replaces it, and gives what it held before.
  [[nodiscard]] virtual std::string shared_atomic(bool adds, Text element, Text value) const = 0;

  // Statements.
  /// Waits for the block's other threads, and for what they wrote to shared memory.
  [[nodiscard]] virtual std::string barrier() const = 0;
  [[nodiscard]] virtual std::string store(const Parameter& buffer, Text at, Text value) const = 0;
  [[nodiscard]] virtual bool moves_vectors(DType /*dtype*/, int /*width*/) const { return true; }
  /// These move an array from and to adjacent, aligned elements.
  [[nodiscard]] virtual std::string load_vector(const Parameter& buffer, Text at,
                                                std::string_view array) const = 0;
  [[nodiscard]] virtual std::string store_vector(const Parameter& buffer, Text at,
                                                 std::string_view array) const = 0;
  [[nodiscard]] virtual std::string atomic_add(const Parameter& buffer, Text at,
                                               Text value) const = 0;
  /// Both values are int64.
  [[nodiscard]] virtual std::string report(const Parameter& buffer, Text index,
                                           Text size) const = 0;
  /// It may use the variables `lane` and `lanes`, and add shared memory to the source.
  [[nodiscard]] virtual std::string combine(const Combination& parts, Source& source) const = 0;
};

/// An op's expression from the scalar table, with its operands filled in and `type` for {t}.
std::string expression_of(const Op& op, DType operands, const std::array<std::string, 3>& values,
                          std::string_view type);

}  // namespace plait::gpu
