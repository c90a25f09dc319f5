// The ops that call the functions of a file. Each call is inlined.
#include <algorithm>

#include "formats/tensorflow/body.hpp"
#include "session/ops.hpp"

namespace plait::tensorflow {
namespace {

const proto::FunctionDef& function_named(const Context& context, const std::string& name) {
  const auto found = context.functions.find(name);
  if (found == context.functions.end()) fail("the file has no function \"{}\"", name);
  return *found->second;
}

const std::string& result_of(const proto::FunctionDef& function, int i) {
  if (i >= function.signature().output_arg_size()) fail("a function has too few results");
  const std::string& name = function.signature().output_arg(i).name();
  const auto found = std::ranges::find(function.ret(), name, &proto::FunctionDef::Result::key);
  if (found == function.ret().end())
    fail("a function does not say what its result \"{}\" is", name);
  return found->value();
}

/// The function's results, which are ordered after its side effects. With `tells_when_done`, a
/// last, valueless node marks the end of the call.
Tensors call(Context& context, const proto::FunctionDef& function, const Tensors& inputs,
             bool tells_when_done = false) {
  // Only a recursive function nests this deep.
  constexpr int deepest = 64;
  const auto& signature = function.signature();
  if (std::ssize(inputs) != signature.input_arg_size())
    fail("\"{}\" takes {} inputs, not {}", signature.name(), signature.input_arg_size(),
         inputs.size());
  if (context.depth >= deepest) fail("\"{}\" calls itself", signature.name());
  TensorMap arguments;
  for (int i = 0; i < std::ssize(inputs); ++i) arguments[signature.input_arg(i).name()] = inputs[i];
  const struct Descent {
    int& depth;
    ~Descent() { --depth; }
  } descent{++context.depth};
  const Body body(context, function.node_def(), std::move(arguments));

  Tensors effects;
  for (const auto& effect : function.control_ret())
    effects.push_back(body.value("^" + effect.value()));
  const ControlDependencies afterwards(effects);
  Tensors results;
  for (int i = 0; i < signature.output_arg_size(); ++i) {
    const Tensor x = body.value(result_of(function, i));
    results.push_back(is_op(x, variable_op) || is_opaque(x) ? x : identity(x));
  }
  if (tells_when_done || results.empty()) results.push_back(group({}));
  return results;
}

/// TensorFlow treats a number as true if it is not zero.
Tensor truth_of(const Tensor& x) { return x.dtype() == DType::bool_ ? x : x != 0; }

Tensors chosen(Context& context, const Operation& n, const std::vector<std::string>& names,
               const std::function<Tensor(std::size_t)>& predicate) {
  if (names.empty()) fail("it has no branches");
  const auto branch = [&](const std::string& name) -> Branch {
    return [&] { return call(context, function_named(context, name), n.between(1, 0), true); };
  };
  std::vector<std::pair<Tensor, Branch>> branches;
  for (std::size_t i = 0; i + 1 < names.size(); ++i)
    branches.emplace_back(predicate(i), branch(names[i]));
  Tensors results = case_(branches, branch(names.back()));
  if (results.size() == 1) return {group(results)};
  results.pop_back();
  return results;
}

/// Whether the body returns its input `i` unchanged, which is how a loop passes captured values.
bool keeps(const proto::FunctionDef& body, int i) {
  std::string_view source = Reference(result_of(body, i)).node;
  for (int step = 0; step < body.node_def_size(); ++step) {
    const auto node = std::ranges::find(body.node_def(), source, &proto::NodeDef::name);
    if (node == body.node_def().end() || node->op() != "Identity" || node->input().empty()) break;
    source = Reference(node->input(0)).node;
  }
  return i < body.signature().input_arg_size() && source == body.signature().input_arg(i).name();
}

Tensors repeated(Context& context, const Operation& n) {
  const proto::FunctionDef& test = function_named(context, n.attr("cond").func().name());
  const proto::FunctionDef& body = function_named(context, n.attr("body").func().name());
  const auto& shapes = n.attr("output_shapes").list().shape();
  std::vector<int> carried;
  WhileOptions options;
  for (int i = 0; i < std::ssize(n.inputs); ++i) {
    if (keeps(body, i)) continue;
    carried.push_back(i);
    options.shape_invariants.push_back(
        i < shapes.size() && !is_sequence(n[i]) ? shape_from(shapes[i]) : std::nullopt);
  }
  const auto among_all = [&](const Tensors& values) {
    Tensors all = n.inputs;
    for (std::size_t i = 0; i < carried.size(); ++i) all[carried[i]] = values[i];
    return all;
  };
  const auto only_carried = [&](const Tensors& all) {
    Tensors values;
    for (const int i : carried) values.push_back(all.at(i));
    return values;
  };
  return among_all(while_loop(
      [&](const Tensors& values) { return truth_of(call(context, test, among_all(values))[0]); },
      [&](const Tensors& values) { return only_carried(call(context, body, among_all(values))); },
      only_carried(n.inputs), options));
}

}  // namespace

std::optional<Tensors> functional_outputs(Context& context, const Operation& n) {
  std::string_view op = n.def.op();
  if (context.functions.contains(op)) return call(context, *context.functions.at(op), n.inputs);
  if (op.ends_with("PartitionedCall"))
    return call(context, function_named(context, n.attr("f").func().name()), n.inputs);
  if (op.starts_with("Stateless")) op.remove_prefix(std::string_view("Stateless").size());
  if (op == "While") return repeated(context, n);
  if (op == "If") {
    return chosen(context, n,
                  {n.attr("then_branch").func().name(), n.attr("else_branch").func().name()},
                  [&](std::size_t) { return truth_of(n[0]); });
  }
  if (op != "Case") return std::nullopt;
  std::vector<std::string> names;
  for (const auto& function : n.attr("branches").list().func()) names.push_back(function.name());
  return chosen(context, n, names, [&](std::size_t i) { return n[0] == i; });
}

}  // namespace plait::tensorflow
