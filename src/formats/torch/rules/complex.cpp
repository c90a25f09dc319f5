// Complex tensors are real ones with a last axis of two. Most of their ops are the real op on the
// parts.
#include "formats/torch/rules/families.hpp"

namespace plait::torch {
namespace {

using Kind = Argument::Kind;

enum ComplexPart : std::uint8_t { real, imaginary };

bool is_complex(const Argument& argument) {
  return argument.declared && argument.declared->is_complex;
}

/// Replaces an argument or a result by its real or imaginary part. A real value's imaginary part is
/// zero.
void take_part(Argument& argument, ComplexPart part) {
  if (argument.kind == Kind::complex_number) {
    argument.kind = Kind::number;
    argument.number = argument.items.at(part).number;
  } else if (is_complex(argument)) {
    Declaration declared = *argument.declared;
    declared.is_complex = false;
    declared.type.shape.pop_back();
    argument.declared = std::make_shared<const Declaration>(std::move(declared));
    if (argument.value.defined()) argument.value = take(argument.value, int64_tensor(part), -1);
  } else if (part == imaginary && argument.value.defined()) {
    argument.value = broadcast_like(scalar_tensor(0, argument.value.dtype()), argument.value);
  } else if (part == imaginary) {
    argument.number = 0;
  }
}

/// Whether the argument is a numeric operand, as opposed to a size, an index or an option.
bool is_term(const Argument& argument) {
  return is_complex(argument) || argument.key == "other" || argument.key.ends_with("value") ||
         (argument.kind == Kind::tensor && is_floating(argument.value.dtype()));
}

/// The node for the real op, in which each operand is replaced by the part that next() returns.
Node on_parts(Node n, const std::function<ComplexPart()>& next) {
  for_each_leaf(n.arguments, [&](Argument& argument) {
    if (is_term(argument)) take_part(argument, next());
  });
  for (Argument& result : n.results) take_part(result, real);
  return n;
}

Tensors real_results(const Node& n) {
  Tensors results = find_rule(n.op)->meaning(n);
  for (std::size_t i = 0; i < results.size(); ++i)
    results[i] = with_shape(results[i], n.type(i).shape);
  return results;
}

Tensor joined(const Tensor& re, const Tensor& im) {
  return stack(broadcast_together({re, im}), -1);
}

/// For an op that is linear in all its operands together.
Tensors part_by_part(const Node& n) {
  Tensors results = real_results(on_parts(n, [] { return real; }));
  if (n.results.empty() || !is_complex(n.results.front())) return results;
  const Tensors others = real_results(on_parts(n, [] { return imaginary; }));
  for (std::size_t i = 0; i < results.size(); ++i)
    results[i] = stack({results[i], others.at(i)}, -1);
  return results;
}

bool real_op_shares(const Node& n) {
  const auto shares = find_rule(n.op)->view.shares;
  return is_complex(n.argument(0)) && !n.results.empty() && is_complex(n.results.front()) &&
         (shares == nullptr || shares(on_parts(n, [] { return real; })));
}

/// For an op that is bilinear in two operands.
Tensor product(const Node& n) {
  const auto of = [&](ComplexPart first, ComplexPart second) {
    int terms = 0;
    const Node parts = on_parts(n, [&] { return terms++ == 0 ? first : second; });
    if (terms != 2) fail("of complex numbers, it takes two operands");
    return real_results(parts).front();
  };
  return joined(of(real, real) - of(imaginary, imaginary),
                of(real, imaginary) + of(imaginary, real));
}

struct Complex {
  Complex(const Node& n, int position)
      : re(part(n, position, real)), im(part(n, position, imaginary)) {}

  Tensor re;
  Tensor im;

 private:
  static Tensor part(const Node& n, int position, ComplexPart which) {
    Argument argument = n.argument(position);
    take_part(argument, which);
    return astype(tensor_of(argument), n.dtype());
  }
};

Tensor from_polar(const Tensor& radius, const Tensor& angle) {
  return joined(radius * cos(angle), radius * sin(angle));
}

Tensor conjugate(const Node& n) { return n[0] * tensor({1, -1}); }

Tensor complex_quotient(const Node& n) {
  const Complex a(n, 0);
  const Complex b(n, 1);
  const Tensor norm = square(b.re) + square(b.im);
  return joined((a.re * b.re + a.im * b.im) / norm, (a.im * b.re - a.re * b.im) / norm);
}

}  // namespace

Rules complex_rules() {
  const View same_memory{[](N, const Tensors& results) { return results.front(); }};
  return {
      {"view_as_real view_as_complex", [](N n) { return n[0]; }, same_memory},
      {"real", [](N n) { return take(n[0], int64_tensor(real), -1); }, {write_by_positions}},
      {"imag", [](N n) { return take(n[0], int64_tensor(imaginary), -1); }, {write_by_positions}},
      {"complex", [](N n) { return joined(n[0], n[1]); }},
      {"polar", [](N n) { return from_polar(n[0], n[1]); }},
      {"abs absolute", [](N n) { return vector_norm(n[0], 2, -1, false); }},
      {"angle", [](N n) { return atan2(Complex(n, 0).im, Complex(n, 0).re); }},
      {"conj _conj", conjugate, untracked_view},
      {"conj_physical _conj_physical", conjugate},
      {"exp", [](N n) { return from_polar(exp(Complex(n, 0).re), Complex(n, 0).im); }},
      {"div true_divide", complex_quotient},
      {"mul multiply matmul mm bmm outer einsum", product},

      {"alias detach lift_fresh resolve_conj resolve_neg to type_as contiguous view _unsafe_view "
       "reshape flatten unflatten squeeze unsqueeze permute transpose t mT movedim slice narrow "
       "select split split_with_sizes chunk unbind expand",
       part_by_part,
       {write_by_positions, real_op_shares}},
      {"sym_size clone _to_copy add sub neg sum mean cumsum where masked_fill cat stack repeat "
       "flip roll pad constant_pad_nd index index_put index_select gather slice_scatter "
       "select_scatter copy fill zeros zeros_like new_zeros empty empty_like new_empty full "
       "full_like",
       part_by_part},
  };
}

}  // namespace plait::torch
