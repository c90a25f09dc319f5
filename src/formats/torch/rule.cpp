// Reading a node's arguments, and finding and calling rules.
#include "formats/torch/rule.hpp"

#include <algorithm>
#include <span>

#include "formats/common/open_sizes.hpp"
#include "formats/torch/rules/families.hpp"
#include "ops/control/deferred.hpp"

namespace plait::torch {
namespace {

using Kind = Argument::Kind;

const Argument* find_argument(const Node& node, Node::Key key) {
  const auto& all = node.arguments;
  if (key.index >= 0) return key.index < std::ssize(all) ? &all[key.index] : nullptr;
  const auto found = std::ranges::find(all, key.name, &Argument::key);
  return found == all.end() ? nullptr : &*found;
}

[[noreturn]] void fail_kind(const Argument& argument, std::string_view kind) {
  if (argument.key.empty()) fail("an argument is not {}", kind);
  fail("the argument {} is not {}", argument.key, kind);
}

std::int64_t integer_of(const Argument& argument) {
  const Scalar number = number_of(argument);
  if (is_floating(number.dtype())) fail_kind(argument, "an integer");
  return number.as<std::int64_t>();
}

Tensors as_declared(Tensors results, const Node& node) {
  results.resize(node.results.size());
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (!node.wants(i)) continue;
    if (!results[i].defined()) fail("its result {} is not supported", i);
    results[i] = with_shape(astype(results[i], node.type(i).dtype), node.type(i).shape);
  }
  return results;
}

/// Passes the node's tensors and symbols to defer() as inputs, and puts them back when the rule
/// runs. By then the symbols are plain numbers.
Tensors defer_node(const Meaning& meaning, Node node) {
  Tensors inputs;
  DeferOptions options;
  for_each_leaf(node.arguments, [&](Argument& argument) {
    if (argument.kind == Kind::symbol) options.values.push_back(inputs.size());
    if (argument.is_computed()) inputs.push_back(std::exchange(argument.value, {}));
  });
  std::vector<Type> types;
  for (std::size_t i = 0; i < node.results.size(); ++i) {
    options.wanted.push_back(node.wants(i));
    types.push_back(node.wants(i) ? node.type(i) : Type());
  }
  const auto run = [meaning, node](const Tensors& known) {
    Node whole = node;
    auto next = known.begin();
    for_each_leaf(whole.arguments, [&](Argument& argument) {
      if (argument.kind == Kind::tensor) argument.value = *next++;
      if (argument.kind != Kind::symbol) return;
      argument.kind = Kind::number;
      const DType dtype = argument.declared->type.dtype;
      argument.number = *uniform_value(scalar_tensor((next++)->item<double>(), dtype));
    });
    return as_declared(meaning(whole), node);
  };
  return defer(node.op, std::move(inputs), types, run, std::move(options));
}

using Table = std::map<std::string, Rule, std::less<>>;

Table table_of(std::span<Rules (*const)()> sources) {
  Table table;
  for (const auto family : sources) {
    for (const Rule& rule : family()) {
      for (std::string_view rest = rule.ops; !rest.empty();) {
        const std::string_view op = rest.substr(0, rest.find(' '));
        rest.remove_prefix(std::min(op.size() + 1, rest.size()));
        table.emplace(fmt::format("{}{}", op.find('.') == op.npos ? "aten." : "", op), rule);
      }
    }
  }
  return table;
}

}  // namespace

Scalar number_of(const Argument& argument) {
  if (argument.kind == Kind::symbol) throw StillOpen();
  if (argument.kind != Kind::number) fail_kind(argument, "a number");
  return argument.number;
}

Tensor tensor_of(const Argument& argument) {
  if (argument.is_computed()) return argument.value;
  if (argument.kind != Kind::number) fail_kind(argument, "a tensor");
  const DType dtype = argument.number.dtype();
  return scalar_tensor(argument.number, is_floating(dtype) ? DType::float64 : dtype);
}

bool Node::has(Key key) const {
  const Argument* found = find_argument(*this, key);
  return found != nullptr && found->kind != Kind::none;
}

const Argument& Node::argument(Key key) const {
  if (has(key)) return *find_argument(*this, key);
  if (key.index >= 0) fail("argument {} is missing", key.index);
  fail("the argument {} is missing", key.name);
}

const std::vector<Argument>& Node::list(Key key) const {
  if (argument(key).kind != Kind::list) fail_kind(argument(key), "a list");
  return argument(key).items;
}

Tensor Node::operator[](Key key) const { return tensor_of(argument(key)); }

Tensor Node::tensor_or(Key key, Scalar fallback) const {
  return has(key) ? (*this)[key] : tensor_of({.kind = Kind::number, .number = fallback});
}

Tensor Node::cast(Key key) const { return has(key) ? astype((*this)[key], dtype()) : Tensor(); }

Tensors Node::tensors(Key key) const {
  Tensors all;
  std::ranges::transform(list(key), std::back_inserter(all), tensor_of);
  return all;
}

Ints Node::ints(Key key, const Ints& fallback) const {
  if (!has(key)) return fallback;
  if (argument(key).is_computed()) return (*this)[key];
  if (std::ranges::none_of(argument(key).items, &Argument::is_computed)) return integers(key);
  const Tensors items = tensors(key);
  return std::vector<TensorLike>(items.begin(), items.end());
}

Scalar Node::number(Key key) const { return number_of(argument(key)); }
std::int64_t Node::integer(Key key) const { return integer_of(argument(key)); }

Integers Node::integers(Key key, const Integers& fallback) const {
  if (!has(key)) return fallback;
  if (argument(key).kind != Kind::list) return {integer(key)};
  Integers all;
  std::ranges::transform(list(key), std::back_inserter(all), integer_of);
  return all;
}

std::vector<double> Node::reals(Key key) const {
  std::vector<double> all;
  for (const Argument& item : list(key)) all.push_back(number_of(item).as<double>());
  return all;
}

std::string_view Node::text(Key key, std::string_view fallback) const {
  if (!has(key)) return fallback;
  if (argument(key).kind != Kind::text) fail_kind(argument(key), "a string");
  return argument(key).text;
}

int Node::axis(Key key, std::int64_t fallback) const {
  return normalize_axis(integer(key, fallback), std::max((*this)[0].ndim(), 1));
}

const Type& Node::type(std::size_t result) const {
  if (result >= results.size() || !results[result].declared) fail("it has no result {}", result);
  return results[result].declared->type;
}

Tensors evaluate(const Meaning& meaning, const Node& node) try {
  return as_declared(meaning(node), node);
} catch (const StillOpen&) {
  return as_declared(defer_node(meaning, node), node);
}

const Rule* find_rule(std::string_view op, bool is_complex) {
  static const Table real_table = table_of(families);
  static const Table complex_table = table_of(complex_families);
  const Table& table = is_complex ? complex_table : real_table;
  const auto found = table.find(op);
  return found == table.end() ? nullptr : &found->second;
}

}  // namespace plait::torch
