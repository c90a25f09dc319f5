#include "formats/torch/interpreter.hpp"

#include <algorithm>
#include <unordered_set>

#include "core/support/names.hpp"
#include "formats/common/importing.hpp"
#include "formats/common/open_sizes.hpp"
#include "ops/control/control.hpp"
#include "plait/autograd.hpp"

namespace plait::torch {
namespace {

using Kind = Argument::Kind;

constexpr std::string_view grad_mode_op = "higher_order.wrap_with_set_grad_enabled";
constexpr std::string_view autocast_op = "higher_order.wrap_with_autocast";
constexpr std::string_view cond_op = "higher_order.cond";
constexpr std::string_view while_loop_op = "higher_order.while_loop";

bool is_assertion(std::string_view op) {
  return op == "aten._assert_scalar" || op == "aten._assert_async";
}

/// Ops that can be skipped: prints, and checks that the export has already resolved or asserts
/// elsewhere.
bool changes_nothing(std::string_view op) {
  return is_among(op, {"aten._assert_tensor_metadata", "aten._print", "aten.sym_constrain_range",
                       "aten.sym_constrain_range_for_size", "higher_order.print"});
}

/// Whether its last arguments are those of `out=`, one for each result.
bool has_out_arguments(const Node& node) {
  return node.has("out") || node.overload.ends_with("_out") ||
         is_among(node.overload,
                  {"out", "dim_max", "dim_min", "dim_values", "values", "values_stable"});
}

bool has_complex_numbers(const Instruction& instruction) {
  bool found = false;
  const auto look = [&](const Argument& each) {
    found |= each.kind == Kind::complex_number || (each.declared && each.declared->is_complex);
  };
  for_each_leaf(instruction.arguments, look);
  for_each_leaf(instruction.results, look);
  return found;
}

/// The rule that implements an instruction.
struct Binding {
  explicit Binding(const Instruction& instruction) {
    const std::string& name = instruction.op;
    // "aten.add_" and "aten.__iand__", but not "aten.__and__".
    const bool is_operator = name.ends_with("__");
    in_place = is_operator ? name.starts_with("aten.__i")
                           : name.ends_with('_') && name.starts_with("aten.");
    if (bind(name, instruction)) return;
    if (in_place) {
      bind(is_operator ? "aten.__" + name.substr(std::size("aten.__"))
                       : name.substr(0, name.size() - 1),
           instruction);
    } else if (name.ends_with("_copy")) {
      bind(name.substr(0, name.rfind('_')), instruction);
      rule = nullptr;
    }
  }

  /// The base op, of which the instruction's op may be an in-place or a copying variant.
  std::string op;
  /// Empty if there is no rule.
  Meaning meaning;
  /// Null for a user's rule, and for the copying variant of a view.
  const Rule* rule = nullptr;
  bool in_place = false;

  [[nodiscard]] bool shares_memory(const Node& node) const {
    if (rule == nullptr || (in_place && rule->view.refresh != nullptr)) return false;
    return rule->view.shares != nullptr ? rule->view.shares(node)
                                        : rule->view.write_back != nullptr;
  }

