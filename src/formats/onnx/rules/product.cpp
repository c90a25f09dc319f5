// Matmuls, and the gated activations of feed-forward layers.
#include "formats/onnx/rules/families.hpp"
#include "plait/linalg.hpp"

namespace plait::onnx {
namespace {

Tensor unwidened_gemm(const Node& n) {
  const auto operand = [&](std::size_t i, std::string_view transposed) {
    const Tensor& x = n.input(i);
    return n.attr(transposed, false) && (!is_ranked(x) || x.ndim() != 1) ? matrix_transpose(x) : x;
  };
  const auto scaled = [](const Tensor& x, double factor) { return factor == 1 ? x : x * factor; };
  Tensor y = scaled(matmul(operand(0, "transA"), operand(1, "transB")), n.attr("alpha", 1.0));
  if (const double beta = n.attr("beta", 1.0); n.has_input(2) && beta != 0) {
    y = y + scaled(n.input(2), beta);
  }
  return astype(y, n.input(0).dtype());
}

/// Scaled forms run in float32, since the factor is often there to bring the result back into
/// range.
Tensor gemm(const Node& n) {
  const bool is_scaled = n.attr("alpha", 1.0) != 1 || n.attr("beta", 1.0) != 1;
  return is_scaled ? in_float32<unwidened_gemm>(n) : unwidened_gemm(n);
}

Tensor einstein_sum(const Node& n) { return einsum(n.text("equation"), n.inputs); }

/// Each row is multiplied by the matrices of the groups that it selects. The selections are sorted
/// into tiles of one group each, so that a batched matmul does at most twice the necessary work.
Tensor grouped_matmul(const Node& n) {
  const Tensor& x = n.input(0);
  const Tensor& selected = n.input(2);
  if (x.ndim() != 2 || n.input(1).ndim() != 3 || selected.ndim() != 2 ||
      selected.shape(0) != x.shape(0)) {
    fail("the input {}, weights {} and indices {} must be [M, K], [G, K, N] and [M, S]",
         to_string(x.shape()), to_string(n.input(1).shape()), to_string(selected.shape()));
  }
  const Shape shape{x.shape(0), selected.shape(1), transposed_if(n, "transB", n.input(1)).shape(2)};
  const std::int64_t count = selected.size();
  if (count == 0) return zeros(shape, {.dtype = x.dtype()});
  const std::int64_t group_count = n.input(1).shape(0);
  if (group_count == 0) fail("there is no group to select");
  const std::int64_t height = ceil_div(count, group_count);
  const std::int64_t tiles = (count + (group_count * (height - 1))) / height;

  const Tensor groups = checked(flatten(selected), 0, group_count - 1);
  const Tensor members = expand_dims(groups, 1) == arange(group_count);
  const Tensor ranks = take_along_axis(cumulative_sum(members, 0), expand_dims(groups, 1), 1) - 1;
  const Tensor spans = floor_divide(sum(members, 0) + (height - 1), height);
  const Tensor positions = (take(cumulative_sum(spans) - spans, groups) * height) + flatten(ranks);
  const auto tiled = [&](const Tensor& numbers) {
    const Tensor empty = zeros({tiles * height}, {.dtype = DType::int64});
    return reshape(scatter_add(empty, positions, numbers), {tiles, height});
  };
  const Tensor rows = take(x, tiled(floor_divide(arange(count), selected.shape(1))));
  const Tensor matrices = take(n.input(1), flatten(narrow(tiled(groups), 1, 0, 1)));
  const Tensor y = reshape(
      take(flatten(matmul(rows, transposed_if(n, "transB", matrices)), 0, 1), positions), shape);
  return n.has_input(3) ? y + take(n.input(3), selected) : y;
}

Tensor gated_by(std::string_view activation, const Node& n) {
  const Tensor gate = call(n, activation, {widened(n.input(0))}, n.attributes);
  return astype(gate * n.input(1), n.input(0).dtype());
}

}  // namespace

Rules product_rules() {
  return {
      {"MatMul", [](const Node& n) { return matmul(n.input(0), n.input(1)); }},
      {"Gemm", "alpha beta transA transB broadcast", gemm},
      {"GroupedMatMul", {"transB", Needs::shapes}, grouped_matmul},
      {"GeGLU", "approximate=none|tanh", [](const Node& n) { return gated_by("Gelu", n); }},
      {"SwiGLU", "alpha", [](const Node& n) { return gated_by("Swish", n); }},
      {"Einsum",
       {"equation", Needs::shapes},
       [](const Node& n) {
         return n.inputs.size() > 2 ? in_float32<einstein_sum>(n) : einstein_sum(n);
       }},
  };
}

}  // namespace plait::onnx
