// to_math(): a node as a formula.
#include <fmt/format.h>

#include <algorithm>

#include "core/graph/identity.hpp"
#include "core/support/names.hpp"
#include "core/tensor/sequence.hpp"
#include "model/outline.hpp"
#include "session/graph_state.hpp"
#include "session/ops.hpp"

namespace plait {
namespace {

/// Operator precedence, as in Python.
enum class Precedence : std::uint8_t { comparison, sum, product, sign, power, atom };

struct Formula {
  std::string text;
  Precedence precedence = Precedence::atom;
};

/// A shared subexpression is written out at each use, up to this many characters. Unshared ones
/// have a limit too, or a long chain would take quadratic time.
constexpr std::size_t max_shared_length = 24;
constexpr std::size_t max_length = 400;
constexpr std::int64_t max_shown_elements = 6;

const std::map<std::string_view, Formula>& operators() {
  using enum Precedence;
  static const std::map<std::string_view, Formula> table{{"add", {"+", sum}},
                                                         {"subtract", {"-", sum}},
                                                         {"multiply", {"*", product}},
                                                         {"divide", {"/", product}},
                                                         {"floor_divide", {"//", product}},
                                                         {"remainder", {"%", product}},
                                                         {"matmul", {"@", product}},
                                                         {"pow", {"**", power}},
                                                         {"equal", {"==", comparison}},
                                                         {"not_equal", {"!=", comparison}},
                                                         {"less", {"<", comparison}},
                                                         {"less_equal", {"<=", comparison}}};
  return table;
}

std::string bracketed(const Formula& part, bool needs_brackets) {
  return needs_brackets ? fmt::format("({})", part.text) : part.text;
}

Formula constant_formula(const Tensor& x) {
  if (is_sequence(x)) return {"sequence"};
  if (x.size() > max_shown_elements || x.ndim() > 1)
    return {fmt::format("{}{}", to_string(x.dtype()), to_string(x.shape()))};
  const std::string list = fmt::format("{:.6g}", fmt::join(x.to_vector<double>(), ", "));
  if (x.ndim() == 1) return {fmt::format("[{}]", list)};
  return {list, list.starts_with('-') ? Precedence::sign : Precedence::atom};
}

bool shows_as_name(const Tensor& x) {
  const bool is_imported = !x.node().origin->file.empty();
  return is_source(x.node()) || is_op(x, default_op) ||
         (!is_imported && is_own_name(name_of(x), shown_label_of(x).op) &&
          (is_op(x, identity_op) || is_op(x, constant_op)));
}

Formula formula_of(const Tensor& x, const std::vector<Formula>& parts) {
  const Node& node = x.node();
  if (node.op == &constant_op || (node.op == &identity_op && !node.blocks_grad)) return parts[0];
  if (node.op == &item_op)
    return {fmt::format("{}[{}]", parts[0].text, Call(x).attr<int>("index"))};
  if (node.op->name == "negative")
    return {fmt::format("-{}", bracketed(parts[0], parts[0].precedence <= Precedence::sign)),
            Precedence::sign};
  if (const auto found = operators().find(node.op->name); found != operators().end()) {
    const auto& [sign, level] = found->second;
    const bool chains = level != Precedence::power && level != Precedence::comparison;
    const std::string left =
        bracketed(parts[0], chains ? parts[0].precedence < level : parts[0].precedence <= level);
    const std::string right = bracketed(parts[1], parts[1].precedence <= level);
    return {fmt::format("{} {} {}", left, sign, right), level};
  }

  const auto [op, settings] = shown_label_of(x);
  std::vector<std::string> arguments;
  std::ranges::transform(parts, std::back_inserter(arguments), &Formula::text);
  if (!settings.empty()) arguments.push_back(to_string(settings));
  return {fmt::format("{}({})", op, fmt::join(arguments, ", "))};
}

}  // namespace

std::string to_math(const Tensor& node) {
  required_node(node, "to_math");
  Tensors stack{node};
  NodeMap<int> uses;
  Tensors order;
  const auto is_expanded = [&](const Tensor& x) {
    return is_symbol(x) && !is_source(x.node()) && (same_node(x, node) || !shows_as_name(x));
  };
  while (!stack.empty()) {
    const Tensor x = std::move(stack.back());
    stack.pop_back();
    if (uses[&x.node()]++ > 0) continue;
    order.push_back(x);
    if (is_expanded(x)) std::ranges::copy(x.node().inputs, std::back_inserter(stack));
  }
  std::ranges::sort(order, {}, [](const Tensor& x) { return x.node().id; });

  std::string lines;
  NodeMap<Formula> formulas;
  for (const Tensor& x : order) {
    Formula& formula = formulas[&x.node()];
    if (!is_expanded(x)) {
      formula = is_symbol(x) ? Formula{name_of(x)} : constant_formula(x);
      continue;
    }
    std::vector<Formula> parts;
    for (const Tensor& input : x.node().inputs) parts.push_back(formulas.at(&input.node()));
    formula = formula_of(x, parts);
    const std::size_t limit = uses[&x.node()] > 1 ? max_shared_length : max_length;
    if (formula.text.size() <= limit || same_node(x, node)) continue;
    lines += fmt::format("{} = {}\n", name_of(x), formula.text);
    formula = {name_of(x)};
  }
  return lines + formulas.at(&node.node()).text;
}

}  // namespace plait
