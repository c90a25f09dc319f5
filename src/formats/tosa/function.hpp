// The body of a TOSA function, as it is being written.
#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "core/graph/node.hpp"
#include "formats/common/file.hpp"

namespace plait::tosa {

/// The dtype that represents `dtype` inside the function: bool, int32 or float32.
DType working_dtype(DType dtype);
/// The dtype that represents it in an argument or a result. TOSA's integers are signless, and at
/// most 32 bits wide.
DType interface_dtype(DType dtype);

/// A tensor as plait's graph sees it. The function may store it in another shape and axis order,
/// which are converted only where an op needs it. So channels stay last from one convolution to the
/// next, and a chain of reshapes and permutations costs little.
struct TosaValue {
  Shape shape;
  DType dtype = DType::float32;
  /// Its axes in storage order, from the outermost to the innermost.
  Shape order{};
  std::string name{};
  /// The shape of the MLIR value called `name`.
  Shape stored_shape{};
  /// Set instead of `name` for a constant, which is written when an op uses it, in the axis order
  /// that the op needs.
  Tensor constant{};

  [[nodiscard]] int rank() const { return static_cast<int>(shape.size()); }
  /// The position of `axis` in the storage order.
  [[nodiscard]] std::int64_t place_of(std::int64_t axis) const;
};
using Values = std::vector<TosaValue>;

/// `x` must be concrete (have data).
TosaValue constant(const Tensor& x);
/// `x` must be a number.
TosaValue constant(Scalar x, DType dtype);
TosaValue permute(TosaValue x, const Shape& axes);
/// values[order[0]], values[order[1]], ...
Shape arranged(const Shape& values, const Shape& order);

struct Operand {
  std::string name;
  std::string type;
};

class Function {
 public:
  explicit Function(OutputFile& file) : file_(file) {}

  /// Writes "tosa.`op`", unless an identical call was written before. `result` is complete except
  /// for its name.
  TosaValue call(std::string_view op, const std::vector<Operand>& operands, TosaValue result,
                 std::string_view attributes = {});

  /// `x`, with its axes in `order`.
  Operand operand(const TosaValue& x, const Shape& order);
  /// `x`, with its axes in their logical order.
  Operand operand(const TosaValue& x);
  /// A list of sizes, which TOSA takes as an operand.
  Operand sizes(const Shape& list);
  /// One element: a zero point, a shift or a fill.
  Operand element(Scalar x, DType dtype);

  /// The operands broadcast. The default dtype is that of the last one.
  TosaValue elementwise(std::string_view op, Values operands, std::optional<DType> dtype = {},
                        const std::vector<Operand>& extra_operands = {},
                        std::string_view attributes = {});
  TosaValue cast(const TosaValue& x, DType dtype);
  /// Wraps an int32 value into the range of the integer type `dtype`.
  TosaValue wrap(const TosaValue& x, DType dtype);

  TosaValue reshape(const TosaValue& x, const Shape& shape);
  TosaValue broadcast(TosaValue x, const Shape& shape);
  TosaValue slice(const TosaValue& x, const Shape& starts, const Shape& shape);
  TosaValue pad(TosaValue x, const Shape& before, const Shape& after, Scalar fill = 0);
  TosaValue concat(Values parts, int axis);

 private:
  /// Writes `text` as a line of its own, and returns the name of its result.
  std::string define(std::string_view text);
  /// The same value, stored in `order`. `x` must not be a constant.
  TosaValue arrange(const TosaValue& x, const Shape& order);
  /// The stored elements of x, reshaped to `shape`.
  Operand reshaped_operand(const TosaValue& x, const Shape& shape);
  Operand stored(const Tensor& x);

  OutputFile& file_;
  std::size_t count_ = 0;
  /// The names of the values written so far, keyed by the text that defines them.
  std::unordered_map<std::string, std::string> names_;
};

/// "array<i64: 1, 2>"
std::string array_of(const Shape& values, std::string_view type = "i64");

}  // namespace plait::tosa
