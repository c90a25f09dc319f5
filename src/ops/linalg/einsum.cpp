// einsum(), as a chain of matmuls from left to right.
#include <algorithm>
#include <cctype>

#include "ops/support.hpp"
#include "plait/functional.hpp"
#include "plait/linalg.hpp"

namespace plait {
namespace {

/// An operand of einsum, with a character for each axis. The axes under an ellipsis take the
/// characters 1, 2, ..., counted from its end, so that they broadcast and sort before letters.
struct Term {
  Tensor value;
  std::string labels;
};

constexpr std::string_view dots = "...";

bool has_label(std::string_view labels, char label) { return labels.find(label) != labels.npos; }

/// The characters of `labels` that are in `others` or, without `among`, that are not.
std::string select(std::string labels, std::string_view others, bool among = true) {
  std::erase_if(labels, [&](char label) { return has_label(others, label) != among; });
  return labels;
}

std::string expand_ellipsis(std::string term, std::int64_t ellipsis_axes) {
  const std::size_t place = term.find(dots);
  if (place == std::string::npos) return term;
  std::string hidden;
  for (std::int64_t i = ellipsis_axes; i > 0; --i) hidden += static_cast<char>(i);
  return term.replace(place, dots.size(), hidden);
}

/// Permutes the term so that its axes are `labels`, in that order, and sums over its other axes.
Tensor arranged(const Term& term, const std::string& labels) {
  Shape order;
  for (const char label : labels + select(term.labels, labels, false)) {
    order.push_back(static_cast<std::int64_t>(term.labels.find(label)));
  }
  const Tensor x = permute_dims(term.value, order);
  const Shape others = axes_between(std::ssize(labels), x.ndim());
  return others.empty() ? x : astype(sum(x, others), x.dtype());
}

/// The product of two terms, summed over the axes that are not `needed` later.
Term contract(const Term& a, const Term& b, const std::string& needed) {
  const std::string shared = select(a.labels, b.labels);
  const std::string batch = select(shared, needed);
  const std::string inner = select(shared, needed, false);
  const std::string rows = select(select(a.labels, shared, false), needed);
  const std::string columns = select(select(b.labels, shared, false), needed);

  const int lead = static_cast<int>(batch.size());
  const auto matrices = [&](const Tensor& x, std::size_t first_group) {
    const int cut = lead + static_cast<int>(first_group);
    const auto first = x.shape().begin();
    Shape shape(first, first + lead);
    shape.insert(shape.end(), {element_count({first + lead, first + cut}),
                               element_count({first + cut, x.shape().end()})});
    return reshape(x, shape);
  };
  // An axis of size 1 broadcasts, even where it is summed over.
  const auto widened_to = [&](const Term& term, const Term& other) {
    Shape shape = term.value.shape();
    for (const char label : inner) {
      std::int64_t& size = shape[term.labels.find(label)];
      size = broadcast_shapes({size}, {other.value.shape()[other.labels.find(label)]}).front();
    }
    return Term{broadcast_to(term.value, shape), term.labels};
  };
  const Tensor left = arranged(widened_to(a, b), batch + rows + inner);
  const Tensor right = arranged(widened_to(b, a), batch + inner + columns);
  const Tensor product = matmul(matrices(left, rows.size()), matrices(right, inner.size()));

  Shape shape(product.shape().begin(), product.shape().end() - 2);
  for (const char label : rows) shape.push_back(a.value.shape()[a.labels.find(label)]);
  for (const char label : columns) shape.push_back(b.value.shape()[b.labels.find(label)]);
  return {.value = reshape(product, shape), .labels = batch + rows + columns};
}

/// A label that occurs twice in a term picks the diagonal.
Term without_repeats(Term term) {
  for (std::size_t i = term.labels.size(); i-- > 0;) {
    const auto first = static_cast<int>(term.labels.find(term.labels[i]));
    const auto second = static_cast<int>(i);
    if (first == second) continue;
    if (term.value.shape(first) != term.value.shape(second))
      fail("the axes \"{}\" of {} differ in size", term.labels[i], to_string(term.value.shape()));
    term.value =
        squeeze(take_along_axis(term.value, positions_along(term.value, first), second), second);
    term.labels.erase(i, 1);
  }
  return term;
}

struct Equation {
  std::vector<Term> terms;
  std::string result;
};

Equation equation_of(const Call& call) {
  auto equation = call.attr<std::string>("equation");
  const auto misfit = [&] {
    fail("the equation \"{}\" does not fit the {} operands", equation, call.inputs().size());
  };
  const auto is_foreign = [](unsigned char c) {
    return std::isalpha(c) == 0 && !has_label(" .,->", c);
  };
  if (std::ranges::any_of(equation, is_foreign))
    fail("the labels of \"{}\" must be letters", equation);
  std::erase(equation, ' ');
  const std::size_t arrow = equation.find("->");

  std::vector<Term> terms;
  std::string all;
  std::int64_t ellipsis_axes = 0;
  const std::string operands = equation.substr(0, arrow) + ',';
  for (std::size_t start = 0; start < operands.size(); start = operands.find(',', start) + 1) {
    const std::string text = operands.substr(start, operands.find(',', start) - start);
    if (terms.size() == call.inputs().size()) misfit();
    const Tensor& x = call.input(terms.size());
    const std::int64_t hidden = x.ndim() - std::ssize(expand_ellipsis(text, 0));
    const Term term{.value = x, .labels = expand_ellipsis(text, hidden)};
    if (term.labels.size() != x.ndim() || !select(term.labels, ".->").empty())
      fail("\"{}\" does not fit {}", text, to_string(x.shape()));
    terms.push_back(term);
    ellipsis_axes = std::max(ellipsis_axes, hidden);
    all += term.labels;
  }

  // Without an arrow the result has the ellipsis, then the letters that occur once, in order.
  std::string once = all;
  std::erase_if(once, [&](unsigned char c) {
    return std::isalpha(c) == 0 || std::ranges::count(all, c) > 1;
  });
  std::ranges::sort(once);
  const std::string result = expand_ellipsis(
      arrow == std::string::npos ? std::string(dots) + once : equation.substr(arrow + 2),
      ellipsis_axes);
  const auto repeats = [&](char label) { return std::ranges::count(result, label) > 1; };
  if (terms.size() != call.inputs().size() || select(result, all) != result ||
      std::ranges::any_of(result, repeats))
    misfit();
  return {terms, result};
}

Shape summed_shape(const Call& call) {
  const auto [terms, result] = equation_of(call);
  Shape shape(result.size(), 1);
  for (const auto& [value, labels] : terms) {
    for (int axis = 0; axis < value.ndim(); ++axis) {
      const std::size_t place = result.find(labels[axis]);
      if (place == std::string::npos || value.shape(axis) == 1) continue;
      if (shape[place] == 1 || shape[place] == unknown_dim) shape[place] = value.shape(axis);
    }
  }
  return shape;
}

Tensor einstein_sum(const Call& call) {
  auto [terms, result] = equation_of(call);
  for (Term& term : terms) term = without_repeats(term);
  Term total = terms.front();
  for (auto term = terms.begin() + 1; term != terms.end(); ++term) {
    std::string needed = result;
    for (auto later = term + 1; later != terms.end(); ++later) needed += later->labels;
    total = contract(total, *term, needed);
  }
  return arranged(total, result);
}

const Op einsum_op{.name = "einsum", .shape = summed_shape, .expand = einstein_sum};

}  // namespace

Tensor einsum(const std::string& equation, const Tensors& operands) {
  if (operands.empty()) fail("einsum: there are no operands");
  return apply(einsum_op, in_common_dtype(operands), {{"equation", equation}});
}

}  // namespace plait
