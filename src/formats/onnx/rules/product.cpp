// Matrix products, and Einsum as a chain of them.
#include <cctype>
#include <ranges>

#include "formats/onnx/rules/families.hpp"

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

/// An operand of Einsum, with a character for each axis. The axes under an ellipsis take the
/// characters 1, 2, ..., counted from its end, so that they broadcast and sort before letters.
struct Term {
  Tensor value;
  std::string labels;
};

constexpr std::string_view ellipsis = "...";

bool holds(std::string_view labels, char label) { return labels.find(label) != labels.npos; }

/// Those of `labels` that are, or are not, among `others`.
std::string select(std::string labels, std::string_view others, bool among = true) {
  std::erase_if(labels, [&](char label) { return holds(others, label) != among; });
  return labels;
}

std::string spell_out(std::string term, std::int64_t hidden_axes) {
  const std::size_t place = term.find(ellipsis);
  if (place == std::string::npos) return term;
  std::string hidden;
  for (std::int64_t i = hidden_axes; i > 0; --i) hidden += static_cast<char>(i);
  return term.replace(place, ellipsis.size(), hidden);
}

/// The term with exactly the axes `labels`, which it has, in that order. It is summed over others.
Tensor arranged(const Term& term, const std::string& labels) {
  Integers order;
  for (const char label : labels + select(term.labels, labels, false)) {
    order.push_back(static_cast<std::int64_t>(term.labels.find(label)));
  }
  const Tensor x = permute_dims(term.value, order);
  const Integers others = axes_between(std::ssize(labels), x.ndim());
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
    Shape shape(x.shape().begin(), x.shape().begin() + lead);
    shape.insert(shape.end(), {size_between(x, lead, cut), size_between(x, cut, x.ndim())});
    return reshape(x, shape);
  };
  const Tensor left = arranged(a, batch + rows + inner);
  const Tensor right = arranged(b, batch + inner + columns);
  const Tensor product = matmul(matrices(left, rows.size()), matrices(right, inner.size()));

  Shape shape(product.shape().begin(), product.shape().end() - 2);
  for (const char label : rows) shape.push_back(a.value.shape()[a.labels.find(label)]);
  for (const char label : columns) shape.push_back(b.value.shape()[b.labels.find(label)]);
  return {.value = reshape(product, shape), .labels = batch + rows + columns};
}

void require_distinct(const std::string& labels) {
  for (const char label : labels) {
    if (std::ranges::count(labels, label) > 1) fail("a label twice in one term is not supported");
  }
}

Tensor einstein_sum(const Node& n) {
  std::string equation = n.text("equation");
  std::erase(equation, ' ');
  const std::size_t arrow = equation.find("->");

  std::vector<Term> terms;
  std::string all;
  std::int64_t hidden_axes = 0;
  const std::string operands = equation.substr(0, arrow) + ',';
  for (std::size_t start = 0; start < operands.size(); start = operands.find(',', start) + 1) {
    const std::string text = operands.substr(start, operands.find(',', start) - start);
    const Tensor& x = n.input(terms.size());
    const std::int64_t hidden = x.ndim() - std::ssize(spell_out(text, 0));
    const Term& term = terms.emplace_back(Term{.value = x, .labels = spell_out(text, hidden)});
    if (term.labels.size() != x.ndim()) fail("\"{}\" does not fit {}", text, to_string(x.shape()));
    require_distinct(term.labels);
    hidden_axes = std::max(hidden_axes, hidden);
    all += term.labels;
  }

  // Without an arrow the result has the ellipsis, then the letters that occur once, in order.
  std::string once = all;
  std::erase_if(once, [&](unsigned char c) {
    return std::isalpha(c) == 0 || std::ranges::count(all, c) > 1;
  });
  std::ranges::sort(once);
  const std::string result = spell_out(
      arrow == std::string::npos ? std::string(ellipsis) + once : equation.substr(arrow + 2),
      hidden_axes);
  require_distinct(result);
  if (terms.size() != n.inputs.size() || select(result, all) != result) {
    fail("the equation \"{}\" does not fit the inputs", equation);
  }

  Term total = terms.front();
  std::string_view later = std::string_view(all).substr(total.labels.size());
  for (const Term& term : terms | std::views::drop(1)) {
    later.remove_prefix(term.labels.size());
    total = contract(total, term, result + std::string(later));
  }
  return arranged(total, result);
}

}  // namespace

Rules product_rules() {
  return {
      {"MatMul", [](const Node& n) { return matmul(n.input(0), n.input(1)); }},
      {"Gemm", {"alpha beta transA transB broadcast", Needs::ranks}, general_product},
      {"Einsum", {"equation", Needs::shapes}, einstein_sum},
  };
}

}  // namespace plait::onnx
