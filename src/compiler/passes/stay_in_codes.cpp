// Each of these rewrites gives exactly the codes that the graph defines.
#include <algorithm>

#include "compiler/passes/pattern.hpp"
#include "compiler/passes/quantized.hpp"
#include "ops/quantization/codes.hpp"
#include "ops/quantization/integer.hpp"
#include "ops/records.hpp"
#include "plait/quantization.hpp"

namespace plait {
namespace {

constexpr int half_range = 128;

/// The codes that shifted_codes() made `x` from, if it did.
Tensor unshifted(const Tensor& x) {
  if (!is_op(x, astype_op) || !is_op(input_of(x, 0), add_op)) return {};
  const Tensor& wide = input_of(input_of(x, 0), 0);
  const bool is_signed = x.dtype() == DType::int8;
  if (!is_op(wide, astype_op) || wide.dtype() != DType::float32 || wide.shape() != x.shape() ||
      input_of(wide, 0).dtype() != (is_signed ? DType::uint8 : DType::int8) ||
      number_in(input_of(input_of(x, 0), 1)) != (is_signed ? -half_range : half_range))
    return {};
  return input_of(wide, 0);
}

Tensor in_unsigned_codes(const Tensor& x) {
  const std::optional<CodeMap> map = code_map_of(x, DType::int8);
  if (!map) return {};
  const Tensor zero = scalar_tensor(map->zero + half_range, DType::uint8);
  if (is_op(x, dequantize_op)) return dequantize(shifted_codes(input_of(x, 0)), map->scale, zero);
  return shifted_codes(Call(x).has("by_reciprocal")
                           ? quantize_by_reciprocal(input_of(x, 0), input_of(x, 1), zero, 0)
                           : quantize(input_of(x, 0), map->scale, zero));
}

/// Follows the nodes that are element-wise functions of a single tensor of codes.
class Tables {
 public:
  /// If `x` is such a function and gives codes, returns its lookup. It must see each node in turn.
  Tensor operator()(const Tensor& x) {
    const bool is_map = is_op(x, quantize_op) || is_op(x, dequantize_op);
    if (!is_map && !is_op(x, hardsigmoid_op) && !x.node().op->is_scalar() && !is_op(x, hardtanh_op))
      return {};
    Tensor source;
    for (const Tensor& input : x.node().inputs) {
      if (uniform_value(input) && input.size() == 1) continue;
      const auto known = functions_.find(input.node().id);
      const bool starts =
          known == functions_.end() && is_op(x, dequantize_op) && input.dtype() == DType::uint8;
      if ((known == functions_.end() && !starts) || input.shape() != x.shape()) return {};
      const Tensor& own = starts ? input : known->second.source;
      if (source.defined() && !same_node(source, own)) return {};
      source = own;
    }
    if (!source.defined()) return {};
    functions_[x.node().id] = {source};
    if (!is_op(x, quantize_op) || x.dtype() != DType::uint8) return {};
    const Tensor table = table_of(x);
    Tensor result = apply(lookup_op, {source, table});
    functions_[result.node().id] = {source, table};
    return result;
  }

 private:
  struct Function {
    Tensor source;
    /// Its value for each code, once that has been needed.
    Tensor table{};
  };

  Tensor table_of(const Tensor& x) {
    const UntracedScope eagerly;
    if (const std::optional<Scalar> number = uniform_value(x))
      return scalar_tensor(*number, x.dtype());
    const auto known = functions_.find(x.node().id);
    if (known == functions_.end()) return arange(0, 2 * half_range, 1, {DType::uint8, Device()});
    if (!known->second.table.defined()) {
      Tensors inputs;
      for (const Tensor& input : x.node().inputs) inputs.push_back(table_of(input));
      known->second.table = reapply(x, std::move(inputs));
    }
    return known->second.table;
  }

  /// By the node's id.
  std::unordered_map<std::uint64_t, Function> functions_;
};

/// The codes of `x`, if it only picks among numbers that are dequantised as `quantized` codes them.
Tensor picked_codes(const Tensor& x, const Tensor& quantized, Tables& tables, int depth = 4) {
  const std::optional<CodeMap> map = code_map_of(quantized);
  if (is_op(x, dequantize_op)) return code_map_of(x) == map ? input_of(x, 0) : Tensor();
  const bool picks = is_op(x, concat_op) || is_op(x, max_pool_op) || is_op(x, reshape_op) ||
                     is_op(x, permute_op) || is_op(x, slice_op);
  if (!picks || depth == 0) return {};
  Tensors inputs;
  for (const Tensor& input : x.node().inputs) {
    Tensor codes = picked_codes(input, quantized, tables, depth - 1);
    // Each part of a concat is quantised where it is made.
    if (!codes.defined() && is_op(x, concat_op)) {
      Tensors operands = quantized.node().inputs;
      operands[0] = input;
      codes = reapply(quantized, std::move(operands));
      if (const Tensor lookup = tables(codes); lookup.defined()) codes = lookup;
    }
    if (!codes.defined()) return {};
    inputs.push_back(std::move(codes));
  }
  return reapply(x, std::move(inputs));
}

}  // namespace

std::optional<CodeMap> code_map_of(const Tensor& x, DType codes) {
  const bool quantizes = is_op(x, quantize_op);
  if (!quantizes && !is_op(x, dequantize_op)) return std::nullopt;
  const Call call(x);
  const Tensor& input = call.input(0);
  const std::optional<double> scale = number_in(call.input(1));
  const std::optional<double> zero = call.inputs().size() > 2 ? number_in(call.input(2)) : 0;
  // Within these bounds no multiple of the scale overflows or loses bits.
  constexpr double extreme = 1e30;
  if ((quantizes ? x : input).dtype() != codes ||
      (quantizes ? input : x).dtype() != DType::float32 ||
      call.input(1).dtype() != DType::float32 || !zero || !scale ||
      !(*scale > 1 / extreme && *scale < extreme))
    return std::nullopt;
  return CodeMap{*scale, *zero};
}

Tensor shifted_codes(const Tensor& codes) {
  if (Tensor source = unshifted(codes); source.defined()) return source;
  const bool is_signed = codes.dtype() == DType::int8;
  return astype(astype(codes, DType::float32) + (is_signed ? half_range : -half_range),
                is_signed ? DType::uint8 : DType::int8);
}

Dag stay_in_codes(const Dag& graph, FixedNodes& fixed) {
  const Dag all_unsigned = rewrite(graph, [&](const Tensor& x, const Tensor& /*original*/) {
    return fixed.contains(x) ? Tensor() : in_unsigned_codes(x);
  });
  Tables tables;
  return rewrite(all_unsigned, [&](const Tensor& x, const Tensor& /*original*/) -> Tensor {
    if (fixed.contains(x)) return {};
    const Tensor codes = is_op(x, quantize_op) && code_map_of(x)
                             ? picked_codes(input_of(x, 0), x, tables)
                             : Tensor();
    return codes.defined() ? codes : tables(x);
  });
}

}  // namespace plait
