// Matrix products.
#include "formats/onnx/rules/families.hpp"
#include "plait/linalg.hpp"

namespace plait::onnx {
namespace {

Tensor general_product(const Node& n) {
  const auto operand = [&](std::size_t i, std::string_view transposed) {
    const Tensor& x = n.input(i);
    return n.attr(transposed, false) && x.ndim() != 1 ? matrix_transpose(x) : x;
  };
  const auto scaled = [](const Tensor& x, double factor) { return factor == 1 ? x : x * factor; };
  Tensor y = scaled(matmul(operand(0, "transA"), operand(1, "transB")), n.attr("alpha", 1.0));
  if (const double beta = n.attr("beta", 1.0); n.has_input(2) && beta != 0) {
    y = y + scaled(n.input(2), beta);
  }
  return astype(y, n.input(0).dtype());
}

}  // namespace

Rules product_rules() {
  return {
      {"MatMul", [](const Node& n) { return matmul(n.input(0), n.input(1)); }},
      {"Gemm", {"alpha beta transA transB broadcast", Needs::ranks}, general_product},
      {"Einsum",
       {"equation", Needs::shapes},
       [](const Node& n) { return einsum(n.text("equation"), n.inputs); }},
  };
}

}  // namespace plait::onnx
