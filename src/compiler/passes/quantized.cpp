#include "compiler/passes/quantized.hpp"

#include "compiler/passes/pattern.hpp"
#include "ops/quantization/codes.hpp"
#include "ops/quantization/integer.hpp"
#include "ops/records.hpp"

namespace plait {
namespace {

bool has_a_byte_each(const Tensor& codes) {
  return is_8_bit(codes) || codes.dtype() == DType::float8_e4m3fn;
}

}  // namespace

Tensor or_number(const Tensor& x, double usual) {
  return x.defined() ? astype(x, DType::float32) : real_number(usual);
}

Quantized Quantized::as(DType dtype, bool are_weights) const {
  if (codes.dtype() == dtype) return *this;
  return {are_weights ? code_bytes(codes, dtype, codes.shape(-1)) : shifted_codes(codes),
          zero + code_offset(codes.dtype(), dtype), scale};
}

Quantized Quantized::transposed() const {
  const auto turned = [](const Tensor& x) {
    if (!x.defined() || x.size() == 1) return x;
    return x.ndim() == 1 ? expand_dims(x, 1) : matrix_transpose(x);
  };
  return {matrix_transpose(codes), turned(zero), turned(scale)};
}

std::optional<Quantized> source_of(const Tensor& x) {
  if (x.dtype() != DType::float32 || !x.node().is_recorded()) return std::nullopt;
  if (x.node().op->view != nullptr && !is_op(x, bitcast_op)) {
    std::optional<Quantized> inner = source_of(input_of(x, 0));
    if (inner && inner->scale.size() == 1 && inner->zero.size() == 1)
      return Quantized{reapply(x, {inner->codes}), inner->zero, inner->scale};
    const bool transposes = inner && is_op(x, permute_op) && permutation_of(x) == Shape{1, 0};
    return transposes ? std::optional(inner->transposed()) : std::nullopt;
  }
  if (!is_op(x, dequantize_op) || !has_a_byte_each(input_of(x, 0))) return std::nullopt;
  const Call call(x);
  if (call.attr<std::int64_t>("block_size") != 0) return std::nullopt;
  const auto spread = [&](const Tensor& values) {
    Shape shape(values.size() == 1 ? 0 : x.ndim(), 1);
    if (!shape.empty()) shape[call.axis()] = values.size();
    return reshape(values, shape);
  };
  return Quantized{call.input(0), spread(or_number(call.optional_input(2), 0)),
                   spread(or_number(call.input(1), 1))};
}

Tensor gather_codes(const Tensor& x, FixedNodes& fixed) {
  if (!is_op(x, gather_op) || !fixed.contains(input_of(x, 0))) return {};
  const std::optional<Quantized> table = source_of(input_of(x, 0));
  if (!table || !is_8_bit(table->codes) || table->scale.size() != 1 || table->zero.size() != 1)
    return {};
  return (astype(reapply(x, {table->codes, input_of(x, 1)}), x.dtype()) - table->zero) *
         table->scale;
}

}  // namespace plait
