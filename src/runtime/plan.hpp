// A Plan: a graph compiled for one device and one signature, as a flat list of launches.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "compiler/target.hpp"
#include "plait/compile.hpp"

namespace plait {

struct Buffer {
  enum class Kind : std::uint8_t {
    /// Argument `index` of the call. Its Region is the first element, which may be aligned to its
    /// dtype only. Strides are never negative, and `bytes` reaches to the end of the last element.
    input,
    /// The memory of the variable `tensor`. Steps assign the variable by writing it.
    variable,
    /// The memory of one of `values`: of the only one, or of that of a repeated block's instance.
    constant,
    /// Allocated by each call, and written by it.
    output,
    /// At `offset` in the arena. If `lender` is set, it is at `offset` in that variable's buffer
    /// instead, which it borrows until the variable is written.
    temporary,
  };

  Kind kind = Kind::temporary;
  std::size_t bytes = 0;
  std::size_t index = 0;
  std::size_t offset = 0;
  Tensor tensor{};
  std::optional<int> lender{};
  std::shared_ptr<const Tensors> values{};
  /// An input that steps may write. Like a variable, it tends to stay where it is.
  bool is_donated = false;
};

/// A tensor in one of the Plan's buffers.
struct Operand {
  int buffer = -1;
  DType dtype = DType::float32;
  Shape shape{};
  Layout layout{};

  [[nodiscard]] bool defined() const { return buffer >= 0; }
  /// The address of its first element during a run.
  [[nodiscard]] std::byte* address(std::span<const Region> buffers) const {
    return buffers[buffer].address() + byte_size(dtype, layout.offset);
  }
};

struct PlanStep {
  /// As in LaunchInfo.
  std::string name;
  std::shared_ptr<const Origin> origin;
  Shape shape;
  /// Indices of buffers.
  std::vector<int> reads;
  std::vector<int> writes;
  std::unique_ptr<Launch> launch;
  /// The buffers among `reads` that the step's single result may overwrite, since it reads each
  /// element only just before writing that position.
  std::vector<int> overwritable{};
  /// Whether it writes a part of a concat, which no other such step writes.
  bool fills_a_part = false;
};

struct Plan {
  /// A result that lies in an output buffer or a donated input, or that is `constant`.
  struct Output {
    Operand operand;
    Tensor constant;
  };

  Device device;
  std::vector<Buffer> buffers;
  std::vector<PlanStep> steps;
  std::vector<Output> outputs;
  std::size_t arena_bytes = 0;
  /// Whether it must hold no memory between its runs.
  bool is_transient = false;
  /// If not zero, the Plan takes one more input than its graph: this many random keys.
  std::size_t draws = 0;
  /// The variables that the steps assign, and those that a run empties.
  Tensors assigned;
  Tensors emptied;

  [[nodiscard]] PlanInfo info() const;
};

/// Appends the PlanInfo of a Plan that runs after the ones in `total`.
void append(PlanInfo& total, const PlanInfo& next);

}  // namespace plait
