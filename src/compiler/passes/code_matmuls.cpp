// Matmuls of 8-bit codes on a GPU. A library multiplies the codes as they are, and generated
// kernels correct for the zero points:
//
//     Σ (a - a_zero) · (b - b_zero) = Σ a · b - a_zero · Σ b - b_zero · Σ (a - a_zero)
#include "compiler/passes/pattern.hpp"
#include "compiler/passes/quantized.hpp"
#include "ops/quantization/codes.hpp"
#include "ops/quantization/integer.hpp"
#include "ops/records.hpp"

namespace plait {
namespace {

struct CodeMatmulRaiser {
  FixedNodes& fixed;
  Assumptions& assumptions;
  const Target& target;

  /// Σ (a - a_zero) · (b - b_zero), or an undefined tensor if the device declines it.
  [[nodiscard]] Tensor centred_sums(Quantized a, Quantized b) const {
    const bool are_integers = is_8_bit(a.codes) && is_8_bit(b.codes);
    if (a.codes.ndim() < 2 || b.codes.ndim() != 2 || !fixed.contains(b.codes) ||
        !fixed.contains(b.zero) || a.zero.size() != 1 || !is_by_column(b.zero))
      return {};
    if (!are_integers && (a.codes.dtype() != b.codes.dtype() || !fixed.contains(a.zero) ||
                          !is_zero(a.zero, assumptions) || !is_zero(b.zero, assumptions)))
      return {};
    const DType format = are_integers ? DType::int8 : a.codes.dtype();
    a = a.as(format);
    b = b.as(format, true);
    const Tensor filters = matrix_transpose(b.codes);
    Tensor sums = apply(code_matmul_op,
                        {reinterpret(a.codes, DType::uint8), reinterpret(filters, DType::uint8)},
                        {{"format", format}});
    if (!target.claims(Call(sums), sums.dtype())) return {};
    if (!are_integers) return sums;
    const auto whole = [](const Tensor& x) { return astype(x, DType::int32); };
    const Tensor a_zero = whole(reshape(a.zero, Shape{}));
    sums = sums - a_zero * whole(sum(filters, 1));
    if (is_zero(b.zero, assumptions)) return sums;
    return sums - whole(flatten(b.zero)) * whole(sum(whole(a.codes) - a_zero, -1, keepdims));
  }

  static bool is_by_column(const Tensor& x) { return x.size() == 1 || x.size() == x.shape(-1); }

  [[nodiscard]] Tensor from_floats(const Tensor& x) const {
    const std::optional<Quantized> a = source_of(input_of(x, 0));
    const std::optional<Quantized> b = source_of(input_of(x, 1));
    if (!a || !b || a->scale.size() != 1 || !is_by_column(b->scale)) return {};
    const Tensor sums = centred_sums(*a, *b);
    return sums.defined() ? astype(sums, x.dtype()) * flatten(a->scale * b->scale) : Tensor();
  }

  [[nodiscard]] Tensor from_codes(const Tensor& x) const {
    using namespace quantized_product;
    Tensors in = inputs_with_omitted(Call(x));
    in.resize(a_scale + 1);
    if (!fixed.contains(in[b])) return {};
    const Tensor sums = in[a_scale].defined() ? Tensor()
                                              : centred_sums({in[a], or_number(in[a_zero], 0)},
                                                             {in[b], or_number(in[b_zero], 0)});
    if (sums.defined()) return astype(finish_quantized_product(sums, in, x.dtype()), x.dtype());
    // The definition then converts the weights in each run.
    Tensors inputs = x.node().inputs;
    inputs[b] = apply(unfolded_op, {inputs[b]});
    return reapply(x, std::move(inputs));
  }
};

}  // namespace

Tensor raise_code_matmul(const Tensor& x, FixedNodes& fixed, Assumptions& assumptions,
                         const Target& target) {
  const CodeMatmulRaiser raiser{fixed, assumptions, target};
  if (is_op(x, matmul_op)) return raiser.from_floats(x);
  return is_op(x, quantized_matmul_op) ? raiser.from_codes(x) : Tensor();
}

}  // namespace plait
