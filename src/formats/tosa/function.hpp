// The body of a TOSA function, as it is being written.
#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "core/graph/node.hpp"
#include "formats/common/file.hpp"

namespace plait::tosa {

/// What holds a dtype within the function: bool, int32 or float32.
DType working_dtype(DType dtype);
/// What holds it in an argument or a result. TOSA's integers have no sign, and 32 bits at most.
DType interface_dtype(DType dtype);

/// A tensor as plait's graph sees it. The function may hold it in another shape and with its axes
/// in another order, which is put right only where an op needs that. So channels stay last from one
/// convolution to the next, and a chain of reshapes and permutations costs little.
struct TosaValue {
  Shape shape;
  DType dtype = DType::float32;
  /// Its axes, from the outermost to the innermost of what the function holds.
  Shape order{};
  std::string name{};
  /// The shape of the tensor of that name.
  Shape held{};
  /// In the place of a name. It is written when an op uses it, in the order that this wants.
  Tensor constant{};

  [[nodiscard]] int rank() const { return static_cast<int>(shape.size()); }
  /// Where the function holds `axis`.
  [[nodiscard]] std::int64_t place_of(std::int64_t axis) const;
};
using Values = std::vector<TosaValue>;

/// `x` has its elements.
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

  /// Writes "tosa.`op`", unless the same call was written before. `result` lacks only its name.
  TosaValue call(std::string_view op, const std::vector<Operand>& operands, TosaValue result,
                 std::string_view attributes = {});

  /// `x`, with its axes in `order`.
  Operand operand(const TosaValue& x, const Shape& order);
  /// In the order of its own axes.
  Operand operand(const TosaValue& x);
  /// A list of sizes, which TOSA takes as an operand.
  Operand sizes(const Shape& list);
  /// One element: a zero point, a shift or a fill.
  Operand element(Scalar x, DType dtype);

  /// The operands broadcast. The default dtype is that of the last one.
  TosaValue elementwise(std::string_view op, Values operands, std::optional<DType> dtype = {},
                        const std::vector<Operand>& settings = {},
                        std::string_view attributes = {});
  TosaValue cast(const TosaValue& x, DType dtype);
  /// Of int32: what an integer of `dtype` would hold.
  TosaValue wrap(const TosaValue& x, DType dtype);

  TosaValue reshape(const TosaValue& x, const Shape& shape);
  TosaValue broadcast(TosaValue x, const Shape& shape);
  TosaValue slice(const TosaValue& x, const Shape& starts, const Shape& shape);
  TosaValue pad(TosaValue x, const Shape& before, const Shape& after, Scalar fill = 0);
  TosaValue concat(Values parts, int axis);

 private:
  /// Writes `text` as a line of its own, and gives the name of its result.
  std::string define(std::string_view text);
  /// The same value, with its elements in `order`. It is no constant.
  TosaValue arrange(const TosaValue& x, const Shape& order);
  /// What the function holds of x, as a tensor of `shape`.
  Operand held_as(const TosaValue& x, const Shape& shape);
  Operand stored(const Tensor& x);

  OutputFile& file_;
  std::size_t count_ = 0;
  /// By what defines them.
  std::unordered_map<std::string, std::string> names_;
};

/// "array<i64: 1, 2>"
std::string array_of(const Shape& values, std::string_view type = "i64");

}  // namespace plait::tosa