 private:
  bool bind(const std::string& name, const Instruction& instruction) {
    op = name;
    meaning = custom_meaning(op);
    if (meaning) return true;
    rule = find_rule(op, has_complex_numbers(instruction));
    if (rule == nullptr) return false;
    meaning = rule->meaning;
    return true;
  }
};

std::unordered_set<std::string_view> names_read(const Block& block) {
  std::unordered_set<std::string_view> names;
  const auto add = [&](const Argument& argument) {
    if (argument.is_computed()) names.insert(argument.text);
  };
  for (const Instruction& instruction : block.instructions)
    for_each_leaf(instruction.arguments, add);
  for_each_leaf(block.outputs, add);
  return names;
}

/// A symbol whose value is concrete becomes a plain number.
void give_value(Argument& argument, const Tensor& value) {
  if (argument.kind == Kind::symbol && (!value.node().type.ranked || value.ndim() != 0))
    fail("it is damaged: \"{}\" is not a number", argument.text);
  if (argument.kind == Kind::symbol && value.node().has_data()) {
    argument.kind = Kind::number;
    argument.number = uniform_value(value).value();
  } else {
    argument.value = with_shape(value, argument.declared->type.shape);
  }
}

const Block& block_in(const Argument& argument) {
  if (argument.kind != Kind::block) fail("it is damaged: a graph is missing");
  return *argument.block;
}

Tensors joined(Tensors first, const Tensors& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Tensors captured(ClosureBuilder& builder, Tensors values) {
  for (Tensor& x : values) x = builder.capture(x);
  return values;
}

void find_unsupported(const Block& block, UnsupportedFeatures& unsupported) {
  for (const Instruction& instruction : block.instructions) {
    const std::string& op = instruction.op;
    for (const Argument& argument : instruction.arguments) {
      if (argument.block) find_unsupported(*argument.block, unsupported);
    }
    if (is_among(op, {grad_mode_op, autocast_op, cond_op, while_loop_op}) || is_assertion(op) ||
        changes_nothing(op) || Binding(instruction).meaning)
      continue;
    const bool is_known = has_complex_numbers(instruction) && find_rule(op) != nullptr;
    unsupported.add(is_known ? op + " of complex numbers" : op, instruction.title());
  }
}

}  // namespace

void require_support(const Block& block) {
  UnsupportedFeatures unsupported;
  find_unsupported(block, unsupported);
  unsupported.require_none("node", "register_torch_rule() teaches plait an op.");
}

Interpreter::TorchValues Interpreter::run(const Block& block, const TorchValues& inputs) {
  if (inputs.size() != block.inputs.size())
    fail("its graph takes {} inputs, but gets {}", block.inputs.size(), inputs.size());
  Scope scope;
  const auto define = [&](const std::vector<Argument>& names, const TorchValues& values) {
    for (std::size_t i = 0; i < std::min(names.size(), values.size()); ++i) {
      if (names[i].is_computed() && values[i]) scope[names[i].text] = *values[i];
    }
  };
  define(block.inputs, inputs);

  const auto read = names_read(block);
  for (const Instruction& instruction : block.instructions) {
    if (changes_nothing(instruction.op)) continue;
    const auto origin =
        std::make_shared<const Origin>(Origin{instruction.title(), instruction.op, file_});
    const OriginScope within(origin);
    Node node{instruction};
    for (Argument& result : node.results) {
      if (!read.contains(result.text)) result.kind = Kind::none;
    }
    try {
      define(instruction.results, execute(std::move(node), scope));
    } catch (const Error& error) {
      fail_at(origin.get(), error.what());
    }
  }
  return values_of(block.outputs, scope);
}

void Interpreter::require(const Tensor& condition, const std::string& message) {
  // The check is recorded here, ahead of the ops that would fail with a less clear error.
  const Tensor holds = condition.astype(DType::bool_).reshape(Shape{});
  checked_ = provided_that(checked_.defined() ? checked_ : int64_tensor(1), holds, 1, 1, message);
}

Tensor Interpreter::asserted(const Tensor& x) const {
  return checked_.defined() ? provided_that(x, checked_, 1, 1, "an assertion failed") : x;
}

Interpreter::TorchValue Interpreter::value_of(const Argument& argument, const Scope& scope) {
  if (argument.kind == Kind::number) return hold(tensor_of(argument));
  if (!argument.is_computed()) return std::nullopt;
  const auto found = scope.find(argument.text);
  if (found == scope.end()) fail("it is damaged: nothing computes \"{}\"", argument.text);
  return found->second;
}

Interpreter::TorchValues Interpreter::values_of(const std::vector<Argument>& arguments,
                                                const Scope& scope) {
  TorchValues values;
  for_each_leaf(arguments, [&](const Argument& each) { values.push_back(value_of(each, scope)); });
  return values;
}

Interpreter::TorchValues Interpreter::execute(Node node, const Scope& scope) {
  if (node.op == grad_mode_op || node.op == autocast_op) return run_wrapped(node, scope);
  for_each_leaf(node.arguments, [&](Argument& argument) {
    if (argument.is_computed()) give_value(argument, Memory::read(*value_of(argument, scope)));
  });
  if (is_assertion(node.op)) {
    require(node[0], std::string(node.text(1, "an assertion failed")));
    return {};
  }
  if (node.op != cond_op && node.op != while_loop_op) return call_rule(std::move(node), scope);

  TorchValues results;
  const auto meaning = [this](const Node& n) {
    return n.op == cond_op ? run_cond(n) : run_while_loop(n);
  };
  for (const Tensor& y : evaluate(meaning, node))
    results.push_back(y.defined() ? hold(y) : TorchValue());
  return results;
}

Interpreter::TorchValues Interpreter::call_rule(Node node, const Scope& scope) {
  const Binding binding(node);
  if (!binding.meaning) fail("its rule was removed");
  node.op = binding.op;
  const auto want_all = [&] {
    for (Argument& result : node.results) {
      if (result.declared) result.kind = Kind::tensor;
    }
  };
  const bool shares = binding.shares_memory(node);
  // An op such as unsqueeze_() changes the handle, and not the memory.
  if (shares && binding.rule->view.write_back != nullptr && node.argument(0).kind == Kind::tensor) {
    want_all();
    if (!std::ranges::all_of(node.results, &Argument::is_computed)) fail("a result is missing");
    const Memory::Place base = *value_of(node.argument(0), scope);
    const std::vector<Memory::Place> places = memory_.view(base, *binding.rule, std::move(node));
    return {places.begin(), places.end()};
  }

  if (binding.in_place || (binding.rule != nullptr && has_out_arguments(node)) || node.has("out")) {
    want_all();
    const std::size_t first = binding.in_place ? 0 : node.arguments.size() - node.results.size();
    return write_results(binding.meaning, node, first, scope);
  }
  if (binding.rule == nullptr && node.results.empty())
    fail("it has no result, and what else it does, such as a write to an argument, would be lost");

  std::vector<Memory::Place> bases;
  for_each_leaf(node.arguments, [&](const Argument& each) {
    if (shares && each.kind == Kind::tensor) bases.push_back(*value_of(each, scope));
  });
  TorchValues results;
  if (std::ranges::any_of(node.results, &Argument::is_computed)) {
    for (const Tensor& y : evaluate(binding.meaning, node))
      results.push_back(y.defined() ? memory_.allocate_alias(y, bases, node.op) : TorchValue());
  }
  if (binding.rule != nullptr && binding.rule->writes != nullptr) {
    for (const auto& [key, value] : binding.rule->writes(node))
      Memory::write(*value_of(node.argument(key), scope), value);
  }
  return results;
}

/// Writes each result to an argument, starting at `first_target`.
Interpreter::TorchValues Interpreter::write_results(const Meaning& meaning, const Node& node,
                                                    std::size_t first_target, const Scope& scope) {
  if (!node.wants(0)) fail("it has no tensor to write to");
  TorchValues places;
  for (const Tensor& y : evaluate(meaning, node)) {
    const Argument& target = node.argument(static_cast<int>(first_target + places.size()));
    if (target.kind != Kind::tensor || !y.defined()) fail("it has no tensor to write to");
    Memory::write(*places.emplace_back(value_of(target, scope)), y);
  }
  return places;
}

/// The arguments are the wrapper's options, the block, and the block's inputs. Autocast needs no
/// handling, since the file has the dtype of every result.
Interpreter::TorchValues Interpreter::run_wrapped(const Node& node, const Scope& scope) {
  const auto block = std::ranges::find(node.arguments, Kind::block, &Argument::kind);
  if (block == node.arguments.end()) fail("it is damaged: a graph is missing");
  const GradMode mode(node.op == grad_mode_op ? node.flag(0) : is_grad_enabled());
  return run(*block->block, values_of({block + 1, node.arguments.end()}, scope));
}

/// Runs the block of a closure. It checks its own assertions, since they apply only if it runs.
Tensors Interpreter::run_apart(const Block& block, const Tensors& inputs) {
  TorchValues values;
  for (const Tensor& x : inputs) {
    const Argument* input =
        values.size() < block.inputs.size() ? &block.inputs[values.size()] : nullptr;
    values.push_back(
        hold(input && input->declared ? with_shape(x, input->declared->type.shape) : x));
  }
  Tensor outer = std::exchange(checked_, {});
  Tensors outputs;
  for (const TorchValue& value : run(block, values)) {
    if (!value) fail("a result of its graph is not a tensor");
    outputs.push_back(Memory::read(*value));
  }
  if (!outputs.empty()) outputs.front() = asserted(outputs.front());
  checked_ = std::move(outer);
  return outputs;
}

/// (condition, block, block, operands)
Tensors Interpreter::run_cond(const Node& node) {
  const auto closure = [&](int position) {
    ClosureBuilder builder;
    const Tensors outputs =
        run_apart(block_in(node.argument(position)), captured(builder, node.tensors(3)));
    return std::move(builder).finish(outputs);
  };
  return branch(node[0].astype(DType::bool_), closure(1), closure(2));
}

/// (block of the condition, block of the body, carried values, further operands)
Tensors Interpreter::run_while_loop(const Node& node) {
  const auto goes_on = [&](const Tensors& operands) {
    const Tensors results = run_apart(block_in(node.argument(0)), operands);
    if (results.size() != 1) fail("its condition gives {} results", results.size());
    return results.front().astype(DType::bool_).reshape(Shape{});
  };
  const Tensors first = node.tensors(2);
  const Tensor trips = int64_tensor(std::numeric_limits<std::int64_t>::max());
  const Tensor starts = goes_on(joined(first, node.tensors(3)));

  ClosureBuilder builder;
  builder.parameter(trips);
  builder.parameter(starts);
  Tensors carried;
  for (const Tensor& x : first) carried.push_back(builder.parameter(x));
  const Tensors further = captured(builder, node.tensors(3));
  const Tensors next = run_apart(block_in(node.argument(1)), joined(carried, further));
  const Tensors outputs = joined({goes_on(joined(next, further))}, next);
  return loop(trips, starts, first, std::move(builder).finish(outputs));
}

}  // namespace plait::torch
