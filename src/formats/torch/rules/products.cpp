// Matmuls, and distances between vectors.
#include "formats/common/spellings.hpp"
#include "formats/torch/rules/families.hpp"
#include "plait/linalg.hpp"

namespace plait::torch {
namespace {

/// beta · argument 0 + alpha · product. A beta of zero ignores argument 0, even if it is NaN.
Tensor added_to(const Node& n, const Tensor& product) {
  const Tensor y = scaled(product, n, "alpha");
  return n.real("beta", 1) == 0 ? y : y + scaled(n.cast(0), n, "beta");
}

/// An einsum of one operand that sums over nothing gives a view of it.
bool only_rearranges(const Node& n) {
  const std::string_view equation = n.text("equation");
  const std::size_t arrow = equation.find("->");
  const auto is_kept = [&](char label) {
    return arrow != equation.npos ? equation.find(label, arrow) != equation.npos
                                  : std::ranges::count(equation, label) == 1;
  };
  return n.list("tensors").size() == 1 &&
         std::ranges::all_of(equation.substr(0, arrow),
                             [&](char c) { return c == '.' || c == ' ' || is_kept(c); });
}

Tensor inner_product(const Node& n) {
  if (n[0].ndim() == 0 || n[1].ndim() == 0) return n[0] * n[1];
  return contracted(n.cast(0), n.cast(1), {-1}, {-1});
}

Tensor bilinear_form(const Node& n) {
  const Tensor y = einsum("...i,oij,...j->...o", {n.cast(0), n.cast("weight"), n.cast(1)});
  return n.has("bias") ? y + n.cast("bias") : y;
}

/// What bilinear() becomes in core ATen.
Tensor trilinear_form(const Node& n) {
  const auto spread = [&](int i, const char* axes) {
    return expand_dims(n.cast(i), n.integers(axes));
  };
  return sum(spread(0, "expand1") * spread(1, "expand2") * spread(2, "expand3"),
             n.integers("sumdim"));
}

/// Without an axis, cross() takes the first of size 3.
Tensor cross_product(const Node& n) {
  const Shape& shape = n.type().shape;
  const auto usual = n.op == "aten.cross" ? std::ranges::find(shape, 3) - shape.begin() : -1;
  return cross(n[0], n[1], n.axis("dim", usual));
}

Tensor cosine(const Node& n) {
  const Tensors both = broadcast_together({n.cast(0), n.cast(1)});
  const std::int64_t axis = n.integer("dim", 1);
  const auto unit = [&](const Tensor& x) {
    return x / clip(vector_norm(x, 2, axis, keepdims), n.real("eps", 1e-8));
  };
  return sum(unit(both[0]) * unit(both[1]), axis);
}

}  // namespace

Rules product_rules() {
  return {
      {"linear", [](N n) { return linear(n.cast(0), n.cast("weight"), n.cast("bias")); }},
      {"matmul linalg_matmul mm bmm mv dot vdot", [](N n) { return matmul(n.cast(0), n.cast(1)); }},
      {"addmm addmv baddbmm", [](N n) { return added_to(n, matmul(n.cast(1), n.cast(2))); }},
      {"addbmm", [](N n) { return added_to(n, sum(matmul(n.cast(1), n.cast(2)), 0)); }},
      {"addr", [](N n) { return added_to(n, expand_dims(n.cast(1), 1) * n.cast(2)); }},
      {"outer ger", [](N n) { return expand_dims(n.cast(0), 1) * n.cast(1); }},
      {"inner", inner_product},
      {"linalg_vecdot", [](N n) { return sum(n.cast(0) * n.cast(1), n.integer("dim", -1)); }},
      {"tensordot",
       [](N n) { return contracted(n.cast(0), n.cast(1), n.integers(2), n.integers(3)); }},
      {"einsum",
       [](N n) { return einsum(std::string(n.text("equation")), cast_list(n, "tensors")); },
       {.shares = only_rearranges}},
      {"bilinear", bilinear_form},
      {"_trilinear", trilinear_form},
      {"cross linalg_cross", cross_product},

      {"cosine_similarity", cosine},
      {"pairwise_distance",
       [](N n) {
         return vector_norm(n[0] - n[1] + n.real("eps", 1e-6), n.real("p", 2), -1,
                            n.flag("keepdim"));
       }},
      {"cdist _cdist_forward",
       [](N n) {
         return vector_norm(expand_dims(n[0], -2) - expand_dims(n[1], -3), n.real("p", 2), -1,
                            false);
       }},
  };
}

}  // namespace plait::torch
