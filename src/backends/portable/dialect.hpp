// What the dialects of OpenCL and WebGPU share. Their blocks have one axis, of a fixed size, and
// their registers have 32 or 64 bits. A program holds only the functions that it calls. Functions
// that differ by type carry it in their name, as in plait_idiv_int32.
//
// A program's scalar arguments ("numbers") are passed in one structure, with a field for each
// parameter. For a buffer, the field is the offset of its first element.
#pragma once

#include <map>
#include <span>

#include "backends/gpu/dialect.hpp"

namespace plait::portable {

using gpu::Parameter;

/// Small integers are held in 32-bit registers, and half precision in float32.
DType register_dtype(DType dtype);

class Dialect : public gpu::Dialect {
 public:
  using Texts = std::span<const std::string>;

  /// `functions` is the source of the dialect's own functions, separated by blank lines. Without
  /// `has_float64`, a float64 register holds the value's two 32-bit words.
  Dialect(std::string_view functions, bool has_float64);

  [[nodiscard]] Place place() const final;
  [[nodiscard]] std::string each(int width, Text statements) const final;
  [[nodiscard]] std::string convert(Text value, DType from, DType to) const final;
  [[nodiscard]] std::string op_expression(const Op& op, DType operands, DType result,
                                          const std::array<std::string, 3>& values) const final;
  [[nodiscard]] std::string as_index(Text value, DType index) const final;
  [[nodiscard]] std::string combine(const gpu::Combination& parts, gpu::Source& source) const final;

  /// The dtype of a parameter's field among the numbers.
  [[nodiscard]] virtual DType field_dtype(const Parameter& parameter) const = 0;
  /// A vector of four float32, and the declaration of a variable for one.
  [[nodiscard]] virtual std::string quad(const std::array<std::string, 4>& parts) const = 0;
  [[nodiscard]] virtual std::string quad_variable(std::string_view name, Text value) const = 0;

 protected:
  /// `code`, preceded by the functions that it needs.
  [[nodiscard]] std::string linked(Text code) const;
  /// For dtypes of under 32 bits: convert between the bits in memory, as a uint32, and a register.
  [[nodiscard]] std::string decoded(Text bits, DType dtype) const;
  [[nodiscard]] std::string encoded(Text value, DType dtype) const;
  [[nodiscard]] bool has_float64() const { return has_float64_; }

  // These take register dtypes.
  [[nodiscard]] virtual std::string literal(std::string_view digits, DType dtype) const = 0;
  /// With one operand, `sign` is a minus.
  [[nodiscard]] virtual std::string operation(std::string_view sign, Texts operands,
                                              DType dtype) const = 0;
  [[nodiscard]] virtual std::string builtin(std::string_view name, Texts arguments) const = 0;
  [[nodiscard]] virtual std::string cast(Text value, DType from, DType to) const = 0;
  [[nodiscard]] virtual std::string bitcast(Text value, DType to) const = 0;
  [[nodiscard]] virtual std::string pair(Text low, Text high) const = 0;
  [[nodiscard]] virtual std::string constant_index(std::string_view name, int value) const = 0;
  /// The signature of a function whose parameters, one letter each, and result all have one dtype.
  [[nodiscard]] virtual std::string signature(Text name, std::string_view parameters,
                                              DType dtype) const = 0;
  /// A subgroup XOR shuffle: the value of the thread whose index differs in the bits of `mask`.
  /// Empty without subgroups. With them, a kernel can use `subgroup_size`.
  [[nodiscard]] virtual std::string exchanged(Text /*value*/, Text /*mask*/,
                                              DType /*dtype*/) const {
    return {};
  }

 private:
  struct Parser;

  /// Translates a C expression on the variables a, b and c, with `values` substituted for them.
  [[nodiscard]] std::string express(std::string_view expression, DType dtype,
                                    const std::array<std::string, 3>& values) const;
  /// Empty if the name is not that of a function.
  [[nodiscard]] std::string definition_of(std::string_view name) const;

  std::map<std::string_view, std::string_view> functions_;
  bool has_float64_;
};

}  // namespace plait::portable
