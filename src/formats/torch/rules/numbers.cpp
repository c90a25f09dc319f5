// Python's arithmetic on sizes, and on other numbers that are known only when the program runs.
#include "formats/torch/rules/families.hpp"

namespace plait::torch {
namespace {

/// The operands are 64 bits wide, so plait's own promotion is Python's.
template <Binary function>
Tensor of_two(const Node& n) {
  return function(n[0], n[1]);
}

Tensor as_double(const Tensor& x) { return astype(x, DType::float64); }

template <Tensor (*function)(const Tensor&)>
Tensor of_real(const Node& n) {
  return function(as_double(n[0]));
}

}  // namespace

Rules number_rules() {
  return {
      {"sym_size size", [](N n) { return extent(n[0], n.axis("dim")); }},
      {"sym_numel numel", [](N n) { return prod(shape_of(n[0])); }},
      {"item _local_scalar_dense is_nonzero", [](N n) { return reshape(n[0], Shape{}).detach(); }},

      {"_operator.add", of_two<add>},
      {"_operator.sub", of_two<subtract>},
      {"_operator.mul", of_two<multiply>},
      {"_operator.truediv", [](N n) { return as_double(n[0]) / n[1]; }},
      {"_operator.floordiv", of_two<floor_divide>},
      {"_operator.mod", of_two<remainder>},
      {"_operator.pow", [](N n) { return pow(n.cast(0), n.cast(1)); }},
      {"_operator.neg", unary<negative>},
      {"_operator.abs", unary<abs>},
      {"_operator.lshift", of_two<bitwise_left_shift>},
      {"_operator.rshift", of_two<bitwise_right_shift>},
      {"torch.sym_max", of_two<maximum>},
      {"torch.sym_min", of_two<minimum>},
      {"torch.sym_sum", [](N n) { return sum(stack(n.tensors(0))); }},
      {"torch._sym_sqrt torch.sym_sqrt math.sqrt", of_real<sqrt>},

      {"_operator.eq", of_two<equal>},
      {"_operator.ne", of_two<not_equal>},
      {"_operator.lt", of_two<less>},
      {"_operator.le", of_two<less_equal>},
      {"_operator.gt", of_two<greater>},
      {"_operator.ge", of_two<greater_equal>},
      {"_operator.and_", of_two<bitwise_and>},
      {"_operator.or_", of_two<bitwise_or>},
      {"torch.sym_not", unary<logical_not>},
      {"torch.sym_ite", [](N n) { return where(n[0], n[1], n[2]); }},

      // The cast to the result's dtype is all that these do.
      {"_operator.pos torch.sym_int torch.sym_float math.trunc", [](N n) { return n[0]; }},
      {"math.floor", of_real<floor>},
      {"math.ceil", of_real<ceil>},
  };
}

}  // namespace plait::torch
